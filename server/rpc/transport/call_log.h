// What the log says of a call that has ended.
#pragma once

#include "server/rpc/transport/grpc_call.h"

namespace clserve {

// Logs a failure that is the server's fault, and a call that took `slow_call` or longer unless that
// is 0. At the debug level it logs every call. A line has the caller's trace context and request
// id.
void LogCall(const GrpcCall& call, const CallRecord& record, const absl::Status& status,
             Duration slow_call);

}  // namespace clserve
