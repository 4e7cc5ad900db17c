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

// Sends the `data` that `start` announces in one stream. `peer` gets the address that answered.
absl::StatusOr<v1::UploadResponse> StreamWhole(const Attempt& attempt, const Connection& connection,
                                               const v1::UploadRequest& start, const Bytes& data,
                                               size_t chunk_bytes, std::string& peer);
// Uploads a tensor in several stripes at once, if it is large enough for that to be faster. On the
// server's host, the stripes may pass through shared memory.
absl::StatusOr<RemoteTensor> StreamTo(const Attempt& attempt, Replica& replica,
                                      const Tensor& tensor);

absl::StatusOr<RemoteTensor> UploadTensor(Attempt& attempt, const Tensor& tensor);
absl::StatusOr<Tensor> DownloadTensor(const Attempt& attempt, const RemoteTensor& tensor);

}  // namespace clserve::client_internal
