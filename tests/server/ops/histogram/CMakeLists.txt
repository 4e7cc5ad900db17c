clserve_test(histogram SOURCES *.cc OCLGRIND "*HistogramKernelTest*" LONG)
