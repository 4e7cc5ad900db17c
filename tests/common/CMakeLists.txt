clserve_test(common SOURCES *_test.cc)
