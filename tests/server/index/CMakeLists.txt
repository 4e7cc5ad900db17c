# Storage and the catalog, without gRPC so that TSan can judge them.
clserve_test(store SOURCES *.cc ../../support/tensors.cc LIBRARIES clserve_index WITHOUT_GRPC)
target_compile_definitions(store_test PRIVATE STORE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
