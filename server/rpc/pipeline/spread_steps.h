// Runs the steps of a pipeline that search a spread index, and the parts that other servers ask
// for.
#pragma once

#include "clserve/v1/compute.pb.h"
#include "server/ops/knn/spread/division.h"
#include "server/rpc/services.h"

namespace clserve {

// Runs each step of `job` that searches a spread index, and leaves an operation that gives its
// results in its place. `requests` has what each step was decoded from. The result says on which of
// this server's devices that ran and how long it took, or has no device if no step was spread.
Task<absl::StatusOr<Execution>> RunSpreadSteps(Job& job, std::span<const v1::Step* const> requests,
                                               Call& call, Services& services);

// Runs the share that another server asks for. `job` has that search as its only step.
Task<absl::StatusOr<PartResult>> RunPartForPeer(const Job& job, RowShare share, Call& call,
                                                Services& services);

}  // namespace clserve
