#include "server/ops/knn/prepare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "server/ops/knn/task.h"

namespace clserve::knn {
namespace {

// So few that one work-group, which needs no command before it, is faster.
constexpr uint64_t kElementsOfLoneGroup = 2048;

// No sum over coordinates up to this size overflows, even if every step rounds up.
double LargestCoordinate(const Space& space) {
  if (space.rule().unit_length) return space.largest_real();
  const double growth = 1.001 * std::exp(space.sum_rounding());
  return std::sqrt(space.largest_real() / growth / static_cast<double>(space.d)) / 2;
}

// Below this, differences of a hundredth of the data's size have squares that lose bits.
double SizeableCoordinate(const Space& space) { return 128 * std::sqrt(space.smallest_real()); }

const char* RemedyForRange(const Space& space) {
  return space.type == DataType::kFloat32 ? "use float64 points" : "rescale the data";
}

}  // namespace

absl::Status TooSmallToTellApart(const Space& space) {
  return Invalid("points: every value is below ", SizeableCoordinate(space),
                 " in size, so distances would vanish in ", NameOf(space.type), "; ",
                 RemedyForRange(space));
}

Program Preparer::ConvertProgram() const {
  return Program("knn/convert.cl").DefineType("SOURCE", given_).DefineType("REAL", space_.type);
}

absl::StatusOr<Rows> Preparer::Prepare(CommandQueue& queue, const Buffer& source, int64_t first,
                                       int64_t count) {
  const bool are_points = sizes_ != nullptr;
  const auto d = static_cast<uint32_t>(space_.d);
  const uint64_t elements = count * space_.d;
  Buffer target;
  if (!are_points || space_.rule().unit_length) {
    ASSIGN_OR_RETURN(target, queue.Allocate(count * space_.row_bytes()));
  }
  ASSIGN_OR_RETURN(const Buffer findings, queue.Allocate(sizeof(Findings)));
  Grid grid = ElementGrid(queue.facts(), elements);
  if (elements <= kElementsOfLoneGroup) grid.groups = 1;
  if (grid.groups > 1) RETURN_IF_ERROR(queue.Fill(findings, 0));
  RETURN_IF_ERROR(queue.Launch(ConvertProgram(), "Convert", grid, source, elements, d,
                               LargestCoordinate(space_), SizeableCoordinate(space_),
                               uint32_t{are_points}, target, findings));
  if (space_.rule().unit_length) {
    RETURN_IF_ERROR(queue.Launch(Program("knn/unit_length.cl").DefineType("REAL", space_.type),
                                 "ScaleToUnitLength", TeamGrid(queue.facts(), count), target,
                                 static_cast<uint32_t>(count), d, findings));
  }
  first_ = first;
  unread_ = findings;
  return target ? Rows(space_, count, target) : Rows(space_, count, source, given_);
}

absl::Status Preparer::QueueCheck(CommandQueue& queue) {
  if (!unread_) return absl::OkStatus();
  arriving_ = Bytes::Allocate(sizeof(Findings));
  return queue.Read(std::exchange(unread_, {}), 0, arriving_);
}

absl::Status Preparer::Check(CommandQueue& queue) {
  RETURN_IF_ERROR(QueueCheck(queue));
  if (arriving_.size() == 0) return absl::OkStatus();
  RETURN_IF_ERROR(queue.Finish());
  std::memcpy(&found_, std::exchange(arriving_, {}).data(), sizeof(found_));
  if (sizes_ != nullptr && found_.any_nonzero != 0) sizes_->any_nonzero = true;
  if (sizes_ != nullptr && found_.any_sizeable != 0) sizes_->any_sizeable = true;

  // The first row has the largest complement. Bad values became zeros, so that fault comes last.
  const uint32_t fault =
      std::max({found_.not_finite, found_.too_large, found_.inexact, found_.all_zeros});
  if (fault == 0) return absl::OkStatus();
  const auto refuse = [&](const auto&... reason) {
    return Invalid(sizes_ != nullptr ? "points" : "queries", ": row ", first_ + ~fault, " ",
                   reason...);
  };
  if (found_.not_finite == fault) {
    return refuse("has a NaN or an infinity; every value must be finite");
  }
  if (found_.too_large == fault) {
    return refuse("has a value beyond ", LargestCoordinate(space_),
                  " in size, so a distance could overflow ", NameOf(space_.type), "; ",
                  RemedyForRange(space_));
  }
  if (found_.inexact == fault) {
    return refuse("has an integer that float64 cannot hold exactly; ",
                  "every integer up to 2^53 in size is accepted");
  }
  return refuse("is all zeros, so it has no direction for the cosine metric");
}

absl::StatusOr<Buffer> Preparer::ExactIfRounded(CommandQueue& queue, const Buffer& source,
                                                int64_t count) {
  RETURN_IF_ERROR(Check(queue));
  if (found_.any_rounded == 0) return Buffer();
  const uint64_t elements = count * space_.d;
  ASSIGN_OR_RETURN(Buffer pairs, queue.Allocate(elements * kExactValueBytes));
  RETURN_IF_ERROR(queue.Launch(ConvertProgram(), "SplitValues",
                               ElementGrid(queue.facts(), elements), source, elements, pairs));
  return pairs;
}

}  // namespace clserve::knn
