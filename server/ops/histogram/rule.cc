#include "server/ops/histogram/rule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/even_edges.h"

namespace clserve::histogram {
namespace {

// The least T that is not below `value`, or the greatest if all are.
template <typename T>
T RoundedUp(ExactNumber value) {
  using Limits = std::numeric_limits<T>;
  const ExactNumber within = std::clamp<ExactNumber>(value, Limits::lowest(), Limits::max());
  const auto near = static_cast<T>(within);
  if constexpr (Limits::is_integer) {
    return near < within ? near + 1 : near;
  } else {
    if (std::isinf(value)) return static_cast<T>(value);
    return near < value ? std::nextafter(near, Limits::infinity()) : near;
  }
}

template <typename T>
Bytes SearchTreeOf(const Edges& edges) {
  const size_t bins = edges.values.size() - 1;
  const size_t leaves = std::bit_ceil(bins);
  std::vector<T> tree(leaves, RoundedUp<T>(std::numeric_limits<ExactNumber>::infinity()));
  for (size_t i = 1; i < bins; ++i) {
    tree[(leaves + i) >> (std::countr_zero(i) + 1)] = RoundedUp<T>(edges[i]);
  }
  return Bytes::Own(std::move(tree));
}

Rule UniformRule(ExactNumber low, ExactNumber high, uint32_t bins) {
  const double step = EvenEdges(low, high, bins).step();
  return {.kind = kUniformRule,
          .bins = bins,
          .low = RoundedUp<double>(low),
          .high = -RoundedUp<double>(-high),
          .float_low = RoundedUp<float>(low),
          .float_high = -RoundedUp<float>(-high),
          .step = step,
          .scale = 1 / step,
          .last_bin = bins - 1,
          .slot_under = bins + kBelow,
          .slot_over = bins + kAbove};
}

// Whether the kernel's arithmetic in float64 finds the bin of every float64.
bool IsUniform(const Edges& edges, const Rule& rule) {
  if (!edges.remainders.empty()) return false;
  const EvenEdges even(rule.low, rule.high, rule.bins);
  // The kernel's estimate never falls as x grows, so if it is right at each edge, it names one of
  // the two neighbours everywhere between.
  for (int64_t i = 0; i <= rule.bins; ++i) {
    const double edge = edges.values[i];
    const double error = std::fma(edge - rule.low, rule.scale, -static_cast<double>(i));
    if (!(edge == even[i] && std::fabs(error) < 0.5)) return false;
  }
  return true;
}

// Whether the edges are EvenIntegerEdges from `least` to `greatest`.
bool IsUniformInteger(const Edges& edges, ExactNumber least, ExactNumber greatest) {
  const int64_t bins = std::ssize(edges.values) - 1;
  const EvenIntegerEdges even(least, greatest, bins);
  for (int64_t i = 1; i < bins; ++i) {
    if (edges[i] != even[i]) return false;
  }
  return least < greatest;
}

// Completes `rule` for the 64-bit integer type T, whose values float64 may round.
template <typename T>
void CompareAsIntegers(const Edges& edges, Rule& rule) {
  using Limits = std::numeric_limits<T>;
  const ExactNumber low = edges[0];
  const ExactNumber high = edges[rule.bins];
  if (low > Limits::max() || high < Limits::lowest()) {
    // Every value is under 1 or over 0, and both lead to the same side.
    rule.least = 1;
    rule.slot_under = rule.slot_over = low > Limits::max() ? rule.slot_under : rule.slot_over;
    return;
  }
  const T least = RoundedUp<T>(low);
  const T greatest = RoundedUp<T>(std::floor(high));
  rule.least = least;
  rule.greatest = greatest;
  while (edges[rule.last_bin] > Limits::max()) --rule.last_bin;
  if (std::max(std::fabs(low), std::fabs(high)) <= kLastDenseDouble) return;
  rule.kind = kTreeRule;
  if (IsUniformInteger(edges, least, greatest)) {
    rule.kind = kUniformIntegerRule;
    rule.scale = rule.bins / static_cast<double>(rule.greatest - rule.least);
  }
}

}  // namespace

Bytes SearchTree(const Edges& edges, DataType type) {
  if (type == DataType::kInt64) return SearchTreeOf<int64_t>(edges);
  if (type == DataType::kUint64) return SearchTreeOf<uint64_t>(edges);
  return SizeOf(type) <= 2 || type == DataType::kFloat32 ? SearchTreeOf<float>(edges)
                                                         : SearchTreeOf<double>(edges);
}

Rule MakeRule(const IntegerBins& bins, DataType type) {
  const IntegerBins values = EachValueOf(type);
  const auto within_type = [&](__int128 value) -> int64_t {
    return std::clamp<__int128>(value, values.offset, values.offset + values.range);
  };
  const unsigned __int128 rest = bins.count % bins.range;
  return {.kind = kIntegerRule,
          .bins = static_cast<uint32_t>(bins.count),
          .begin = within_type(bins.offset),
          .end = within_type(static_cast<__int128>(bins.offset) + bins.range),
          .offset = static_cast<uint32_t>(bins.offset),
          .whole = static_cast<uint32_t>(bins.count / bins.range),
          .fraction = static_cast<uint64_t>(((rest << 64) + bins.range - 1) / bins.range)};
}

Rule MakeRule(const Edges& edges, DataType type) {
  const auto bins = static_cast<uint32_t>(edges.values.size() - 1);
  Rule rule = UniformRule(edges[0], edges[bins], bins);
  if (!IsUniform(edges, rule)) rule.kind = kTreeRule;
  if (type == DataType::kInt64) CompareAsIntegers<int64_t>(edges, rule);
  if (type == DataType::kUint64) CompareAsIntegers<uint64_t>(edges, rule);
  return rule;
}

Rule MakeRule(const EvenEdges& edges, int64_t bins) {
  return UniformRule(edges[0], edges[bins], static_cast<uint32_t>(bins));
}

bool Covers(const Rule& rule, DataType type) {
  if (!TakesIntegerBins(type)) return false;
  const IntegerBins values = EachValueOf(type);
  const int64_t last = values.offset + values.range - 1;
  if (rule.kind == kIntegerRule) return rule.end - rule.begin == values.range;
  return rule.low <= static_cast<double>(values.offset) && static_cast<double>(last) <= rule.high;
}

}  // namespace clserve::histogram
