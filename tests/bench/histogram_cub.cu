// CUB's HistogramEven with 32-bit counts, for histogram.py. Each function counts values from 0 up
// to `high`; with a null `scratch` it only sets `scratch_bytes`.

#include <cstdint>
#include <cub/device/device_histogram.cuh>

#define DEFINE_HISTOGRAM(name, Value, Level)                                                      \
  extern "C" int name(void* scratch, size_t* scratch_bytes, const Value* values, int size,        \
                      int* counts, int bins, int high) {                                          \
    return cub::DeviceHistogram::HistogramEven(scratch, *scratch_bytes, values, counts, bins + 1, \
                                               Level{0}, static_cast<Level>(high), size);         \
  }

DEFINE_HISTOGRAM(histogram_uint8, uint8_t, int)
DEFINE_HISTOGRAM(histogram_uint16, uint16_t, int)
DEFINE_HISTOGRAM(histogram_float32, float, float)
