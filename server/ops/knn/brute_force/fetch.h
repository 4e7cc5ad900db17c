// Brings a round's candidates to the device, when the points' rows are not there.
#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/screen.h"

namespace clserve::knn {

// The most rows of `points` that are fetched to the device at once.
int64_t MostFetchedRows(const DeviceFacts& facts, const StoredRows& points);

// Measures the candidates of `count` queries of the pass, after the first `skipped`. `rows` holds
// the candidates, at the places that PlaceOfCandidate of selection.cl gives.
using MeasureFetched =
    absl::FunctionRef<absl::Status(int64_t skipped, int64_t count, const Rows& rows)>;

// Calls `measure` for all the queries of `pass`, as many at a time as their candidates allow. Waits
// for the queue.
absl::Status FetchCandidates(CommandQueue& queue, const StoredRows& points, const Pass& pass,
                             const Round& round, MeasureFetched measure);

}  // namespace clserve::knn
