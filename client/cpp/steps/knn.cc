#include "client/cpp/policy.h"
#include "client/cpp/search_batches.h"

namespace clserve {
namespace client_internal {
namespace {

struct KnnStep {
  using Request = v1::KnnRequest;
  using Response = v1::KnnResponse;
  using Result = KnnResult;

  KnnStep(Searched searched, Queries queries, KnnOptions given)
      : search(SearchOf(std::move(searched), std::move(queries), given)),
        options(std::move(given)) {}

  void Encode(Request& request, Exchange& exchange) const {
    search.Encode(request, exchange);
    request.set_k(options.k);
    if (options.max_distance) request.set_max_distance(*options.max_distance);
    request.set_return_sums(options.return_sums);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_indices(), result.indices);
    exchange.AddOutput(*response.mutable_distances(), result.distances);
    if (response.has_sums()) exchange.AddOutput(*response.mutable_sums(), result.sums.emplace());
    result.parts = response.parts();
    DecodeSearch(response, result, exchange);
    result.rescanned_queries = response.rescanned_queries();
    exchange.FailIfError(DecodeFetched(response, ElementsOf(response.indices()), result));
  }

  Search search;
  KnnOptions options;
};

absl::Status KnnInBatches(const KnnStep& step, SearchBatches& batches, KnnResult& whole) {
  JoinedLabels labels;
  const auto cost = [&](int64_t end) { return kNeighbourBytes * step.options.k * end; };
  RETURN_IF_ERROR(batches.ForEach(step, cost, [&](int64_t first, const KnnResult& batch) {
    if (first == 0) {
      const double row_bytes =
          batch.indices.tensor().data.size() + batch.distances.tensor().data.size();
      RETURN_IF_ERROR(CheckFitsThisHost(row_bytes * batches.total(), "the results take"));
      if (batch.sums) whole.sums.emplace();
    }
    PlaceRows(batch.indices, first, batches.total(), whole.indices);
    PlaceRows(batch.distances, first, batches.total(), whole.distances);
    if (batch.sums && whole.sums) PlaceRows(*batch.sums, first, batches.total(), *whole.sums);
    whole.parts = batch.parts;
    labels.Add(batch.ids, batch.attributes);
    whole.rescanned_queries += batch.rescanned_queries;
    return absl::OkStatus();
  }));
  whole.ids = labels.TakeIds();
  whole.attributes = labels.TakeAttributes();
  return absl::OkStatus();
}

absl::StatusOr<KnnResult> RunKnn(const Client& client, Session& session, const KnnStep& step,
                                 const CallOptions& call) {
  // If an index's rows are their own queries, their number is not known, and may be large.
  const Queries& rows = step.search.queries ? step.search.queries : step.search.searched.points;
  const bool is_long = !rows || RowCount(*rows) >= kFewestWatchedQueries;
  return RunSearch(client, session, step, call, std::bind_front(KnnInBatches, std::cref(step)),
                   call.on_batch && !call.keep && is_long);
}

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Knn(Index index, Selection selection, Queries queries, KnnOptions options) {
  return Append(Step::Of(KnnStep(CheckedSearched({std::move(index), std::move(selection)}),
                                 CheckedIfAny(std::move(queries)), std::move(options))));
}

StepOutput Pipeline::Knn(Index index, Queries queries, KnnOptions options) {
  return Knn(std::move(index), Selection(), std::move(queries), std::move(options));
}

StepOutput Pipeline::Knn(Input points, IndexOptions index_options, Selection selection,
                         Queries queries, KnnOptions options) {
  Searched searched(std::move(points), std::move(index_options), std::move(selection));
  return Append(Step::Of(KnnStep(CheckedSearched(std::move(searched)),
                                 CheckedIfAny(std::move(queries)), std::move(options))));
}

StepOutput Pipeline::Knn(Input points, IndexOptions index_options, Queries queries,
                         KnnOptions options) {
  return Knn(std::move(points), std::move(index_options), Selection(), std::move(queries),
             std::move(options));
}

absl::StatusOr<KnnResult> Client::Knn(Index index, Selection selection, Queries queries,
                                      KnnOptions options, const CallOptions& call) const {
  const KnnStep step({std::move(index), std::move(selection)}, std::move(queries),
                     std::move(options));
  return RunKnn(*this, *session_, step, call);
}

absl::StatusOr<KnnResult> Client::Knn(Index index, Queries queries, KnnOptions options,
                                      const CallOptions& call) const {
  return Knn(std::move(index), Selection(), std::move(queries), std::move(options), call);
}

absl::StatusOr<KnnResult> Client::Knn(Input points, IndexOptions index_options, Selection selection,
                                      Queries queries, KnnOptions options,
                                      const CallOptions& call) const {
  const KnnStep step({std::move(points), std::move(index_options), std::move(selection)},
                     std::move(queries), std::move(options));
  return RunKnn(*this, *session_, step, call);
}

absl::StatusOr<KnnResult> Client::Knn(Input points, IndexOptions index_options, Queries queries,
                                      KnnOptions options, const CallOptions& call) const {
  return Knn(std::move(points), std::move(index_options), Selection(), std::move(queries),
             std::move(options), call);
}

}  // namespace clserve
