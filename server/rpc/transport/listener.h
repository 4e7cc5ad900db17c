#pragma once

#include <grpcpp/server_builder.h>

#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"
#include "server/rpc/transport/connections.h"

namespace clserve {

// Accepts connections and hands them to gRPC, whose own listener stops for good the first time that
// the process has no descriptor left. This one keeps some descriptors for the server's files, and
// makes room for a new client by closing an idle one.
class Listener {
 public:
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

  // `sockets` are bound and non-blocking. The server of `acceptor` must have started.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(std::vector<FileDescriptor> sockets,
                                                         std::unique_ptr<Acceptor> acceptor,
                                                         ConnectionTable& connections);
  // Refuses new connections, and leaves the others open.
  ~Listener();

 private:
  Listener(std::vector<FileDescriptor> sockets, std::unique_ptr<Acceptor> acceptor,
           ConnectionTable& connections);
  void Run();
  void AcceptOne(int listening);
  // False if no connection could be closed.
  bool MakeRoom();

  const std::vector<FileDescriptor> sockets_;
  const std::unique_ptr<Acceptor> acceptor_;
  ConnectionTable& connections_;
  Clock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace clserve
