clserve_test(multiply SOURCES *.cc OCLGRIND *Layout* LONG)
