clserve_library(clserve_test_relay . clserve_wire)
target_compile_options(clserve_test_relay PRIVATE -O0)
