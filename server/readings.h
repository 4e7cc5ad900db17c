#pragma once

#include "server/metrics/metrics.h"
#include "server/rpc/transport/dispatcher.h"

namespace clserve {

// The present state of the server's parts, for the metrics.
ServerReadings TakeReadings(const Services& services, const Dispatcher& dispatcher,
                            const MessageMemory& messages);

}  // namespace clserve
