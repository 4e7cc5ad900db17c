# ./dev fuzz builds this with Clang. Other trees have the target so that the lint sees it.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(fuzzer EXCLUDE_FROM_ALL ${sources})
set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(fuzzer PRIVATE clserve_whole_rpc clserve_formats clserve_reference)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

if(CLSERVE_SANITIZE MATCHES fuzzer)
  # The suite shares this tree, and its heavy loops are not fuzzed.
  target_compile_options(clserve_reference PRIVATE -O1 -fno-sanitize=fuzzer-no-link)
  target_compile_options(clserve_test_support PRIVATE -fno-sanitize=fuzzer-no-link)
  # Clang 14 cannot compile this check into a coroutine.
  target_compile_options(clserve_rpc PUBLIC -fno-sanitize=function)
endif()
