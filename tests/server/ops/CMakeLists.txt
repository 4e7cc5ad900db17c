clserve_test(arithmetic SOURCES arithmetic/*.cc OCLGRIND *Layout* LONG)
clserve_test(histogram SOURCES histogram/*.cc OCLGRIND *KernelTest* LONG)
clserve_test(knn SOURCES knn/*.cc OCLGRIND *KnnKernelTest* LONG)
clserve_test(knn_metrics SOURCES knn/metrics/*.cc OCLGRIND *MetricKernels* LONG)
clserve_test(knn_tree SOURCES knn/tree/*.cc OCLGRIND *TreeKernels* LONG)
clserve_test(reduce SOURCES reduce/*.cc OCLGRIND *Layout* LONG)
clserve_test(slice SOURCES slice/*.cc OCLGRIND *Layout* LONG)
clserve_test(take SOURCES take/*.cc OCLGRIND *Layout* LONG)

# CTest starts costly tests first. This one takes longest, and would otherwise finish alone.
set_tests_properties(knn PROPERTIES COST 1000)
