clserve_test(formats SOURCES *_test.cc LIBRARIES clserve_formats)
