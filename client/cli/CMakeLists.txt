pkg_check_modules(FORMATS REQUIRED IMPORTED_TARGET spng libturbojpeg libtiff-4)
find_library(CSV_LIBRARY csv REQUIRED)

# The parsers and writers need neither gRPC nor the disk, so that they can be fuzzed alone.
clserve_library(clserve_formats formats clserve_common PkgConfig::FORMATS ${CSV_LIBRARY})

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(clserve ${sources})
target_link_libraries(clserve PRIVATE clserve_formats clserve_program clserve_client CLI11::CLI11
                      nlohmann_json::nlohmann_json)
target_compile_definitions(clserve PRIVATE CLSERVE_VERSION="${PROJECT_VERSION}")
# These are slow to optimise, and run once.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
