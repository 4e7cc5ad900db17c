#pragma once

#include <memory>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "server/metrics/metrics.h"
#include "server/options.h"

namespace clserve {

// The whole service. Thread-safe.
class Server {
 public:
  // Returns once it is serving. Until then it answers health checks and refuses the rest.
  static absl::StatusOr<std::unique_ptr<Server>> Create(const ServerOptions& options);
  // Refuses new calls, answers those in progress within the drain timeout, and stops. With a hung
  // device this never returns.
  ~Server();

  // host:port, with the port that it got.
  std::string address() const;
  // What the metrics endpoint reports of the present state.
  ServerReadings Readings() const;

  // An error once a device is lost or hung, or gRPC has stopped completing calls. Neither can be
  // trusted to start over, so the process should exit and be restarted.
  absl::Status Failure() const;

 private:
  class Parts;
  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

// Backs up the data directory to `options.backup`, and writes a line to `out` for each index.
absl::Status BackUp(const ServerOptions& options, std::ostream& out);

}  // namespace clserve
