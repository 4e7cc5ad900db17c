clserve_test(end_to_end SOURCES *.cc)
