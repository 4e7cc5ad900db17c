// Several operations in one call, which Client::Run makes. Programs include client.h.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/arguments.h"

namespace clserve {

namespace client_internal {
struct Step;
}  // namespace client_internal

// Steps that run in one call. Each method adds one and returns its first result.
class Pipeline {
 public:
  StepOutput Histogram(Input input, HistogramOptions options = {});
  StepOutput WeightedHistogram(Input input, Weighting weighting, HistogramOptions options = {});
  StepOutput Histogramdd(std::vector<Input> inputs, HistogramddOptions options,
                         Weighting weighting = {});
  StepOutput Multiply(Input a, Input b, MultiplyOptions options = {});
  StepOutput Add(Input a, Input b, AddOptions options = {});
  StepOutput Subtract(Input a, Input b, AddOptions options = {});
  StepOutput Take(Input table, Input indices, TakeOptions options = {});
  StepOutput Reduce(Input input, ReduceOptions options = {});
  StepOutput Slice(Input input, SliceOptions options);
  StepOutput Knn(Index index, Selection selection, Queries queries, KnnOptions options);
  StepOutput Knn(Index index, Queries queries, KnnOptions options);
  StepOutput Knn(Input points, IndexOptions index_options, Selection selection, Queries queries,
                 KnnOptions options);
  StepOutput Knn(Input points, IndexOptions index_options, Queries queries, KnnOptions options);
  // Later steps can use the offsets, and not the lists.
  StepOutput Radius(Searched searched, Queries queries, RadiusOptions options);
  StepOutput RadiusCounts(Searched searched, Queries queries, RadiusOptions options);
  StepOutput PairCounts(Searched searched, Queries queries, PairCountsOptions options);

  // Adds a step to those whose results come back. By default only the last does.
  void Return(StepOutput step);

 private:
  friend class Client;

  StepOutput Append(client_internal::Step step);
  // These return their argument, and record an error if it has an output of another pipeline.
  Input Checked(Input input);
  Weighting Checked(Weighting weighting);
  std::optional<Input> CheckedIfAny(std::optional<Input> input);
  Searched CheckedSearched(Searched searched);

  // Whether `output` is of a step of this pipeline, or was written out by the caller.
  bool Owns(const StepOutput& output) const;

  std::vector<std::shared_ptr<const client_internal::Step>> steps_;
  std::vector<uint64_t> step_ids_;
  std::vector<int> returned_;
  // The methods that add steps cannot fail, so Client::Run reports the first mistake in them.
  absl::Status first_error_;
};

}  // namespace clserve
