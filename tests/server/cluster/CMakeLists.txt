clserve_test(cluster SOURCES *.cc LIBRARIES clserve_cluster WITHOUT_GRPC)
