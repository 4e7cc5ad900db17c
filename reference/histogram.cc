#include "reference/histogram.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "reference/elements.h"
#include "reference/exact_sum.h"

namespace clserve::reference {
namespace {

BinChoice WithDefault(const BinChoice& binning, DataType type) {
  if (!std::holds_alternative<std::monostate>(binning)) return binning;
  if (IsFloat(type) || SizeOf(type) > 2) return RealBins{.count = 256};
  const int64_t values = SizeOf(type) == 1 ? 256 : 65536;
  return IntegerBins{values, IsSigned(type) ? -values / 2 : 0, values};
}

bool IsMaskedOut(const HostWeighting& weighting, const Shape& shape, int64_t position) {
  const std::optional<Tensor>& mask = weighting.mask;
  return mask && mask->At(BroadcastPosition(mask->spec.shape, shape, position)) == 0;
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

Edges RealEdges(const Tensor& input, const RealBins& bins, const HostWeighting& weighting) {
  std::optional<ExactNumber> least;
  std::optional<ExactNumber> greatest;
  for (int64_t i = 0, end = input.spec.elements(); i < end; ++i) {
    const ExactNumber value = ExactElement(input, i);
    if (!std::isfinite(value) || IsMaskedOut(weighting, input.spec.shape, i)) continue;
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

// The bins of one input.
class InputBins {
 public:
  InputBins(const Tensor& input, const BinChoice& choice, const HostWeighting& weighting)
      : binning_(WithDefault(choice, input.spec.dtype)) {
    if (const auto* real = std::get_if<RealBins>(&binning_)) {
      real_edges_ = RealEdges(input, *real, weighting);
      binning_ = real_edges_;
    }
    if (const auto* given = std::get_if<Edges>(&binning_)) {
      for (size_t i = 0; i < given->values.size(); ++i) edges_.push_back((*given)[i]);
    }
  }

  const Edges& real_edges() const { return real_edges_; }
  int64_t count() const {
    return edges_.empty() ? std::get<IntegerBins>(binning_).count : std::ssize(edges_) - 1;
  }
  // As IntegerBinOf, for a value that is not NaN.
  int64_t BinOf(ExactNumber value) const {
    return edges_.empty() ? IntegerBinOf(value, std::get<IntegerBins>(binning_))
                          : BinBetweenEdges(value, edges_);
  }

 private:
  BinChoice binning_;
  Edges real_edges_;
  std::vector<ExactNumber> edges_;
};

// What the elements in each bin add up to.
class BinTotals {
 public:
  BinTotals(Shape shape, const Shape& input_shape, const std::optional<Tensor>& weights)
      : shape_(std::move(shape)), input_shape_(input_shape), weights_(weights) {
    const int64_t bins = TensorSpec{.shape = shape_}.elements();
    if (HasFloats()) {
      terms_.resize(bins);
    } else {
      sums_.resize(bins);
    }
  }

  void Add(int64_t bin, int64_t position) {
    const ExactNumber weight =
        weights_ ? ExactElement(*weights_,
                                BroadcastPosition(weights_->spec.shape, input_shape_, position))
                 : 1;
    if (HasFloats()) {
      terms_[bin].push_back(static_cast<double>(weight));
    } else {
      sums_[bin] += weight < 0 ? -static_cast<uint64_t>(-weight) : static_cast<uint64_t>(weight);
    }
  }

  Tensor Finish() {
    if (!weights_) return Tensor::Of(shape_, std::move(sums_));
    if (!HasFloats()) return Tensor::Of(shape_, std::vector<int64_t>(sums_.begin(), sums_.end()));
    std::vector<double> sums(terms_.size());
    std::ranges::transform(terms_, sums.begin(), ExactSum);
    return Tensor::Of(shape_, std::move(sums));
  }

 private:
  bool HasFloats() const { return weights_ && IsFloat(weights_->spec.dtype); }

  Shape shape_;
  const Shape& input_shape_;
  const std::optional<Tensor>& weights_;
  std::vector<uint64_t> sums_;
  std::vector<std::vector<double>> terms_;
};

}  // namespace

HistogramAnswer Histogram(const Tensor& input, const HistogramOptions& options,
                          const HostWeighting& weighting) {
  const InputBins bins(input, options.binning, weighting);
  HistogramAnswer answer{.edges = bins.real_edges()};
  std::vector<int> per_axis = options.per_axis;
  Shape shape;
  int64_t histograms = 1;
  for (int& axis : per_axis) {
    if (axis < 0) axis += input.spec.rank();
    shape.push_back(input.spec.shape[axis]);
    histograms *= shape.back();
  }
  shape.push_back(bins.count());
  BinTotals totals(std::move(shape), input.spec.shape, weighting.weights);
  answer.below = answer.above = answer.nan = std::vector<uint64_t>(histograms);

  for (int64_t i = 0, end = input.spec.elements(); i < end; ++i) {
    if (IsMaskedOut(weighting, input.spec.shape, i)) continue;
    const int64_t histogram = HistogramAt(i, input.spec.shape, per_axis);
    const ExactNumber value = ExactElement(input, i);
    if (std::isnan(value)) {
      ++answer.nan[histogram];
      continue;
    }
    const int64_t bin = bins.BinOf(value);
    if (bin < 0) {
      ++answer.below[histogram];
    } else if (bin == bins.count()) {
      ++answer.above[histogram];
    } else {
      totals.Add(histogram * bins.count() + bin, i);
    }
  }
  answer.counts = totals.Finish();
  return answer;
}

HistogramddAnswer Histogramdd(const std::vector<Tensor>& inputs, const HistogramddOptions& options,
                              const HostWeighting& weighting) {
  HistogramddAnswer answer;
  std::vector<InputBins> bins;
  Shape shape;
  for (size_t axis = 0; axis < inputs.size(); ++axis) {
    bins.emplace_back(inputs[axis], options.binning[axis], weighting);
    answer.edges.push_back(bins.back().real_edges());
    shape.push_back(bins.back().count());
  }
  const TensorSpec& spec = inputs[0].spec;
  BinTotals totals(shape, spec.shape, weighting.weights);
  for (int64_t i = 0, end = spec.elements(); i < end; ++i) {
    if (IsMaskedOut(weighting, spec.shape, i)) continue;
    int64_t cell = 0;
    bool is_inside = true;
    for (size_t axis = 0; axis < inputs.size(); ++axis) {
      const ExactNumber value = ExactElement(inputs[axis], i);
      const int64_t bin = std::isnan(value) ? -1 : bins[axis].BinOf(value);
      is_inside = is_inside && bin >= 0 && bin < shape[axis];
      cell = cell * shape[axis] + bin;
    }
    if (is_inside) {
      totals.Add(cell, i);
    } else {
      ++answer.outside;
    }
  }
  answer.counts = totals.Finish();
  return answer;
}

}  // namespace clserve::reference
