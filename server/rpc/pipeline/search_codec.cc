#include "server/rpc/pipeline/search_codec.h"

namespace clserve {
namespace {

template <typename Request>
Task<> Prepare(const Request& request, PipelineCall& pipeline) {
  if (!request.index().empty())
    CO_RETURN_IF_ERROR(co_await pipeline.LookUpIndex(request.index(), request.freshness()));
  if (request.has_filter()) CO_RETURN_IF_ERROR(co_await pipeline.ReadFilter(request.filter()));
  // Decoding will list those rows.
  if (request.has_own_rows()) pipeline.ExpectSlowDecoding();
  co_return absl::OkStatus();
}

}  // namespace

Task<> PrepareSearch(const v1::Step& step, PipelineCall& pipeline) {
  if (step.has_knn()) co_return co_await Prepare(step.knn(), pipeline);
  if (step.has_radius()) co_return co_await Prepare(step.radius(), pipeline);
  if (step.has_pair_counts()) co_return co_await Prepare(step.pair_counts(), pipeline);
  co_return absl::OkStatus();
}

absl::Status ReturnOwnRows(const knn::Corpus& corpus, v1::OwnRowIds& message,
                           PipelineCall& pipeline) {
  message.set_total(corpus.own_total());
  RETURN_IF_ERROR(pipeline.ReturnValue(*message.mutable_indices()));
  const NeighbourLabels ids(corpus.snapshot(), {}, /*fetch_all=*/false, pipeline.terms());
  if (ids.empty()) return absl::OkStatus();
  return ids.ReturnIdsAt(*corpus.own_positions(), pipeline, *message.mutable_ids());
}

}  // namespace clserve
