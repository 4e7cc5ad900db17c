#pragma once

#include "proto/wire_series.h"
#include "server/rpc/pipeline/pipeline_call.h"

namespace clserve {

// The string ids and the attributes that a search of an index returns for its neighbours.
class NeighbourLabels {
 public:
  // None.
  NeighbourLabels() = default;
  NeighbourLabels(SnapshotPtr index, const google::protobuf::RepeatedPtrField<std::string>& fetch,
                  bool fetch_all, const PipelineCall::StepTerms& terms);

  // If so, the search need not say where its neighbours are.
  bool empty() const { return !with_ids_ && attributes_.empty(); }

  // Fills `ids` and `attributes` of `response` from the step's output of positions.
  template <typename Response>
  void Return(PipelineCall& pipeline, int positions_output, Response& response) const {
    if (empty()) return;
    pipeline.ReturnMeasuredFields(
        positions_output, [*this](const Tensor& positions) { return WireBytes(positions); },
        [*this, &response](const Tensor& positions) {
          Encode(positions, with_ids_ ? response.mutable_ids() : nullptr,
                 *response.mutable_attributes());
        });
  }

 private:
  size_t WireBytes(const Tensor& positions) const;
  void Encode(const Tensor& positions, v1::Series* ids, AttributeMessages& attributes) const;

  SnapshotPtr index_;
  bool with_ids_ = false;
  AttributeTypes attributes_;
};

}  // namespace clserve
