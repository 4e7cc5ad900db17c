clserve_test(labels SOURCES *.cc WITHOUT_GRPC LIBRARIES clserve_labels)
