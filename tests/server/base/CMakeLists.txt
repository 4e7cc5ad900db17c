# Coroutines and the threads that run them, without gRPC so that TSan can judge them.
clserve_test(base SOURCES *.cc LIBRARIES clserve_base WITHOUT_GRPC)
