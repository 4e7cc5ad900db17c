clserve_test(client SOURCES *.cc LIBRARIES clserve_test_relay LONG)
