// What radius searches and pair counts share: pages of queries, each of which meets every source.
#pragma once

#include "server/ops/knn/query_page.h"
#include "server/ops/knn/radius/solo_walk.h"
#include "server/ops/knn/search_operation.h"

namespace clserve::knn {

// The largest sum that is within a radius, which is not NaN. -INFINITY if none is.
double LimitOfRadius(const Space& space, double radius);
// Uploads `limits` in the search type, which must hold them exactly.
absl::StatusOr<Buffer> UploadLimits(CommandQueue& queue, const Space& space,
                                    std::vector<double> limits);

// The base of RadiusSearch and PairCounts.
class PairOperation : public SearchOperation {
 public:
  // INVALID_ARGUMENT unless the queries suit the corpus.
  static absl::StatusOr<SearchSpec> Check(const Corpus& corpus, const TensorSpec& queries,
                                          std::vector<std::string> query_columns);

  PairOperation(const Corpus& corpus, SearchSpec spec, const TensorSpec& queries)
      : SearchOperation(corpus, std::move(spec), corpus.QueriesSpecOr(queries).shape[0]) {}

  // One run of the operation.
  class PairSearch {
   public:
    // The arguments must outlive the result.
    static absl::StatusOr<PairSearch> Start(const PairOperation& operation, CommandQueue& queue,
                                            std::span<const ValuePtr> inputs);

    const Snapshot& snapshot() const { return *snapshot_; }
    const Scope& scope() const { return scope_; }
    // The operation's inputs after the points and the queries.
    std::span<const ValuePtr> other_inputs() const { return other_inputs_; }
    int64_t page_queries() const { return page_queries_; }
    bool is_one_source() const { return placement_->is_one_source(); }
    const KnnReport& report() const { return report_; }

    // Gives `sink` the pairs of `count` queries from `first` on, which are at most a page. `notes`
    // are as in WalkSolo.
    absl::Status Find(int64_t first, int64_t count, Sink sink, WalkNotes* notes = nullptr);
    // For a search of points, fails if they have bad values. An index's rows were checked when they
    // were written. Call it after the last Find.
    absl::Status CheckPoints() const;

   private:
    PairSearch(const PairOperation& operation, CommandQueue& queue, SnapshotPtr snapshot)
        : operation_(operation), queue_(queue), snapshot_(std::move(snapshot)) {}

    std::span<const int64_t> OwnPositions(int64_t first, int64_t count) const {
      return operation_.corpus_.own_positions()->As<int64_t>().subspan(first, count);
    }
    // Brings some queries to the device, and converts and checks them.
    absl::StatusOr<SearchTask> Prepare(int64_t first, int64_t count) const;

    const PairOperation& operation_;
    CommandQueue& queue_;
    const SnapshotPtr snapshot_;
    Scope scope_;
    std::optional<Placement> placement_;
    // Null if the rows are their own queries.
    Value* queries_ = nullptr;
    std::span<const ValuePtr> other_inputs_;
    int64_t page_queries_ = 1;
    KnnReport report_;
  };

 protected:
  TensorSpec QueriesSpec() const {
    return {spec_.query_type, {queries_, corpus_.snapshot()->info.points.shape[1]}};
  }
  // What the operation itself holds on the device for each query of a page.
  virtual size_t OwnBytesPerQuery(const DeviceFacts& facts) const = 0;
  // The memory for the points and one page. The operation adds whatever else it holds.
  absl::StatusOr<MemoryNeed> PlanPages(const DeviceFacts& facts) const;

 private:
  size_t ExtraBytesPerQuery(const DeviceFacts& facts) const;
  absl::StatusOr<SearchPlan> PlanOn(const DeviceFacts& facts,
                                    std::span<const SegmentPtr> segments) const;
};

}  // namespace clserve::knn
