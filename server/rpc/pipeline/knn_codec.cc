#include "proto/wire.h"
#include "server/ops/knn/knn.h"
#include "server/rpc/pipeline/codecs.h"
#include "server/rpc/pipeline/neighbour_labels.h"

namespace clserve {
namespace {

absl::Status AddKnnStep(const v1::KnnRequest& request, v1::KnnResponse& response,
                        PipelineCall& pipeline) {
  const KnnOptions options{request.k(),
                           IfPresent(request.has_max_distance(), request.max_distance()),
                           {request.query_columns().begin(), request.query_columns().end()},
                           {request.point_columns().begin(), request.point_columns().end()}};
  if (request.index().empty() != request.has_points()) {
    return Invalid(
        request.has_points() ? "index and points are both set" : "neither index nor points is set",
        "; give one of them");
  }
  ASSIGN_OR_RETURN(FilterTerms filter, pipeline.FilterOf(request.filter()));
  NeighbourLabels labels;
  if (request.has_points()) {
    if (request.fetch_all() || !request.fetch().empty() || request.has_freshness()) {
      return Invalid("fetch or freshness is set beside points; they are for an index");
    }
    ASSIGN_OR_RETURN(const IndexOptions index_options, DecodeIndexOptions(request.options()));
    ASSIGN_OR_RETURN(const TensorSpec points, pipeline.AddInput(request.points(), "points"));
    ASSIGN_OR_RETURN(const TensorSpec queries, pipeline.AddInput(request.queries(), "queries"));
    RETURN_IF_ERROR(pipeline.SetOperation(
        MakePointsSearch(points, index_options, queries, options, std::move(filter))));
  } else {
    if (request.options().ByteSizeLong() != 0) {
      return Invalid("options is set beside index; an index keeps the options it was made with");
    }
    ASSIGN_OR_RETURN(const SnapshotPtr index, pipeline.FindIndex(request.index()));
    ASSIGN_OR_RETURN(const TensorSpec queries, pipeline.AddInput(request.queries(), "queries"));
    labels = NeighbourLabels(index, request.fetch(), request.fetch_all(), pipeline.terms());
    RETURN_IF_ERROR(pipeline.SetOperation(
        MakeIndexSearch(index, queries, options, std::move(filter), !labels.empty())));
    response.set_generation(index->info.generation);
  }
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_indices()));
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_distances()));
  labels.Return(pipeline, /*positions_output=*/2, response);
  pipeline.ReturnDetails([&response](const std::any& details) {
    const auto& report = std::any_cast<const KnnReport&>(details);
    response.set_algorithm(static_cast<v1::Algorithm>(report.algorithm));
    response.set_rescanned_queries(report.rescanned_queries);
  });
  return absl::OkStatus();
}

const CodecRegistration kKnnCodec(AddKnnStep);

}  // namespace
}  // namespace clserve
