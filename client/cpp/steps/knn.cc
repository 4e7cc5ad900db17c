#include "client/cpp/selection.h"
#include "client/cpp/steps/step.h"
#include "clserve/v1/knn.pb.h"

namespace clserve {
namespace client_internal {
namespace {

struct KnnStep {
  using Request = v1::KnnRequest;
  using Response = v1::KnnResponse;
  using Result = KnnResult;

  void Encode(Request& request, Exchange& exchange) const {
    if (points) {
      exchange.AddInput(*points, *request.mutable_points(), "points");
      EncodeIndexOptions(index_options, *request.mutable_options());
    } else {
      exchange.AddHandle(index.info.name);
      request.set_index(index.info.name);
    }
    exchange.AddInput(queries, *request.mutable_queries(), "queries");
    request.set_k(options.k);
    if (options.max_distance) request.set_max_distance(*options.max_distance);
    request.mutable_query_columns()->Add(options.query_columns.begin(),
                                         options.query_columns.end());
    request.mutable_point_columns()->Add(options.point_columns.begin(),
                                         options.point_columns.end());
    EncodeSelection(selection, index.info.name, request, exchange);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_indices(), result.indices);
    exchange.AddOutput(*response.mutable_distances(), result.distances);
    result.generation = response.generation();
    result.algorithm = static_cast<Algorithm>(response.algorithm());
    result.rescanned_queries = response.rescanned_queries();
    exchange.Require(DecodeFetched(response, ElementsOf(response.indices()), result));
  }

  // It searches `points` if there are any, else `index`.
  Index index;
  std::optional<Input> points;
  IndexOptions index_options;
  Selection selection;
  Input queries;
  KnnOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Knn(Index index, Selection selection, Input queries, KnnOptions options) {
  return Append(Step::Of(KnnStep{.index = std::move(index),
                                 .selection = CheckedSelection(std::move(selection)),
                                 .queries = Checked(std::move(queries)),
                                 .options = std::move(options)}));
}

StepOutput Pipeline::Knn(Index index, Input queries, KnnOptions options) {
  return Knn(std::move(index), Selection(), std::move(queries), std::move(options));
}

StepOutput Pipeline::Knn(Input points, IndexOptions index_options, Selection selection,
                         Input queries, KnnOptions options) {
  return Append(Step::Of(KnnStep{.points = Checked(std::move(points)),
                                 .index_options = index_options,
                                 .selection = CheckedSelection(std::move(selection)),
                                 .queries = Checked(std::move(queries)),
                                 .options = std::move(options)}));
}

StepOutput Pipeline::Knn(Input points, IndexOptions index_options, Input queries,
                         KnnOptions options) {
  return Knn(std::move(points), index_options, Selection(), std::move(queries), std::move(options));
}

absl::StatusOr<KnnResult> Client::Knn(Index index, Selection selection, Input queries,
                                      KnnOptions options, const CallOptions& call) const {
  return Compute(*session_,
                 KnnStep{.index = std::move(index),
                         .selection = std::move(selection),
                         .queries = std::move(queries),
                         .options = std::move(options)},
                 call);
}

absl::StatusOr<KnnResult> Client::Knn(Index index, Input queries, KnnOptions options,
                                      const CallOptions& call) const {
  return Knn(std::move(index), Selection(), std::move(queries), std::move(options), call);
}

absl::StatusOr<KnnResult> Client::Knn(Input points, IndexOptions index_options, Selection selection,
                                      Input queries, KnnOptions options,
                                      const CallOptions& call) const {
  return Compute(*session_,
                 KnnStep{.points = std::move(points),
                         .index_options = index_options,
                         .selection = std::move(selection),
                         .queries = std::move(queries),
                         .options = std::move(options)},
                 call);
}

absl::StatusOr<KnnResult> Client::Knn(Input points, IndexOptions index_options, Input queries,
                                      KnnOptions options, const CallOptions& call) const {
  return Knn(std::move(points), index_options, Selection(), std::move(queries), std::move(options),
             call);
}

}  // namespace clserve
