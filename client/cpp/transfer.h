// Moving a whole tensor to or from a server, through shared memory or streams.
#pragma once

#include "client/cpp/sharing.h"
#include "clserve/v1/transfer.pb.h"

namespace clserve::client_internal {

// INVALID_ARGUMENT unless the spec is valid and the data has its size.
absl::Status CheckTensor(const Tensor& tensor, absl::string_view field);

void EncodeTensor(const Tensor& tensor, v1::Tensor& message);

// The first message of an upload.
v1::UploadRequest AnnounceTensor(const Attempt& attempt, const TensorSpec& spec);
// How much data each message of an upload to `replica` carries.
absl::StatusOr<size_t> ChunkBytesFor(const Attempt& attempt, Replica& replica);

// Sends a tensor in one stream to any server, which `peer` then names.
absl::StatusOr<v1::UploadResponse> StreamToAny(const Attempt& attempt, const Tensor& tensor,
                                               const v1::CreateIndexRequest* create_index,
                                               std::string& peer);
// Sends a tensor in as many stripes as pay; on the server's host they may use shared memory.
absl::StatusOr<RemoteTensor> StreamTo(const Attempt& attempt, Replica& replica,
                                      const Tensor& tensor);

absl::StatusOr<RemoteTensor> UploadTensor(Attempt& attempt, const Tensor& tensor);
absl::StatusOr<Tensor> DownloadTensor(const Attempt& attempt, const RemoteTensor& tensor);

}  // namespace clserve::client_internal
