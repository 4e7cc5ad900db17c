#pragma once

#include "clserve/v1/labels.pb.h"
#include "server/labels/row_filter.h"
#include "server/rpc/services.h"

namespace clserve {

// A copy of the ids that a request gives in any of its ways. Those that come as a value count
// against the host budget while they live. It may move to the thread pool.
Task<absl::StatusOr<Series>> DecodeIds(const v1::Ids& message, std::string field,
                                       Services& services);
Task<absl::StatusOr<FilterTerms>> DecodeFilter(const v1::Filter& message, Services& services);

}  // namespace clserve
