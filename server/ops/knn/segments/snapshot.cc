#include "server/ops/knn/segments/snapshot.h"

#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/validate.h"

namespace clserve {

absl::Status CheckIndexSpec(const TensorSpec& points, const std::optional<TensorSpec>& ids,
                            const IndexOptions& options, std::span<const std::string> columns) {
  ASSIGN_OR_RETURN(const knn::SegmentSpec spec, knn::CheckPoints(points, ids, options));
  return knn::CheckColumns("columns", columns, spec.space);
}

absl::StatusOr<LiveSegment> MakeSegment(const ValuePtr& points, RowLabels labels,
                                        const IndexOptions& options) {
  ASSIGN_OR_RETURN(knn::SegmentSpec spec, knn::CheckPoints(points->spec(), std::nullopt, options));
  spec.has_ids = labels.ReturnedIndices() != nullptr;
  const auto shared = std::make_shared<const Labels>(std::move(labels));
  return LiveSegment{std::make_shared<knn::Segment>(spec, points, shared), points, shared,
                     RowSet::All(spec.count)};
}

RowLocator::RowLocator(const Snapshot& snapshot) {
  int64_t position = 0;
  for (const LiveSegment& part : snapshot.segments) {
    starts_.push_back(position);
    position += part.live.size();
  }
}

RowLocator::Row RowLocator::Find(int64_t position) const {
  const size_t segment = std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
  return {segment, position - starts_[segment]};
}

IndexInfo DescribeWithResidences(const Snapshot& snapshot) {
  IndexInfo info = snapshot.info;
  info.segments = static_cast<int>(snapshot.segments.size());
  for (const LiveSegment& part : snapshot.segments) {
    part.segment->AddResidences(info);
    info.dead_rows += part.live.size() - part.live.count();
  }
  return info;
}

}  // namespace clserve
