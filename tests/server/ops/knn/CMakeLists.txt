clserve_test(knn SOURCES *.cc OCLGRIND "*KnnKernelTest*" LONG)
