// What the operations of knn.h share.
#pragma once

#include "server/ops/knn/knn.h"
#include "server/ops/knn/search.h"
#include "server/ops/knn/segments/positions.h"

namespace clserve::knn {

// The operation of MakeKnn for a corpus whose own rows are the queries.
OperationPtr MakeGraphSearch(const Corpus& corpus, const SearchSpec& spec, bool with_positions);

// What an output of a search holds. kCounts are counts or offsets, which add up over shares of
// rows.
enum class OutputRole { kIndices, kDistances, kSums, kPositions, kOwnIndices, kCounts };

class SearchOperation;
using SearchOperationPtr = std::shared_ptr<const SearchOperation>;

// A question about a corpus. The defaults are those of a k-NN search whose queries are its last
// input.
class SearchOperation : public Operation {
 public:
  SearchOperation(const Corpus& corpus, SearchSpec spec, int64_t queries)
      : corpus_(corpus),
        segments_(SegmentsOf(*corpus.snapshot())),
        spec_(std::move(spec)),
        queries_(queries) {}

  std::vector<TensorSpec> OutputSpecs() const override { return spec_.ResultSpecs(queries_); }
  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override;
  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SearchSeconds(facts, segments_, queries_, spec_.k, spec_.share);
  }
  std::any JoinDetails(const std::any& one, const std::any& other) const override;

  const Corpus& corpus() const { return corpus_; }
  // That of each output.
  virtual std::vector<OutputRole> OutputRoles() const;
  // The same question about a share of the rows, as in spread/division.h. Null if it has no parts.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the overrides keep the share.
  virtual SearchOperationPtr Part(RowShare /*share*/) const { return nullptr; }

 protected:
  SearchSpec SpecOfPart(RowShare share) const;
  // Whether results that were not planned may stay on the device: `count` int64 positions in
  // `snapshot`, each of which takes `bytes_each` with its distance. If so, the job has the room.
  bool ClaimRoomForResults(CommandQueue& queue, const Snapshot& snapshot, int64_t count,
                           size_t bytes_each) const;

  const Corpus corpus_;
  // For planning. Those of points have no data.
  const std::vector<SegmentPtr> segments_;
  const SearchSpec spec_;
  const int64_t queries_;
};

}  // namespace clserve::knn
