#include "server/ops/histogram/extremes.h"

#include <algorithm>
#include <array>

#include "common/arithmetic.h"
#include "server/ops/histogram/plan.h"

namespace clserve::histogram {
namespace {

constexpr size_t kPairBytes = 16;

int64_t MostGroups(const DeviceFacts& facts) {
  return TuningFor(facts).groups_per_unit * facts.compute_units;
}

}  // namespace

template <typename Widest>
absl::Status ExtremesFinder::IncludePairs(const Buffer& pairs, int64_t groups) {
  using Pair = std::array<Widest, 2>;
  ASSIGN_OR_RETURN(const std::vector<Pair> found, queue_.Fetch<Pair>(pairs, groups));
  for (const Pair& pair : found) {
    least_ = std::min<ExactNumber>(least_, pair[0]);
    greatest_ = std::max<ExactNumber>(greatest_, pair[1]);
  }
  return absl::OkStatus();
}

absl::Status ExtremesFinder::Include(const Elements& values, int64_t count, const Elements& mask) {
  const Tuning& tuning = TuningFor(queue_.facts());
  Program program("histogram/extremes.cl");
  program.DefineType("T", type_).Define("GROUP", tuning.group_size);
  program.Define("MASKED", mask.buffer ? 1 : 0);
  const int64_t groups = std::min(CeilDiv<int64_t>(count * SizeOf(type_), tuning.min_share_bytes),
                                  MostGroups(queue_.facts()));
  ASSIGN_OR_RETURN(const Buffer pairs, queue_.Allocate(groups * kPairBytes));
  RETURN_IF_ERROR(queue_.Launch(program, "Extremes", tuning.GridOf(groups), values.buffer,
                                values.first, static_cast<uint32_t>(count), pairs, mask.buffer,
                                mask.first));
  if (IsFloat(type_)) return IncludePairs<double>(pairs, groups);
  return IsSigned(type_) ? IncludePairs<int64_t>(pairs, groups)
                         : IncludePairs<uint64_t>(pairs, groups);
}

size_t ExtremesFinder::MostBytes(const DeviceFacts& facts) {
  return MostGroups(facts) * kPairBytes;
}

}  // namespace clserve::histogram
