#include "server/ops/knn/segments/sources.h"

#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/segments/segment_sources.h"

namespace clserve::knn {
namespace {

constexpr int kMostHeldSources = 8;

// One call of ForEachSource.
class SourceSequence {
 public:
  SourceSequence(CommandQueue& queue, const Placement& placement, const Scope& scope,
                 const Demand& demand, VisitSource visit)
      : queue_(queue), placement_(placement), scope_(scope), demand_(demand), visit_(visit) {
    for (const Placement::Placed& placed : placement.placed()) {
      for (Partition& partition :
           placed.segment->PartitionsOn(queue.device(), placed.rows, placed.layout)) {
        if (partition.first() >= placed.rows.first + placed.resident_rows) break;
        steps_.push_back({&placed, &partition});
      }
      if (placed.resident_rows < placed.rows.count) steps_.push_back({&placed, nullptr});
    }
  }

  absl::Status VisitAll() {
    while (next_ < steps_.size()) {
      if (next_ > 0) RETURN_IF_ERROR(queue_.EndTile());
      RETURN_IF_ERROR(TakeStep());
      if (!placement_.is_one_source()) queue_.ReleaseClaims();
      held_bytes_ = 0;
    }
    return absl::OkStatus();
  }

 private:
  // A resident partition, or if that is null, the rows that are streamed.
  struct Step {
    const Placement::Placed* placed;
    Partition* partition;
  };

  absl::Status TakeStep() {
    const Step step = steps_[next_++];
    const auto visit = [&](const Source& source) {
      if (source.is_temporary || next_ == steps_.size() || held_ == kMostHeldSources) {
        return visit_(source);
      }
      Source lasting = source;
      lasting.visit_next = [this] { return TakeStepAhead(); };
      return visit_(lasting);
    };
    const SourceRequest request{queue_, *step.placed, scope_, demand_, visit};
    return step.partition != nullptr ? VisitPartition(request, *step.partition)
                                     : VisitStreamedRows(request);
  }

  absl::StatusOr<bool> TakeStepAhead() {
    if (next_ == steps_.size()) return false;
    const auto [placed, partition] = steps_[next_];
    if (partition == nullptr || !TryHoldToo(*placed, *partition)) return false;
    ++held_;
    RETURN_IF_ERROR(TakeStep());
    --held_;
    return true;
  }

  // A search's plan has room for one partition at a time. Further ones take only room that no
  // optional rows need, and little that other jobs could use.
  bool TryHoldToo(const Placement::Placed& placed, const Partition& partition) {
    const size_t bytes = placed.layout.PlannedBytes(partition.count());
    const size_t most = std::min(placement_.spare_bytes(), queue_.facts().budget_bytes / 16);
    if (held_bytes_ + bytes > most || !queue_.TryHold(&partition, bytes)) return false;
    held_bytes_ += bytes;
    return true;
  }

  CommandQueue& queue_;
  const Placement& placement_;
  const Scope& scope_;
  const Demand& demand_;
  const VisitSource visit_;
  std::vector<Step> steps_;
  size_t next_ = 0;
  // How many sources are waiting for `visit_next` to return.
  int held_ = 0;
  size_t held_bytes_ = 0;
};

}  // namespace

absl::Status ForEachSource(CommandQueue& queue, const Placement& placement, const Scope& scope,
                           const Demand& demand, VisitSource visit) {
  return SourceSequence(queue, placement, scope, demand, visit).VisitAll();
}

}  // namespace clserve::knn
