#include "server/index/load_jobs.h"

#include <algorithm>

#include "server/ops/knn/knn.h"

namespace clserve {
namespace {

SnapshotPtr SnapshotOf(const IndexInfo& index, const LiveSegment& segment) {
  auto snapshot = std::make_shared<Snapshot>();
  snapshot->info.points = segment.points->spec();
  snapshot->info.options = index.options;
  snapshot->segments = {segment};
  return snapshot;
}

}  // namespace

Job MakeLoadJob(SnapshotPtr snapshot, bool start_an_index) {
  Job job;
  job.steps.emplace_back().operation = MakeIndexLoad(std::move(snapshot), start_an_index);
  return job;
}

Job MakeLoadJob(const IndexInfo& index, const LiveSegment& segment, bool start_an_index,
                const Scheduler& scheduler) {
  // The index may not count these rows yet.
  IndexInfo whole = index;
  whole.points.shape = segment.points->spec().shape;
  if (!index.points.shape.empty()) {
    whole.points.shape[0] = std::max(whole.points.shape[0], index.points.shape[0]);
  }
  return scheduler.Spreads(whole) ? MakeCheckJob(index, segment, start_an_index)
                                  : MakeLoadJob(SnapshotOf(index, segment), start_an_index);
}

Job MakeCheckJob(const IndexInfo& index, const LiveSegment& segment, bool start_an_index) {
  Job job;
  job.steps.emplace_back().operation = MakeIndexCheck(SnapshotOf(index, segment), start_an_index);
  return job;
}

}  // namespace clserve
