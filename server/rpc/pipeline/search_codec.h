// What the codecs of Knn, Radius and PairCounts share. Their messages have these fields in common.
#pragma once

#include "proto/wire.h"
#include "server/ops/knn/knn.h"
#include "server/rpc/pipeline/codecs.h"
#include "server/rpc/pipeline/neighbour_labels.h"

namespace clserve {

// If `step` is a search, does what may have to wait before it can be decoded.
Task<> PrepareSearch(const v1::Step& step, PipelineCall& pipeline);

struct SearchOperands {
  knn::Corpus corpus;
  // This is not set if the queries are the corpus's own rows.
  TensorSpec queries = {};
};

// Decodes what is to be searched. If that is `points`, it adds them to the step's inputs.
template <typename Request>
absl::StatusOr<knn::Corpus> DecodeCorpus(const Request& request, PipelineCall& pipeline) {
  if (request.index().empty() != request.has_points()) {
    return Invalid(
        request.has_points() ? "index and points are both set" : "neither index nor points is set",
        "; give one of them");
  }
  ASSIGN_OR_RETURN(FilterTerms filter, pipeline.FilterOf(request.filter()));
  if (request.has_points()) {
    if (request.has_freshness())
      return Invalid("freshness is set beside points; it is for an index");
    ASSIGN_OR_RETURN(const IndexOptions options, DecodeIndexOptions(request.options()));
    ASSIGN_OR_RETURN(const TensorSpec points, pipeline.AddInput(request.points(), "points"));
    return knn::Corpus::OfPoints(points, options, ToVector(request.point_columns()),
                                 std::move(filter));
  }
  if (request.options().ByteSizeLong() != 0) {
    return Invalid("options is set beside index; an index keeps the options it was made with");
  }
  if (!request.point_columns().empty()) {
    return Invalid("point_columns is set beside index; an index keeps the names it was made with");
  }
  ASSIGN_OR_RETURN(SnapshotPtr index, pipeline.FindIndex(request.index()));
  return knn::Corpus::OfIndex(std::move(index), std::move(filter));
}

// Adds the points and the queries to the step's inputs, as far as the request has them.
template <typename Request, typename Response>
absl::StatusOr<SearchOperands> DecodeOperands(const Request& request, Response& response,
                                              PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(knn::Corpus corpus, DecodeCorpus(request, pipeline));
  response.set_generation(corpus.snapshot()->info.generation);
  if (!request.has_own_rows()) {
    ASSIGN_OR_RETURN(TensorSpec queries, pipeline.AddInput(request.queries(), "queries"));
    return SearchOperands{std::move(corpus), std::move(queries)};
  }
  if (request.has_queries() || !request.query_columns().empty()) {
    return Invalid("own_rows is set beside queries or query_columns; give one of them");
  }
  const v1::OwnRows& own = request.own_rows();
  RETURN_IF_ERROR(corpus.ChooseOwnRows(own.first(), own.has_count() ? own.count() : INT64_MAX,
                                       pipeline.host_budget()));
  return SearchOperands{std::move(corpus)};
}

template <typename Request>
absl::StatusOr<NeighbourLabels> DecodeFetch(const Request& request, const knn::Corpus& corpus,
                                            const PipelineCall& pipeline) {
  if (!corpus.is_index() && (request.fetch_all() || !request.fetch().empty())) {
    return Invalid("fetch is set beside points, which have no attributes; make an index");
  }
  return NeighbourLabels(corpus.snapshot(), request.fetch(), request.fetch_all(), pipeline.terms());
}

// Returns the step's next output as the indices of the corpus's own rows, with their ids.
absl::Status ReturnOwnRows(const knn::Corpus& corpus, v1::OwnRowIds& message,
                           PipelineCall& pipeline);

template <typename Response>
void ReturnAlgorithm(Response& response, PipelineCall& pipeline) {
  pipeline.ReturnDetails([&response](const std::any& details) {
    const auto& report = std::any_cast<const KnnReport&>(details);
    response.set_algorithm(static_cast<v1::Algorithm>(report.algorithm));
    if constexpr (std::is_same_v<Response, v1::KnnResponse>) {
      response.set_parts(report.parts);
      response.set_rescanned_queries(report.rescanned_queries);
    }
  });
}

}  // namespace clserve
