// Questions about all the points within some distance. radius.proto has their rules.
//
// An operation's inputs are the points, unless the corpus is an index, then the queries, unless
// they are its own rows, and then those that its Make function names.
#pragma once

#include "server/ops/knn/corpus.h"
#include "server/ops/operation.h"

namespace clserve {

// The options of a radius search.
struct RadiusTerms {
  // The radius of all queries. If it is empty, a float32 or float64 [m] input has one for each.
  std::optional<double> radius;
  std::vector<std::string> query_columns = {};
  bool counts_only = false;
  bool sorted = true;
  bool with_distances = true;
  // As in MakeKnn.
  bool with_positions = false;
  // The search is refused if all its lists together would take more than this.
  size_t max_list_bytes = SIZE_MAX;
};

// Outputs: the counts or the offsets; for own rows, their indices; and unless `counts_only`, the
// lists' indices, distances and positions, as far as they are wanted. The lists' length is known
// only after the run, so their specs say 0. `queries` is ignored for own rows. The details are a
// KnnReport.
absl::StatusOr<OperationPtr> MakeRadius(const knn::Corpus& corpus, const TensorSpec& queries,
                                        const std::optional<TensorSpec>& radii, RadiusTerms terms);

// The weights of the points or of the queries: an input of this spec, an attribute's name, or
// neither.
struct WeightsTerms {
  bool is_given() const { return values || attribute; }

  std::optional<TensorSpec> values;
  std::optional<std::string> attribute;
};

struct PairCountsTerms {
  std::vector<double> edges;
  std::vector<std::string> query_columns = {};
  // Where both are inputs, the points' weights come first.
  WeightsTerms point_weights = {};
  WeightsTerms query_weights = {};
};

// Output: the counts. The details are a KnnReport.
absl::StatusOr<OperationPtr> MakePairCounts(const knn::Corpus& corpus, const TensorSpec& queries,
                                            PairCountsTerms terms);

}  // namespace clserve
