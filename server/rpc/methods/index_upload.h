#pragma once

#include "clserve/v1/transfer.pb.h"
#include "server/rpc/services.h"

namespace clserve {

// Carries out the rest of an Upload whose header has `create_index` or `upsert`, and sends its
// reply. `first` is the message with that header, and `data` what has arrived of the points.
Task<> UploadIndex(v1::UploadRequest& first, std::vector<Bytes> data, Call& call,
                   Services& services);

}  // namespace clserve
