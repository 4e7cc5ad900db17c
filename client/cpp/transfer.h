// Moving a whole tensor to or from a server, through shared memory or streams.
#pragma once

#include <memory>
#include <optional>

#include "client/cpp/session.h"
#include "clserve/v1/transfer.pb.h"

namespace clserve::client_internal {

// From this size on, shared memory and streams beat a message, their further round trips included.
inline constexpr size_t kMinSharedBytes = 128 * kKiB;
inline constexpr size_t kMinStreamBytes = 8 * kMiB;

absl::Status CheckTensor(const Tensor& tensor, absl::string_view field);

// The known replica in whose shared memory `data` lies, or null.
std::shared_ptr<Replica> ReplicaSharing(const Attempt& attempt, const Bytes& data);

// Whether the attempt's transport would have `size` bytes pass through shared memory.
bool WantsShared(const Attempt& attempt, size_t size);

// Shared memory of `replica` if that is wanted and can be had. Only kShared makes its lack an
// error.
absl::StatusOr<std::optional<Bytes>> TryAllocateShared(const Attempt& attempt, Replica& replica,
                                                       size_t size);
// Likewise, holding `data`: that itself if it lies there already.
absl::StatusOr<std::optional<Bytes>> TryShare(const Attempt& attempt, Replica& replica,
                                              const Bytes& data);

void EncodeTensor(const Tensor& tensor, v1::Tensor& message);
void EncodeRange(const Bytes& shared, v1::SharedRange& range);

// `result`, which the server wrote to a region of `replica`, fit for the caller to keep: a copy if
// it would hold far more memory, or one socket too many.
absl::StatusOr<Bytes> KeepShared(const Attempt& attempt, Replica& replica, const Bytes& result,
                                 size_t region_bytes);

// Sends a tensor in one stream to any server, which `peer` then names.
absl::StatusOr<v1::UploadResponse> StreamToAny(const Attempt& attempt, const Tensor& tensor,
                                               const v1::CreateIndexRequest* create_index,
                                               std::string& peer);
// Sends a tensor in as many stripes as pay.
absl::StatusOr<RemoteTensor> StreamTo(const Attempt& attempt, Replica& replica,
                                      const Tensor& tensor);

absl::StatusOr<RemoteTensor> UploadTensor(Attempt& attempt, const Tensor& tensor);
absl::StatusOr<Tensor> DownloadTensor(const Attempt& attempt, const RemoteTensor& tensor);

}  // namespace clserve::client_internal
