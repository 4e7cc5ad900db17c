#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <atomic>

#include "server/base/task.h"
#include "server/cluster/part.pb.h"
#include "server/ops/knn/spread/division.h"

namespace clserve {

inline constexpr char kSearchPartPath[] = "/clserve.group.Group/SearchPart";

// How a server connects to the others of its group.
struct PeerSecurity {
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  // The name that their certificates must have. If it is empty, each must have its own address.
  std::string certificate_name;
};

// Another server of the group. Thread-safe.
//
// A call goes on in the threads that poll its `queue`, which must be the one that serves clients.
// gRPC lets only one thread at a time watch the network, so a thread that waited on another queue
// would have to be woken for every message, and then wake the one that the message is for.
class Peer {
 public:
  // Totals over the parts of searches that this server has asked the peer for.
  struct Counters {
    std::atomic<int64_t> parts = 0;
    std::atomic<double> seconds = 0;
    // Those that it did not answer, and that other servers then searched.
    std::atomic<int64_t> moved_parts = 0;
  };

  Peer(std::string address, const PeerSecurity& security);

  const std::string& address() const { return address_; }
  // True until a health check or a call finds it out of reach or not serving, and again once a
  // health check passes.
  bool is_up() const { return is_up_; }
  Counters& counters() { return counters_; }

  // Asks the peer whether it is serving, and updates is_up. It does nothing while an earlier check
  // is under way.
  Task<> CheckHealth(grpc::CompletionQueue& queue);
  // `chunks` are those of PackParcel. The result counts against `budget`.
  Task<absl::StatusOr<PartResult>> SearchPart(grpc::CompletionQueue& queue,
                                              grpc::ClientContext& context,
                                              const group::PartRequest& request,
                                              std::span<const Bytes> chunks, Budget& budget);

 private:
  // Notes that the peer is up if `status` is OK, and otherwise down. A change is logged.
  void RecordHealth(const absl::Status& status);

  const std::string address_;
  grpc::GenericStub stub_;
  std::atomic<bool> is_up_ = true;
  std::atomic<bool> is_being_checked_ = false;
  Counters counters_;
};

// Fills in the reply that gives a result to the server that asked for it. Returns the chunks that
// must follow that reply.
std::vector<Bytes> EncodePartResult(const PartResult& result, group::PartResponse& response);

}  // namespace clserve
