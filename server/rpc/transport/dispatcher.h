#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/metrics/metrics.h"
#include "server/rpc/services.h"
#include "server/rpc/transport/message_memory.h"

namespace clserve {

// The gRPC server, and the part of a call's path that every method shares: authenticate, admit,
// hand over to the method, send the status, count.
class Dispatcher {
 public:
  struct Options {
    // host:port; port 0 takes a free one.
    std::string address;
    // PEM text. TLS is off without a certificate.
    std::string tls_cert;
    std::string tls_key;
    std::string tls_client_ca;
    Authenticator authenticator;
    size_t max_calls = 0;
    // 0 is no limit.
    Duration max_connection_age{0};
  };

  // The `operation` labels that it records.
  static std::vector<std::string> OperationNames();

  static absl::StatusOr<std::unique_ptr<Dispatcher>> Start(Options options, Services services,
                                                           MessageMemory& memory, Metrics& metrics);
  // Cancels the calls that are left, and waits for them.
  virtual ~Dispatcher() = default;

  virtual int port() const = 0;
  // Admitted and not yet ended, leaving out health checks.
  virtual size_t calls() const = 0;
  // Returns when no such call is left, or after `timeout`.
  virtual void WaitForCalls(Duration timeout) = 0;
  // Cancels calls whose client has spent longer than `timeout` over one message.
  virtual void CancelStalledCalls(Duration timeout) = 0;
};

}  // namespace clserve
