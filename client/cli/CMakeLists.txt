pkg_check_modules(FORMATS REQUIRED IMPORTED_TARGET GLOBAL libjpeg libtiff-4 spng zlib)

# The parsers and writers touch neither gRPC nor the disk, so that they can be fuzzed alone.
clserve_library(clserve_formats formats clserve_program PkgConfig::FORMATS
                nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(clserve ${sources})
target_link_libraries(clserve PRIVATE clserve_formats clserve_client CLI11::CLI11
                      nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_compile_definitions(clserve PRIVATE CLSERVE_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise. Not -O0: the linker would give all other files this one's copies of
# the inline functions.
set_source_files_properties(command_line.cc index_flags.cc array_flags.cc search_flags.cc
                            PROPERTIES COMPILE_OPTIONS -O1)
add_subdirectory(modules)

# Loading gRPC's fifty shared libraries would be half of a small command's time. What it needs for
# TLS, DNS and compression stays shared, so that the system's updates reach it.
option(CLSERVE_STATIC_GRPC "Link gRPC, Protocol Buffers and Abseil into the command line" ON)
if(CLSERVE_STATIC_GRPC)
  pkg_check_modules(RPC REQUIRED grpc++ protobuf)
  list(TRANSFORM RPC_STATIC_LIBRARIES REPLACE "^(grpc.*|gpr|upb|re2|address_sorting|protobuf|absl_.*)$"
       "-l:lib\\1.a")
  target_link_libraries(clserve PRIVATE clserve_program clserve_wire clserve_messages clserve_common
                        ${RPC_STATIC_LIBRARIES})
endif()
