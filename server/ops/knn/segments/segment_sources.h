// Makes the sources of one partition, or of the rows that are streamed.
//
// A partition with rows to leave out is searched in one of three ways, whichever should be fastest:
// whole, with a bitmap; as a gathered copy of its eligible rows that lasts for this search; or,
// once searches with the same filter have lost as much time as it takes to make one, as a copy that
// stays on the device with its own screen or tree, in spare room.
#pragma once

#include "server/ops/knn/segments/partition.h"
#include "server/ops/knn/segments/sources.h"

namespace clserve::knn {

// The arguments of ForEachSource, for one run of a segment's rows.
struct SourceRequest {
  CommandQueue& queue;
  const Placement::Placed& placed;
  const Scope& scope;
  const Demand& demand;
  VisitSource visit;
};

// For a partition of the run that stays on the device.
absl::Status VisitPartition(const SourceRequest& request, Partition& partition);

// Visits the rows that do not stay on the device: all of them a piece at a time, or only the
// eligible ones if gathering those is faster.
absl::Status VisitStreamedRows(const SourceRequest& request);

}  // namespace clserve::knn
