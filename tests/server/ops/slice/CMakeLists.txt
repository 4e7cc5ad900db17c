clserve_test(slice SOURCES *.cc OCLGRIND *Layout* LONG)
