#include "server/ops/knn/segments/pooled_partitions.h"

#include <cmath>
#include <numeric>

#include "server/opencl/device.h"
#include "server/ops/knn/brute_force/in_pieces.h"
#include "server/ops/knn/brute_force/pool.h"
#include "server/ops/knn/choice.h"
#include "server/ops/knn/listed_queries.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/segments/selection.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {
namespace {

// Pools number their rows in 32 bits, but ShuffledRow needs a count below 2^31.
constexpr int64_t kMostPooledRows = INT32_MAX;

int64_t EndOf(const std::vector<Partition*>& partitions) {
  return partitions.back()->first() + partitions.back()->count();
}

}  // namespace

PooledPartitions::PooledPartitions(CommandQueue& queue, const Placement::Placed& placed,
                                   const Scope& scope, std::vector<Partition*> partitions)
    : ends_snapshot(placed.is_last && EndOf(partitions) == placed.rows.end()),
      queue_(queue),
      placed_(placed),
      scope_(scope),
      partitions_(std::move(partitions)),
      rows_(placed.segment->RowsFrom(partitions_.front()->first(),
                                     EndOf(partitions_) - partitions_.front()->first())),
      inflation_(partitions_.front()->pooled_inflation().value()) {}

std::optional<PooledPartitions> PooledPartitions::IfBest(CommandQueue& queue,
                                                         const Placement::Placed& placed,
                                                         const Scope& scope, const Demand& demand,
                                                         std::vector<Partition*> partitions) {
  const SegmentSpec& spec = placed.segment->spec();
  // A filter has faster ways of its own, and so has a partition that is mostly deleted.
  if (scope.is_filtered || PlansTree(spec.space, spec.options)) return {};
  PooledPartitions pooled(queue, placed, scope, std::move(partitions));
  const Scope::Rows* const rows = scope.RowsOf(placed.number);
  const auto is_ready = [&](const Partition* partition) {
    const int64_t count = partition->count();
    return (rows == nullptr || 2 * rows->live.CountIn(partition->first(), count) >= count) &&
           pooled.ScreenOf(*partition) != nullptr;
  };
  if (pooled.rows_.count > kMostPooledRows || !std::ranges::all_of(pooled.partitions_, is_ready)) {
    return {};
  }
  if (Pools::Suit(queue.facts(), pooled.rows_, demand.queries, demand.k, pooled.inflation_)) {
    return pooled;
  }
  pooled.partitions_.front()->pooled_inflation().NoteUnused();
  return {};
}

absl::StatusOr<RowNumbering> PooledPartitions::Search(SearchTask& task,
                                                      const Ranking& earlier) const {
  RETURN_IF_ERROR(SearchThroughPools(task, earlier));
  return Number(task);
}

std::shared_ptr<const Screen> PooledPartitions::ScreenOf(const Partition& partition) const {
  return partition.searcher().FindScreen(queue_, partition.StoredPoints());
}

absl::Status PooledPartitions::ForEachPartition(Visit visit) const {
  const Scope::Rows* const rows = scope_.RowsOf(placed_.number);
  for (Partition* const partition : partitions_) {
    if (partition != partitions_.front()) RETURN_IF_ERROR(queue_.EndTile());
    if (rows == nullptr) {
      RETURN_IF_ERROR(visit(*partition, nullptr));
    } else {
      Selection selection(queue_, *partition, *rows, scope_.is_repeatable);
      ASSIGN_OR_RETURN(const EligiblePtr live, selection.EligibleRows());
      RETURN_IF_ERROR(visit(*partition, live.get()));
      RETURN_IF_ERROR(selection.KeepLiveRows());
    }
    queue_.ReleaseClaims();
  }
  return absl::OkStatus();
}

absl::Status PooledPartitions::SearchThroughPools(const SearchTask& task,
                                                  const Ranking& earlier) const {
  ASSIGN_OR_RETURN(std::optional<Pools> pools, Pools::Start(queue_, task, inflation_));
  RETURN_IF_ERROR(ForEachPartition([&](Partition& partition, const Eligible* live) {
    const std::shared_ptr<const Screen> screen = ScreenOf(partition);
    // Another job has evicted it since the search began.
    if (screen == nullptr) pools.reset();
    return pools ? pools->Add(*screen, partition.first() - rows_.first, partition.count(), live)
                 : absl::OkStatus();
  }));
  if (!pools) return SearchOneByOne(task);
  ASSIGN_OR_RETURN(const Pools::Outcome outcome,
                   pools->Measure(Points(rows_, placed_.layout.piece_rows, 0), earlier));
  pools.reset();
  // A max_distance lowers the inflation, and the next search may lack one.
  if (std::isinf(task.limit)) {
    partitions_.front()->pooled_inflation().Note(outcome.inflation, task.queries.count);
  }
  return SearchListedQueries(queue_, task, outcome.unfinished, outcome.unfinished_count,
                             [&](SearchTask& some) { return SearchOneByOne(some); });
}

absl::Status PooledPartitions::SearchOneByOne(const SearchTask& task) const {
  PieceByPiece search(queue_, task, rows_.count);
  return ForEachPartition([&](Partition& partition, const Eligible* live) {
    return search.Add(partition.StoredPoints(), partition.searcher(), live, *task.rescanned);
  });
}

// No partition's ids are held any more, so the host looks up those of the neighbours, and each
// result's row becomes its own place among them.
absl::StatusOr<RowNumbering> PooledPartitions::Number(SearchTask& task) const {
  const Labels& labels = placed_.segment->labels();
  if (scope_.by_position) return RowNumbering{placed_.first_position + rows_.first};
  if (placed_.segment->ids() == nullptr) return RowNumbering{labels.first_number + rows_.first};
  const Shape shape = {task.queries.count * task.k};
  Budget& budget = queue_.device().host_budget();
  ASSIGN_OR_RETURN(Tensor rows, AllocateTensor({DataType::kUint32, shape}, budget));
  ASSIGN_OR_RETURN(Tensor ids, AllocateTensor({DataType::kInt64, shape}, budget));
  RETURN_IF_ERROR(queue_.Read(task.rows, 0, rows.data));
  RETURN_IF_ERROR(queue_.Finish());
  const std::span<uint32_t> found = rows.As<uint32_t>();
  std::ranges::transform(found, ids.As<int64_t>().begin(), [&](uint32_t row) {
    return row < rows_.count ? labels.IndexAt(rows_.first + row) : -1;
  });
  std::iota(found.begin(), found.end(), 0);
  RETURN_IF_ERROR(queue_.Write(rows.data, task.rows));
  RowNumbering numbering;
  ASSIGN_OR_RETURN(numbering.ids, queue_.Allocate(ids.data.size()));
  RETURN_IF_ERROR(queue_.Write(ids.data, numbering.ids));
  return numbering;
}

}  // namespace clserve::knn
