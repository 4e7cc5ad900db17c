#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/file_descriptor.h"
#include "server/metrics/metrics.h"
#include "server/rpc/services.h"
#include "server/rpc/transport/grpc_setup.h"

namespace clserve {

// A TCP port, with a bound socket for each of its addresses.
struct BoundPort {
  uint16_t number = 0;
  std::vector<FileDescriptor> sockets;
};

// The gRPC server, and the part of a call's path that every method shares: authenticate, admit,
// hand over to the method, send the status, count.
class Dispatcher {
 public:
  struct Options {
    BoundPort port;
    TlsSettings tls;
    Authenticator authenticator;
    size_t max_calls = 0;
    // A call whose client spends longer than this over one message is cancelled.
    Duration message_timeout{0};
    // 0 is no limit.
    Duration max_connection_age{0};
    // A call that takes this long is logged. 0 logs none for its time.
    Duration slow_call{0};
  };

  // The `operation` labels that it records.
  static std::vector<std::string> OperationNames();

  static absl::StatusOr<std::unique_ptr<Dispatcher>> Start(Options options, Services services,
                                                           MessageMemory& memory, Metrics& metrics);
  // Cancels the calls that are left, and waits for them.
  virtual ~Dispatcher() = default;

  // The calls that have been admitted and have not ended, leaving out health checks and renewals.
  virtual size_t calls() const = 0;
  // Returns when no such call is left, or after `timeout`.
  virtual void WaitForCalls(Duration timeout) = 0;
};

}  // namespace clserve
