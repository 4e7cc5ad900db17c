clserve_test(load SOURCES *.cc LIBRARIES clserve_load clserve_test_relay)
