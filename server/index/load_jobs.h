// The jobs that check an index's rows on a device, and prepare them there for searches.
#pragma once

#include "server/ops/knn/segments/snapshot.h"
#include "server/scheduler/scheduler.h"

namespace clserve {

// A job that refuses bad points, and builds on a device what searches of the snapshot will need.
// `start_an_index` says that these are the first rows of a new index, for which MakeIndexLoad has
// one more check.
Job MakeLoadJob(SnapshotPtr snapshot, bool start_an_index);
// The same for one segment that is, or is to be, part of `index`. If that index is spread, the rows
// are only checked, because its first search gives each device its share.
Job MakeLoadJob(const IndexInfo& index, const LiveSegment& segment, bool start_an_index,
                const Scheduler& scheduler);
// A job that refuses the same points, but leaves nothing on the device.
Job MakeCheckJob(const IndexInfo& index, const LiveSegment& segment, bool start_an_index = false);

}  // namespace clserve
