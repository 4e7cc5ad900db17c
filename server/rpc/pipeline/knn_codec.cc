#include "server/rpc/pipeline/search_codec.h"

namespace clserve {
namespace {

absl::Status AddKnnStep(const v1::KnnRequest& request, v1::KnnResponse& response,
                        PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(const SearchOperands operands, DecodeOperands(request, response, pipeline));
  const knn::Corpus& corpus = operands.corpus;
  ASSIGN_OR_RETURN(const NeighbourLabels labels, DecodeFetch(request, corpus, pipeline));
  const KnnOptions options{request.k(),
                           IfPresent(request.has_max_distance(), request.max_distance()),
                           ToVector(request.query_columns()),
                           {},
                           request.return_sums()};
  RETURN_IF_ERROR(
      pipeline.SetOperation(MakeKnn(corpus, operands.queries, options, !labels.empty())));
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_indices()));
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_distances()));
  if (options.return_sums) RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_sums()));
  if (request.has_own_rows()) {
    RETURN_IF_ERROR(ReturnOwnRows(corpus, *response.mutable_own_rows(), pipeline));
  }
  labels.Return(pipeline, PipelineCall::Length::kKnown, response);
  ReturnAlgorithm(response, pipeline);
  return absl::OkStatus();
}

const CodecRegistration kKnnCodec(AddKnnStep);

}  // namespace
}  // namespace clserve
