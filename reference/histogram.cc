#include "reference/histogram.h"

#include <algorithm>
#include <cmath>
#include <functional>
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

ExactNumber ExactElement(const Tensor& input, int64_t position) {
  if (input.spec.dtype == DataType::kInt64) return input.As<int64_t>()[position];
  if (input.spec.dtype == DataType::kUint64) return input.As<uint64_t>()[position];
  return input.At(position);
}

// The edges of numpy.histogram.
std::vector<ExactNumber> Linspace(double low, double high, int64_t bins) {
  if (low == high) {
    low -= 0.5;
    high += 0.5;
  }
  std::vector<ExactNumber> edges(bins + 1, high);
  for (int64_t i = 0; i < bins; ++i) edges[i] = i * ((high - low) / bins) + low;
  return edges;
}

// Each inner edge is the first integer of its bin.
std::vector<ExactNumber> IntegerEdges(ExactNumber low, ExactNumber high, int64_t bins) {
  const auto first = static_cast<__int128>(std::ceil(low));
  const __int128 range = static_cast<__int128>(std::floor(high)) - first;
  std::vector<ExactNumber> edges = {low};
  for (int64_t i = 1; i < bins; ++i) {
    const __int128 edge = first + i * range / bins + (i * range % bins != 0 ? 1 : 0);
    edges.push_back(static_cast<ExactNumber>(edge));
  }
  edges.push_back(high);
  return edges;
}

Edges RealEdges(const Tensor& input, const RealBins& bins) {
  std::optional<ExactNumber> least;
  std::optional<ExactNumber> greatest;
  for (int64_t i = 0, end = input.spec.elements(); i < end; ++i) {
    const ExactNumber value = ExactElement(input, i);
    if (!std::isfinite(value)) continue;
    least = std::min(least.value_or(value), value);
    greatest = std::max(greatest.value_or(value), value);
  }
  const ExactNumber low = bins.low.value_or(least.value_or(0));
  const ExactNumber high = bins.high.value_or(greatest.value_or(1));
  const ExactNumber largest = std::max(-low, high);
  const bool has_large_integers = (!IsFloat(input.spec.dtype) && SizeOf(input.spec.dtype) == 8) ||
                                  RemainderOf(low) != 0 || RemainderOf(high) != 0;
  std::vector<ExactNumber> edges =
      Linspace(static_cast<double>(low), static_cast<double>(high), bins.count);
  const bool repeats = std::ranges::adjacent_find(edges, std::greater_equal()) != edges.end();
  if (has_large_integers && largest <= 0x1p64 && (largest > 0x1p53 || repeats)) {
    edges = IntegerEdges(low, high, bins.count);
  } else if (low != high) {
    edges.front() = low;
    edges.back() = high;
  }
  return Edges::Of(edges);
}

// Both return -1 for a value below the first bin, and the number of bins for one above the last.
int64_t IntegerBinOf(ExactNumber value, const IntegerBins& bins) {
  const __int128 distance = static_cast<int64_t>(value) - static_cast<__int128>(bins.offset);
  if (distance < 0) return -1;
  return distance < bins.range ? static_cast<int64_t>(distance) * bins.count / bins.range
                               : bins.count;
}

int64_t BinBetweenEdges(ExactNumber value, const std::vector<ExactNumber>& edges) {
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
    answer.edges = RealEdges(input, *real);
    binning = answer.edges;
  }
  const auto* integer = std::get_if<IntegerBins>(&binning);
  std::vector<ExactNumber> edges;
  if (const auto* given = std::get_if<Edges>(&binning)) {
    for (size_t i = 0; i < given->values.size(); ++i) edges.push_back((*given)[i]);
  }
  const int64_t bins = integer != nullptr ? integer->count : std::ssize(edges) - 1;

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
    const ExactNumber value = ExactElement(input, i);
    if (std::isnan(value)) {
      ++answer.nan[histogram];
      continue;
    }
    const int64_t bin =
        integer != nullptr ? IntegerBinOf(value, *integer) : BinBetweenEdges(value, edges);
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
