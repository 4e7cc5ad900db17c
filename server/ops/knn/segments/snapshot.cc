#include "server/ops/knn/segments/snapshot.h"

#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/validate.h"

namespace clserve {

absl::Status CheckIndexSpec(const TensorSpec& points, const std::optional<TensorSpec>& ids,
                            const IndexOptions& options, std::span<const std::string> columns) {
  ASSIGN_OR_RETURN(const knn::SegmentSpec spec, knn::CheckPoints(points, ids, options));
  return knn::CheckColumns("columns", columns, spec.space.d);
}

absl::StatusOr<SegmentPtr> MakeSegment(ValuePtr points, ValuePtr ids, const IndexOptions& options) {
  ASSIGN_OR_RETURN(
      const knn::SegmentSpec spec,
      knn::CheckPoints(points->spec(), ids ? std::optional(ids->spec()) : std::nullopt, options));
  return std::make_shared<knn::Segment>(spec, std::move(points), std::move(ids));
}

IndexInfo DescribeWithResidences(const Snapshot& snapshot) {
  IndexInfo info = snapshot.info;
  for (const SegmentPtr& segment : snapshot.segments) segment->AddResidences(info);
  return info;
}

}  // namespace clserve
