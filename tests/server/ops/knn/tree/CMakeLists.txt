clserve_test(knn_tree SOURCES *_test.cc OCLGRIND "*TreeKernels*" LONG)
