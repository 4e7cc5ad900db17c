#include "server/ops/histogram/binning.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/ops/histogram/even_edges.h"

namespace clserve::histogram {
namespace {

constexpr int64_t kMaxIntegerRange = int64_t{1} << 32;
constexpr int64_t kDefaultRealBins = 256;

// No 64-bit integer is larger in magnitude.
constexpr ExactNumber kIntegerLimit = 0x1p64L;

std::string FormatExactly(ExactNumber value) {
  const bool large = std::fabs(value) > kLastDenseDouble && std::fabs(value) <= kIntegerLimit;
  return large ? absl::StrFormat("%.0f", value) : absl::StrFormat("%.17g", value);
}

bool IsWideInteger(DataType type) { return !IsFloat(type) && SizeOf(type) == 8; }

// The outer edges of real bins, and the kind of edges between them.
struct Bounds {
  ExactNumber low;
  ExactNumber high;
  bool integer_edges;
};

bool EdgesIncrease(const EvenEdges& edges, int64_t bins) {
  if (edges.AreFarApart()) return true;
  for (int64_t i = 0; i < bins; ++i) {
    if (!(edges[i] < edges[i + 1])) return false;
  }
  return true;
}

absl::StatusOr<Bounds> BoundsOf(const RealBins& bins, DataType type, Extremes data) {
  const ExactNumber low = bins.low.value_or(data.least);
  const ExactNumber high = bins.high.value_or(data.greatest);
  const auto refusal = [&](absl::string_view reason) {
    return Invalid("real_bins.low is ", FormatExactly(low), bins.low ? "" : " (from the data)",
                   " and real_bins.high is ", FormatExactly(high),
                   bins.high ? "" : " (from the data)", "; ", reason);
  };
  if (low > high) return refusal("low must not be above high");
  const ExactNumber largest = std::max(std::fabs(low), std::fabs(high));
  const bool may_be_integers =
      MayHaveRemainders(bins, type) && largest <= kIntegerLimit && std::ceil(low) <= high;
  if (may_be_integers && largest > kLastDenseDouble) return Bounds{low, high, true};
  Bounds real{low, high, false};
  if (low == high) real = {static_cast<double>(low) - 0.5, static_cast<double>(high) + 0.5, false};
  if (EdgesIncrease(EvenEdges(real.low, real.high, bins.count), bins.count)) return real;
  if (may_be_integers) return Bounds{low, high, true};
  return refusal(absl::StrCat("float64 cannot hold finite, increasing edges for ", bins.count,
                              " bins between them"));
}

absl::Status CheckCount(absl::string_view field, int64_t bins, int64_t histograms) {
  if (bins < 1) return Invalid(field, " is ", bins, "; it must be at least 1");
  if (bins <= kMaxBins / std::max<int64_t>(histograms, 1)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      field, " is ", bins,
      histograms > 1 ? absl::StrCat(" and per_axis gives ", histograms, " histograms") : "",
      "; a request may have at most ", kMaxBins, " bins in all"));
}

absl::StatusOr<Binning> Checked(IntegerBins bins, DataType type, int64_t histograms) {
  if (!TakesIntegerBins(type)) {
    return Invalid("integer_bins is set and the input is ", NameOf(type),
                   "; it takes integers of up to 32 bits, so use real_bins or edges");
  }
  if (bins.range < 1 || bins.range > kMaxIntegerRange) {
    return Invalid("integer_bins.range is ", bins.range, "; it must be from 1 to ",
                   kMaxIntegerRange);
  }
  RETURN_IF_ERROR(CheckCount("integer_bins.count", bins.count, histograms));
  return bins;
}

absl::Status CheckBound(absl::string_view field, std::optional<ExactNumber> bound) {
  if (!bound || std::isfinite(*bound)) return absl::OkStatus();
  return Invalid(field, " is ", FormatExactly(*bound), "; it must be finite or left out");
}

absl::StatusOr<Binning> Checked(RealBins bins, DataType type, int64_t histograms) {
  RETURN_IF_ERROR(CheckBound("real_bins.low", bins.low));
  RETURN_IF_ERROR(CheckBound("real_bins.high", bins.high));
  RETURN_IF_ERROR(CheckCount("real_bins.count", bins.count, histograms));
  if (bins.low && bins.high) RETURN_IF_ERROR(BoundsOf(bins, type, {}).status());
  return bins;
}

absl::StatusOr<Binning> Checked(Edges edges, DataType /*type*/, int64_t histograms) {
  const std::vector<double>& values = edges.values;
  if (values.size() < 2) {
    return Invalid("edges.values has ", values.size(), " entries; at least 2 are needed");
  }
  if (!edges.remainders.empty() && edges.remainders.size() != values.size()) {
    return Invalid("edges.remainders has ", edges.remainders.size(), " entries for ", values.size(),
                   " values; give one for each, or none");
  }
  for (size_t i = 0; i < edges.remainders.size(); ++i) {
    RETURN_IF_ERROR(WithRemainder(values[i], edges.remainders[i], "edges.remainders").status());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (i == 0 ? !std::isnan(values[i]) : edges[i - 1] < edges[i]) continue;
    return Invalid("edges.values[", i, "] is ", FormatExactly(edges[i]),
                   i > 0 ? " after " + FormatExactly(edges[i - 1]) : "", "; edges must increase");
  }
  RETURN_IF_ERROR(CheckCount("the number of bins in edges", std::ssize(values) - 1, histograms));
  return edges;
}

absl::StatusOr<Binning> Checked(std::monostate /*none*/, DataType type, int64_t histograms) {
  Binning binning = RealBins{.count = kDefaultRealBins};
  if (!IsFloat(type) && SizeOf(type) <= 2) binning = EachValueOf(type);
  RETURN_IF_ERROR(CheckCount("the default number of bins", BinCount(binning), histograms));
  return binning;
}

}  // namespace

bool TakesIntegerBins(DataType type) { return !IsFloat(type) && SizeOf(type) <= 4; }

IntegerBins EachValueOf(DataType type) {
  const int64_t values = int64_t{1} << (8 * SizeOf(type));
  return {.count = values, .offset = IsSigned(type) ? -values / 2 : 0, .range = values};
}

absl::StatusOr<Binning> CheckBinning(BinChoice requested, DataType type, int64_t histograms) {
  return std::visit([&](auto& bins) { return Checked(std::move(bins), type, histograms); },
                    requested);
}

int64_t BinCount(const Binning& binning) {
  if (const auto* integer = std::get_if<IntegerBins>(&binning)) return integer->count;
  if (const auto* real = std::get_if<RealBins>(&binning)) return real->count;
  return std::ssize(std::get<Edges>(binning).values) - 1;
}

absl::StatusOr<ExactNumber> WithRemainder(double nearest, double remainder,
                                          absl::string_view field) {
  if (remainder == 0) return nearest;
  const ExactNumber sum = ExactNumber{nearest} + remainder;
  if (std::fabs(sum) <= kIntegerLimit && sum == std::floor(sum) && RemainderOf(sum) == remainder &&
      static_cast<double>(sum) == nearest) {
    return sum;
  }
  return Invalid(field, " has ", FormatExactly(remainder), " for ", FormatExactly(nearest),
                 "; a remainder is 0, or a 64-bit integer minus the double nearest to it");
}

absl::StatusOr<Edges> RealEdges(const RealBins& bins, DataType type, Extremes data) {
  ASSIGN_OR_RETURN(const Bounds bounds, BoundsOf(bins, type, data));
  Edges edges{std::vector<double>(bins.count + 1)};
  const auto set_exactly = [&](int64_t i, ExactNumber edge) {
    edges.values[i] = static_cast<double>(edge);
    if (RemainderOf(edge) == 0) return;
    edges.remainders.resize(edges.values.size());
    edges.remainders[i] = RemainderOf(edge);
  };
  if (bounds.integer_edges) {
    const EvenIntegerEdges even(bounds.low, bounds.high, bins.count);
    for (int64_t i = 1; i < bins.count; ++i) set_exactly(i, even[i]);
  } else {
    const EvenEdges even(bounds.low, bounds.high, bins.count);
    for (int64_t i = 1; i < bins.count; ++i) edges.values[i] = even[i];
  }
  set_exactly(0, bounds.low);
  set_exactly(bins.count, bounds.high);
  return edges;
}

absl::StatusOr<EvenEdges> EvenRealEdges(const RealBins& bins, DataType type, Extremes data) {
  ASSIGN_OR_RETURN(const Bounds bounds, BoundsOf(bins, type, data));
  return EvenEdges(bounds.low, bounds.high, bins.count);
}

bool MayHaveRemainders(const RealBins& bins, DataType type) {
  return IsWideInteger(type) || RemainderOf(bins.low.value_or(0)) != 0 ||
         RemainderOf(bins.high.value_or(0)) != 0;
}

}  // namespace clserve::histogram
