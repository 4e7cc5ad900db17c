clserve_library(clserve_load . clserve_client clserve_reference nlohmann_json::nlohmann_json)

add_executable(clserve-load main.cc)
target_link_libraries(clserve-load PRIVATE clserve_load clserve_program CLI11::CLI11 absl::time
                      absl::synchronization)
target_compile_definitions(clserve-load PRIVATE CLSERVE_VERSION="${PROJECT_VERSION}")
# Parsing flags gains nothing from the optimiser, which is slow on CLI11.
target_compile_options(clserve-load PRIVATE -O0)
