find_package(GTest REQUIRED)

clserve_library(clserve_test_support support clserve_server clserve_client clserve_reference
                GTest::gmock)

# clserve_test(<name> SOURCES <glob>... [LIBRARIES <target>...] [OCLGRIND <gtest filter>] [LONG]
#              [WITHOUT_GRPC]):
# the program <name>_test, run as one test so that its cases share compiled kernels. Suites whose
# names contain "Long" run only under the label "long"; LONG says that there are some.
function(clserve_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LONG;WITHOUT_GRPC" OCLGRIND "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Assertions are slow to optimise; heavy loops belong in support/ and reference/.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main ${arg_LIBRARIES})
  if(NOT arg_WITHOUT_GRPC)
    target_link_libraries(${name}_test PRIVATE clserve_test_support)
  endif()
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 --gtest_filter=-*Long*.*)
  if(arg_LONG)
    add_test(NAME ${name}_long COMMAND ${name}_test --gtest_filter=*Long*.*)
    set_tests_properties(${name}_long PROPERTIES LABELS long RUN_SERIAL ON TIMEOUT 7200)
  endif()
  # Without Oclgrind on the PATH this test fails, so that its checks are never left out unnoticed.
  if(arg_OCLGRIND)
    add_test(NAME ${name}_oclgrind COMMAND oclgrind --data-races --local-mem-size 49152
             $<TARGET_FILE:${name}_test> --gtest_brief=1 --gtest_filter=${arg_OCLGRIND})
    set_tests_properties(${name}_oclgrind PROPERTIES FAIL_REGULAR_EXPRESSION
                         "Invalid (read|write)|data race|divergence detected|OCLGRIND FATAL")
  endif()
endfunction()

# Each folder that holds tests has a CMakeLists.txt that calls clserve_test.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     common/CMakeLists.txt server/CMakeLists.txt client/CMakeLists.txt end_to_end/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

add_subdirectory(fuzz)

# Every pytest file under this folder, with the first python3 on the PATH when the tests run.
set(pytest ${CMAKE_COMMAND} -E env CLSERVE_BIN_DIR=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
    python3 -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME python COMMAND ${pytest} -m "not long")
add_test(NAME python_long COMMAND ${pytest} -m long)
set_tests_properties(python_long PROPERTIES LABELS long RUN_SERIAL ON TIMEOUT 7200)

# A peer of bench/service.py, which ./dev bench builds.
add_executable(bare_grpc EXCLUDE_FROM_ALL bench/bare_grpc.cc)
target_link_libraries(bare_grpc PRIVATE clserve_messages gRPC::grpc++ absl::synchronization)
