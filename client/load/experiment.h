#pragma once

#include "client/load/generator.h"
#include "client/load/options.h"
#include "client/load/results.h"

namespace clserve::load {

// Runs every level of load that `options` ask for, and judges the results. Fails only if the test
// cannot begin.
absl::StatusOr<Report> RunLoadTest(const LoadTestOptions& options, const Observer& observer = {});

}  // namespace clserve::load
