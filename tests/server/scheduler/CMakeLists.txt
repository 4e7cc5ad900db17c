# Devices, values, the scheduler and the stores, without gRPC so that TSan can judge them.
clserve_test(core SOURCES *.cc ../opencl/*.cc LIBRARIES clserve_handles clserve_shm WITHOUT_GRPC)
set_tests_properties(core PROPERTIES ENVIRONMENT "POCL_DEVICES=pthread pthread")
