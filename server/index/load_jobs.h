// The jobs that check an index's rows on a device, and prepare them there for searches.
#pragma once

#include "server/ops/knn/segments/snapshot.h"
#include "server/scheduler/scheduler.h"

namespace clserve {

// Refuses bad points, and builds on a device what searches of the snapshot will need. See
// MakeIndexLoad.
Job MakeLoadJob(SnapshotPtr snapshot, bool start_an_index);
// The same for one segment that is, or is to be, part of `index`.
// If that index is spread, the rows are only checked: its first search gives each device its share.
Job MakeLoadJob(const IndexInfo& index, const LiveSegment& segment, bool start_an_index,
                const Scheduler& scheduler);
// Only refuses bad points. See MakeIndexCheck.
Job MakeCheckJob(const IndexInfo& index, const LiveSegment& segment, bool start_an_index = false);

}  // namespace clserve
