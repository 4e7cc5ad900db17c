// The bins that a request names: their checks, their defaults and their edges.
#pragma once

#include <cstdint>
#include <variant>

#include "absl/status/statusor.h"
#include "common/array_options.h"
#include "server/ops/histogram/even_edges.h"

namespace clserve::histogram {

// For all the histograms of a request together.
inline constexpr int64_t kMaxBins = int64_t{1} << 24;

using Binning = std::variant<IntegerBins, RealBins, Edges>;

bool TakesIntegerBins(DataType type);
// One bin for each value of a type that takes integer bins.
IntegerBins EachValueOf(DataType type);

// The request's bins, or the default ones, if they are valid for `histograms` histograms of `type`.
absl::StatusOr<Binning> CheckBinning(BinChoice requested, DataType type, int64_t histograms);

int64_t BinCount(const Binning& binning);

// A bound or an edge from its two parts on the wire, if RemainderOf could have given them.
absl::StatusOr<ExactNumber> WithRemainder(double nearest, double remainder,
                                          absl::string_view field);

// The least and greatest finite values of some data.
struct Extremes {
  ExactNumber least = 0;
  ExactNumber greatest = 1;
};

// The edges of real bins for elements of `type`, with `data` for the bounds that `bins` leaves out.
// They are those of numpy.histogram, unless float64 would round a bound or the elements near it.
// Then each inner edge is the first integer of its bin, and neighbouring edges may be equal.
absl::StatusOr<Edges> RealEdges(const RealBins& bins, DataType type, Extremes data);

// The same without listing them, unless the bins MayHaveRemainders.
absl::StatusOr<EvenEdges> EvenRealEdges(const RealBins& bins, DataType type, Extremes data);

// False if RealEdges gives no remainders, whatever the data.
bool MayHaveRemainders(const RealBins& bins, DataType type);

}  // namespace clserve::histogram
