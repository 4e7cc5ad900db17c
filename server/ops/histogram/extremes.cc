#include "server/ops/histogram/extremes.h"

#include <algorithm>
#include <array>
#include <limits>

#include "common/arithmetic.h"
#include "server/ops/histogram/plan.h"

namespace clserve::histogram {
namespace {

// Widest is the type of that name in kernels/histogram/extremes.cl.
template <typename Widest>
absl::StatusOr<Extremes> FindExtremesAs(CommandQueue& queue, const TensorSpec& spec,
                                        const BoxReader& reader) {
  using Pair = std::array<Widest, 2>;
  const Tuning& tuning = TuningFor(queue.facts());
  Program program("histogram/extremes.cl");
  program.DefineType("T", spec.dtype).Define("GROUP", tuning.group_size);
  Widest least = std::numeric_limits<Widest>::max();
  Widest greatest = std::numeric_limits<Widest>::lowest();
  const auto include = [&](const Box& box, const Buffer& buffer) -> absl::Status {
    const int64_t groups =
        std::min<int64_t>(CeilDiv(box.elements() * SizeOf(spec.dtype), tuning.min_share_bytes),
                          tuning.groups_per_unit * queue.facts().compute_units);
    ASSIGN_OR_RETURN(const Buffer pairs, queue.Allocate(groups * sizeof(Pair)));
    RETURN_IF_ERROR(queue.Launch(program, "Extremes", tuning.GridOf(groups), buffer,
                                 box.first_element, static_cast<uint32_t>(box.elements()), pairs));
    ASSIGN_OR_RETURN(const std::vector<Pair> found, queue.Fetch<Pair>(pairs, groups));
    for (const Pair& pair : found) {
      least = std::min(least, pair[0]);
      greatest = std::max(greatest, pair[1]);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(reader.ForEach(Box::Of(spec.shape, {}), include));
  if (least > greatest) return Extremes{};
  return Extremes{static_cast<ExactNumber>(least), static_cast<ExactNumber>(greatest)};
}

}  // namespace

absl::StatusOr<Extremes> FindExtremes(CommandQueue& queue, const TensorSpec& spec,
                                      const BoxReader& reader) {
  if (IsFloat(spec.dtype)) return FindExtremesAs<double>(queue, spec, reader);
  return IsSigned(spec.dtype) ? FindExtremesAs<int64_t>(queue, spec, reader)
                              : FindExtremesAs<uint64_t>(queue, spec, reader);
}

}  // namespace clserve::histogram
