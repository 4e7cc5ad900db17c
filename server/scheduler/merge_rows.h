#pragma once

#include <span>
#include <string>

#include "server/scheduler/job.h"
#include "server/scheduler/run_context.h"

namespace clserve {

// The most bytes of inputs and outputs in one merged run.
inline constexpr size_t kMaxMergedBytes = 2 * kMiB;

struct MergeTerms {
  // Jobs with equal keys can run as one. Empty for a job that must run alone.
  std::string key;
  size_t bytes = 0;
};

MergeTerms MergeTermsOf(const Job& job);

// Runs jobs with equal keys in one pass, for as long as any of them is wanted. An error may be the
// fault of just one, or mean that the reservation could not grow to hold them all.
absl::Status RunMerged(std::span<Job* const> jobs, const RunContext& context);

}  // namespace clserve
