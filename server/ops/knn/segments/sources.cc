#include "server/ops/knn/segments/sources.h"

#include "server/ops/knn/segments/pooled_partitions.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/segments/segment_sources.h"

namespace clserve::knn {
namespace {

constexpr int kMostHeldSources = 8;

// One call of ForEachSource.
class SourceSequence {
 public:
  SourceSequence(CommandQueue& queue, const Placement& placement, const Scope& scope,
                 const Demand& demand, VisitSource visit, const VisitPooled& visit_pooled)
      : queue_(queue),
        placement_(placement),
        scope_(scope),
        demand_(demand),
        visit_(visit),
        visit_pooled_(visit_pooled) {
    for (const Placement::Placed& placed : placement.placed()) AddSteps(placed);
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
  // A resident partition, or pooled ones, or if it has neither, the rows that are streamed.
  struct Step {
    const Placement::Placed* placed;
    Partition* partition = nullptr;
    std::optional<PooledPartitions> pooled = {};
  };

  void AddSteps(const Placement::Placed& placed) {
    std::vector<Partition*> without_rows;
    for (Partition& partition :
         placed.segment->PartitionsOn(queue_.device(), placed.rows, placed.layout)) {
      if (partition.first() >= placed.rows.first + placed.resident_rows) break;
      if (visit_pooled_ &&
          partition.StaysWithoutRows(queue_.device(), placed.MayHoldRowsFrom(partition.first()))) {
        without_rows.push_back(&partition);
      } else {
        AddStepsWithoutRows(placed, std::exchange(without_rows, {}));
        steps_.push_back({&placed, &partition});
      }
    }
    AddStepsWithoutRows(placed, without_rows);
    if (placed.resident_rows < placed.rows.count) steps_.push_back({&placed});
  }

  void AddStepsWithoutRows(const Placement::Placed& placed,
                           const std::vector<Partition*>& partitions) {
    if (partitions.empty()) return;
    if (auto pooled = PooledPartitions::IfBest(queue_, placed, scope_, demand_, partitions)) {
      steps_.push_back({&placed, nullptr, std::move(pooled)});
    } else {
      for (Partition* const partition : partitions) steps_.push_back({&placed, partition});
    }
  }

  absl::Status TakeStep() {
    const Step& step = steps_[next_++];
    if (step.pooled) return visit_pooled_(*step.pooled);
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
    const Step& step = steps_[next_];
    if (step.partition == nullptr || !TryHoldToo(*step.placed, *step.partition)) return false;
    ++held_;
    RETURN_IF_ERROR(TakeStep());
    --held_;
    return true;
  }

  // A search's plan has room for one partition at a time. Further ones take only room that no
  // optional rows need, and little that other jobs could use.
  bool TryHoldToo(const Placement::Placed& placed, const Partition& partition) {
    const size_t bytes = placed.layout.PlannedBytes(partition.count());
    const size_t most = std::min(placement_.spare_bytes(), queue_.facts().budget_bytes / 8);
    if (held_bytes_ + bytes > most || !queue_.TryHold(&partition, bytes)) return false;
    held_bytes_ += bytes;
    return true;
  }

  CommandQueue& queue_;
  const Placement& placement_;
  const Scope& scope_;
  const Demand& demand_;
  const VisitSource visit_;
  const VisitPooled& visit_pooled_;
  std::vector<Step> steps_;
  size_t next_ = 0;
  // How many sources are waiting for `visit_next` to return.
  int held_ = 0;
  size_t held_bytes_ = 0;
};

}  // namespace

absl::Status ForEachSource(CommandQueue& queue, const Placement& placement, const Scope& scope,
                           const Demand& demand, VisitSource visit,
                           const VisitPooled& visit_pooled) {
  return SourceSequence(queue, placement, scope, demand, visit, visit_pooled).VisitAll();
}

}  // namespace clserve::knn
