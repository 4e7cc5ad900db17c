#pragma once

#include "proto/wire_series.h"
#include "server/rpc/pipeline/pipeline_call.h"

namespace clserve {

// The string ids and the attributes that a search of an index returns for its neighbours.
class NeighbourLabels {
 public:
  // Returns no labels.
  NeighbourLabels() = default;
  NeighbourLabels(SnapshotPtr index, const google::protobuf::RepeatedPtrField<std::string>& fetch,
                  bool fetch_all, const PipelineCall::StepTerms& terms);

  // Whether there is nothing to return. The search then need not give its neighbours' positions.
  bool empty() const { return !with_ids_ && attributes_.empty(); }

  // Fills `ids` and `attributes` of `response` from the step's last output, which has the
  // positions.
  template <typename Response>
  void Return(PipelineCall& pipeline, PipelineCall::Length length, Response& response) const {
    if (empty()) return;
    pipeline.ReturnMeasuredFields(
        length, [*this](const Tensor& positions) { return WireBytes(positions); },
        [*this, &response](const Tensor& positions) {
          Encode(positions, with_ids_ ? response.mutable_ids() : nullptr,
                 response.mutable_attributes());
        });
  }

  // Fills `ids` at once, for positions that are known before the run. There must be no attributes.
  absl::Status ReturnIdsAt(const Tensor& positions, PipelineCall& pipeline, v1::Series& ids) const {
    RETURN_IF_ERROR(pipeline.ReserveFields(WireBytes(positions)));
    Encode(positions, &ids, nullptr);
    return absl::OkStatus();
  }

 private:
  size_t WireBytes(const Tensor& positions) const;
  void Encode(const Tensor& positions, v1::Series* ids, AttributeMessages* attributes) const;

  SnapshotPtr index_;
  bool with_ids_ = false;
  AttributeTypes attributes_;
};

}  // namespace clserve
