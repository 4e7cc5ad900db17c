// The base of the operations in knn.h and radius/radius.h.
#pragma once

#include "server/ops/knn/knn.h"
#include "server/ops/knn/search.h"
#include "server/ops/knn/segments/positions.h"

namespace clserve::knn {

// The operation that MakeKnn returns if the corpus's own rows are the queries; see graph.cc.
OperationPtr MakeGraphSearch(const Corpus& corpus, const SearchSpec& spec, bool with_positions);

// What an output of a search holds, which tells a spread search how to merge it. kCounts are counts
// or offsets, which are added up over the parts.
enum class OutputRole { kIndices, kDistances, kSums, kPositions, kOwnIndices, kCounts };

class SearchOperation;
using SearchOperationPtr = std::shared_ptr<const SearchOperation>;

// An operation that searches a corpus. The default methods suit a k-NN search whose queries are its
// last input.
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
  // The role of each of OutputSpecs, in the same order.
  virtual std::vector<OutputRole> OutputRoles() const;
  // The same search over only a share of the rows; see spread/division.h. Null if it cannot be
  // divided.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the overrides keep the share.
  virtual SearchOperationPtr Part(RowShare /*share*/) const { return nullptr; }

 protected:
  // A part returns sums in place of distances, since only sums merge exactly.
  SearchSpec SpecOfPart(RowShare share) const;
  // Tries to claim device memory, beyond the plan, for `count` neighbours of `bytes_each`, whose
  // rows are named by their positions in `snapshot`. If it returns false, the results must go to
  // the host.
  bool ClaimRoomForResults(CommandQueue& queue, const Snapshot& snapshot, int64_t count,
                           size_t bytes_each) const;

  const Corpus corpus_;
  // For a search of points these have no data, and serve only for planning.
  const std::vector<SegmentPtr> segments_;
  const SearchSpec spec_;
  const int64_t queries_;
};

}  // namespace clserve::knn
