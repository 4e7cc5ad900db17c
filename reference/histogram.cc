#include "reference/histogram.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace clserve::reference {
namespace {

HistogramOptions WithDefaultBins(HistogramOptions options, DataType type) {
  if (!std::holds_alternative<std::monostate>(options.binning)) return options;
  if (IsFloat(type) || SizeOf(type) > 2) {
    options.binning = RealBins{.count = 256};
  } else {
    const int64_t values = SizeOf(type) == 1 ? 256 : 65536;
    options.binning = IntegerBins{values, IsSigned(type) ? -values / 2 : 0, values};
  }
  return options;
}

// The edges of numpy.histogram.
std::vector<double> Linspace(const Tensor& input, const RealBins& bins) {
  std::optional<double> least;
  std::optional<double> greatest;
  for (int64_t i = 0, end = input.spec.elements(); i < end; ++i) {
    const double value = input.At(i);
    if (!std::isfinite(value)) continue;
    least = std::min(least.value_or(value), value);
    greatest = std::max(greatest.value_or(value), value);
  }
  double low = bins.low.value_or(least.value_or(0));
  double high = bins.high.value_or(greatest.value_or(1));
  if (low == high) {
    low -= 0.5;
    high += 0.5;
  }
  std::vector<double> edges(bins.count + 1, high);
  for (int64_t i = 0; i < bins.count; ++i) edges[i] = i * ((high - low) / bins.count) + low;
  return edges;
}

// Both return -1 for a value below the first bin, and the number of bins for one above the last.
int64_t IntegerBinOf(double value, const IntegerBins& bins) {
  const __int128 distance = static_cast<__int128>(value) - bins.offset;
  if (distance < 0) return -1;
  return distance < bins.range ? static_cast<int64_t>(distance) * bins.count / bins.range
                               : bins.count;
}

int64_t BinBetweenEdges(double value, const std::vector<double>& edges) {
  if (value == edges.back()) return std::ssize(edges) - 2;
  return std::upper_bound(edges.begin(), edges.end(), value) - edges.begin() - 1;
}

int64_t HistogramAt(int64_t position, const Shape& shape, const std::vector<int>& per_axis) {
  int64_t histogram = 0;
  for (const int axis : per_axis) {
    int64_t index = position;
    for (int later = axis + 1; later < std::ssize(shape); ++later) index /= shape[later];
    histogram = histogram * shape[axis] + index % shape[axis];
  }
  return histogram;
}

}  // namespace

HistogramAnswer Histogram(const Tensor& input, const HistogramOptions& options) {
  auto [binning, per_axis] = WithDefaultBins(options, input.spec.dtype);
  HistogramAnswer answer;
  if (const auto* real = std::get_if<RealBins>(&binning)) {
    answer.edges = Linspace(input, *real);
    binning = Edges{answer.edges};
  }
  const auto* integer = std::get_if<IntegerBins>(&binning);
  const auto* edges = std::get_if<Edges>(&binning);
  const int64_t bins = integer != nullptr ? integer->count : std::ssize(edges->values) - 1;

  Shape shape;
  int64_t histograms = 1;
  for (int& axis : per_axis) {
    if (axis < 0) axis += input.spec.rank();
    shape.push_back(input.spec.shape[axis]);
    histograms *= shape.back();
  }
  shape.push_back(bins);
  std::vector<uint64_t> counts(histograms * bins);
  answer.below = answer.above = answer.nan = std::vector<uint64_t>(histograms);

  for (int64_t i = 0, end = input.spec.elements(); i < end; ++i) {
    const int64_t histogram = HistogramAt(i, input.spec.shape, per_axis);
    const double value = input.At(i);
    if (std::isnan(value)) {
      ++answer.nan[histogram];
      continue;
    }
    const int64_t bin =
        integer != nullptr ? IntegerBinOf(value, *integer) : BinBetweenEdges(value, edges->values);
    if (bin < 0) {
      ++answer.below[histogram];
    } else if (bin == bins) {
      ++answer.above[histogram];
    } else {
      ++counts[histogram * bins + bin];
    }
  }
  answer.counts = Tensor::Of(std::move(shape), std::move(counts));
  return answer;
}

}  // namespace clserve::reference
