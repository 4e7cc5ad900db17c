#include "server/index/built_index.h"

namespace clserve {

absl::StatusOr<Job> MakeIndexJob(ValuePtr points, ValuePtr ids, const IndexOptions& options) {
  Job job;
  JobStep& step = job.steps.emplace_back();
  ASSIGN_OR_RETURN(
      step.operation,
      MakeIndexBuild(points->spec(), ids ? std::optional(ids->spec()) : std::nullopt, options));
  step.inputs.emplace_back(std::move(points));
  if (ids) step.inputs.emplace_back(std::move(ids));
  for (int output = 0; output < std::ssize(step.inputs); ++output) {
    job.results.push_back({.source = {0, output}});
  }
  return job;
}

BuiltIndex IndexFromJob(const Job& job, const IndexOptions& options) {
  const bool has_ids = job.results.size() > 1;
  return {.info = {.points = job.results[0].kept->spec(), .options = options, .has_ids = has_ids},
          .index = std::any_cast<KnnIndexPtr>(job.steps[0].details),
          .points = job.results[0].kept,
          .ids = has_ids ? job.results[1].kept : nullptr};
}

}  // namespace clserve
