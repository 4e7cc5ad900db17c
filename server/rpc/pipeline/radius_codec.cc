#include "server/ops/knn/radius/radius.h"
#include "server/rpc/pipeline/search_codec.h"

namespace clserve {
namespace {

absl::Status AddRadiusStep(const v1::RadiusRequest& request, v1::RadiusResponse& response,
                           PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(const SearchOperands operands, DecodeOperands(request, response, pipeline));
  const knn::Corpus& corpus = operands.corpus;
  ASSIGN_OR_RETURN(const NeighbourLabels labels, DecodeFetch(request, corpus, pipeline));
  std::optional<TensorSpec> radii;
  if (request.has_radii()) {
    ASSIGN_OR_RETURN(radii, pipeline.AddInput(request.radii(), "radii"));
  }
  const RadiusTerms terms{.radius = IfPresent(request.has_radius(), request.radius()),
                          .query_columns = ToVector(request.query_columns()),
                          .counts_only = request.counts_only(),
                          .sorted = !request.unsorted(),
                          .with_distances = !request.omit_distances(),
                          .with_positions = !labels.empty(),
                          .max_list_bytes = pipeline.RoomForUnknownLengths()};
  RETURN_IF_ERROR(pipeline.SetOperation(MakeRadius(corpus, operands.queries, radii, terms)));
  RETURN_IF_ERROR(pipeline.ReturnValue(terms.counts_only ? *response.mutable_counts()
                                                         : *response.mutable_offsets()));
  if (request.has_own_rows()) {
    RETURN_IF_ERROR(ReturnOwnRows(corpus, *response.mutable_own_rows(), pipeline));
  }
  ReturnAlgorithm(response, pipeline);
  if (terms.counts_only) return absl::OkStatus();
  const int lists = request.has_own_rows() ? 2 : 1;
  pipeline.ReturnValueOfUnknownLength(lists, *response.mutable_indices());
  if (terms.with_distances) {
    pipeline.ReturnValueOfUnknownLength(lists + 1, *response.mutable_distances());
  }
  labels.Return(pipeline, PipelineCall::Length::kUnknown, response);
  return absl::OkStatus();
}

absl::StatusOr<WeightsTerms> DecodeWeights(const v1::PairWeights& message, absl::string_view field,
                                           PipelineCall& pipeline) {
  WeightsTerms terms;
  if (message.has_attribute()) terms.attribute = message.attribute();
  if (message.has_values()) {
    ASSIGN_OR_RETURN(terms.values, pipeline.AddInput(message.values(), field));
  }
  return terms;
}

absl::Status AddPairCountsStep(const v1::PairCountsRequest& request,
                               v1::PairCountsResponse& response, PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(const SearchOperands operands, DecodeOperands(request, response, pipeline));
  PairCountsTerms terms{ToVector(request.edges()), ToVector(request.query_columns())};
  ASSIGN_OR_RETURN(terms.point_weights,
                   DecodeWeights(request.point_weights(), "point_weights", pipeline));
  ASSIGN_OR_RETURN(terms.query_weights,
                   DecodeWeights(request.query_weights(), "query_weights", pipeline));
  RETURN_IF_ERROR(
      pipeline.SetOperation(MakePairCounts(operands.corpus, operands.queries, std::move(terms))));
  ReturnAlgorithm(response, pipeline);
  return pipeline.ReturnValue(*response.mutable_counts());
}

const CodecRegistration kRadiusCodec(AddRadiusStep);
const CodecRegistration kPairCountsCodec(AddPairCountsStep);

}  // namespace
}  // namespace clserve
