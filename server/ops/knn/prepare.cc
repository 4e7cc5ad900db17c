#include "server/ops/knn/prepare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "server/ops/knn/launch.h"

namespace clserve::knn {
namespace {

// So few that one work-group, which needs no command before it, is faster.
constexpr uint64_t kElementsOfLoneGroup = 2048;

// As in kernels/knn/findings.cl.
struct Findings {
  uint32_t not_finite;
  uint32_t too_large;
  uint32_t inexact;
  uint32_t all_zeros;
  uint32_t any_nonzero;
  uint32_t any_sizeable;
};

// No sum over coordinates up to this size overflows, even if every step rounds up.
double LargestCoordinate(const Space& space) {
  if (space.metric == Metric::kCosine) return space.largest_real();
  const double growth = 1.001 * std::exp(space.sum_rounding());
  return std::sqrt(space.largest_real() / growth / static_cast<double>(space.d)) / 2;
}

// Below this, differences of a hundredth of the data's size have squares that lose bits.
double SizeableCoordinate(const Space& space) { return 128 * std::sqrt(space.smallest_real()); }

const char* RemedyForRange(const Space& space) {
  return space.type == DataType::kFloat32 ? "use float64 points" : "rescale the data";
}

}  // namespace

absl::StatusOr<Rows> Preparer::Prepare(CommandQueue& queue, const Buffer& source, int64_t first,
                                       int64_t count) {
  const bool are_points = role_ == Role::kPoints;
  const auto d = static_cast<uint32_t>(space_.d);
  const uint64_t elements = count * space_.d;
  Buffer target;
  if (!are_points || !NeedsNoConversion(space_, given_)) {
    ASSIGN_OR_RETURN(target, queue.Allocate(count * space_.row_bytes()));
  }
  ASSIGN_OR_RETURN(const Buffer findings, queue.Allocate(sizeof(Findings)));
  Grid grid = ElementGrid(queue.facts(), elements);
  if (elements <= kElementsOfLoneGroup) grid.groups = 1;
  if (grid.groups > 1) RETURN_IF_ERROR(queue.Fill(findings, 0));
  RETURN_IF_ERROR(queue.Launch(
      Program("knn/convert.cl").DefineType("SOURCE", given_).DefineType("REAL", space_.type),
      "Convert", grid, source, elements, d, LargestCoordinate(space_), SizeableCoordinate(space_),
      uint32_t{are_points}, target, findings));
  if (space_.metric == Metric::kCosine) {
    RETURN_IF_ERROR(queue.Launch(Program("knn/unit_length.cl").DefineType("REAL", space_.type),
                                 "ScaleToUnitLength", TeamGrid(queue.facts(), count), target,
                                 static_cast<uint32_t>(count), d, findings));
  }
  first_ = first;
  unread_ = findings;
  return Rows{space_, count, target ? target : source};
}

absl::Status Preparer::QueueCheck(CommandQueue& queue) {
  if (!unread_) return absl::OkStatus();
  findings_ = Bytes::Allocate(sizeof(Findings));
  return queue.Read(std::exchange(unread_, {}), 0, findings_);
}

absl::Status Preparer::Check(CommandQueue& queue) {
  RETURN_IF_ERROR(QueueCheck(queue));
  if (findings_.size() == 0) return absl::OkStatus();
  RETURN_IF_ERROR(queue.Finish());
  Findings found{};
  std::memcpy(&found, std::exchange(findings_, {}).data(), sizeof(found));
  any_nonzero_ |= found.any_nonzero != 0;
  any_sizeable_ |= found.any_sizeable != 0;

  // The first row has the largest complement. Bad values became zeros, so that fault comes last.
  const uint32_t fault =
      std::max({found.not_finite, found.too_large, found.inexact, found.all_zeros});
  if (fault == 0) return absl::OkStatus();
  const auto refuse = [&](const auto&... reason) {
    return Invalid(role_ == Role::kPoints ? "points" : "queries", ": row ", first_ + ~fault, " ",
                   reason...);
  };
  if (found.not_finite == fault) {
    return refuse("has a NaN or an infinity; every value must be finite");
  }
  if (found.too_large == fault) {
    return refuse("has a value beyond ", LargestCoordinate(space_),
                  " in size, so a distance could overflow ", NameOf(space_.type), "; ",
                  RemedyForRange(space_));
  }
  if (found.inexact == fault) {
    return refuse("has an integer that float64 cannot hold exactly; ",
                  "every integer up to 2^53 in size is accepted");
  }
  return refuse("is all zeros, so it has no direction for the cosine metric");
}

absl::Status Preparer::CheckSizeable() const {
  if (any_sizeable_ || !any_nonzero_ || space_.metric == Metric::kCosine) return absl::OkStatus();
  return Invalid("points: every value is below ", SizeableCoordinate(space_),
                 " in size, so distances would vanish in ", NameOf(space_.type), "; ",
                 RemedyForRange(space_));
}

}  // namespace clserve::knn
