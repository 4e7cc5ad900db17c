#pragma once

#include "clserve/v1/index.pb.h"
#include "server/rpc/call_support.h"

namespace clserve {

// Makes the index of a CreateIndexRequest, whose points come from that request or from an upload.
class IndexCreation {
 public:
  // `request` must outlive this.
  IndexCreation(const v1::CreateIndexRequest& request, Call& call, Services& services)
      : request_(request), call_(call), services_(services) {}

  // Refuses what it can before any points are moved. Blocks.
  absl::Status Check(const TensorSpec& points);
  // After Check: builds the index, and stores it or adds it to `handles`.
  Task<> Run(ValuePtr points, NewHandles& handles, v1::CreateIndexResponse& response);

 private:
  const v1::CreateIndexRequest& request_;
  Call& call_;
  Services& services_;
  IndexOptions options_;
  ValuePtr ids_;
  Duration lease_{};
};

}  // namespace clserve
