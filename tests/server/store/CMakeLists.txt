clserve_test(store SOURCES *.cc)
target_compile_definitions(store_test PRIVATE STORE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
