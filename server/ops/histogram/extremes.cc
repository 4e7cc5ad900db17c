#include "server/ops/histogram/extremes.h"

#include <algorithm>
#include <limits>

#include "common/arithmetic.h"
#include "server/ops/histogram/plan.h"

namespace clserve::histogram {

absl::StatusOr<Extremes> FindExtremes(CommandQueue& queue, const TensorSpec& spec,
                                      const BoxReader& reader) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Tuning& tuning = TuningFor(queue.facts());
  Program program("histogram/extremes.cl");
  program.DefineType("T", spec.dtype).Define("GROUP", tuning.group_size);
  Extremes all{kInfinity, -kInfinity};
  const auto include = [&](const Box& box, const Buffer& buffer) -> absl::Status {
    const int64_t groups =
        std::min<int64_t>(CeilDiv(box.elements() * SizeOf(spec.dtype), tuning.min_share_bytes),
                          tuning.groups_per_unit * queue.facts().compute_units);
    ASSIGN_OR_RETURN(const Buffer pairs, queue.Allocate(groups * sizeof(Extremes)));
    RETURN_IF_ERROR(queue.Launch(program, "Extremes", tuning.GridOf(groups), buffer,
                                 box.first_element, static_cast<uint32_t>(box.elements()), pairs));
    ASSIGN_OR_RETURN(const std::vector<Extremes> found, queue.Fetch<Extremes>(pairs, groups));
    for (const Extremes& pair : found) {
      all = {std::min(all.least, pair.least), std::max(all.greatest, pair.greatest)};
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(reader.ForEach(Box::Of(spec.shape, {}), include));
  return all.least <= all.greatest ? all : Extremes{};
}

}  // namespace clserve::histogram
