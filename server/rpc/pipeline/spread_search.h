// Forks a search into parts, on devices and on other servers, and joins their results.
//
// While it waits it holds no thread, no device memory and no place in a device's line, and a part
// waits for nothing but its device. So servers that are full of each other's parts cannot deadlock.
#pragma once

#include "server/cluster/group.h"
#include "server/rpc/services.h"

namespace clserve {

// Each object serves one search. The call and the services must outlive it.
class SpreadSearch {
 public:
  // `inputs` are those of the divided operation. `devices` are this server's that take part.
  SpreadSearch(Division division, std::vector<Tensor> inputs, std::vector<const Device*> devices,
               Call& call, Services& services)
      : division_(std::move(division)),
        inputs_(std::move(inputs)),
        devices_(std::move(devices)),
        call_(call),
        services_(services) {}

  // Each device searches its part of the share, through its own queue.
  Task<absl::StatusOr<PartResult>> OnDevices(const RowShare& share);
  // Each server of the group searches its ranges. `request` is complete but for those ranges, and
  // `chunks` have the data of its tensors, as PackParcel gives them.
  Task<absl::StatusOr<PartResult>> InGroup(group::PartRequest request, std::vector<Bytes> chunks);

 private:
  using Parts = std::vector<Task<absl::StatusOr<PartResult>>>;

  Task<absl::StatusOr<PartResult>> OnDevice(const Device& device, RowShare share);
  Task<absl::StatusOr<PartResult>> OnServers(const RowShare& share, Group::Members servers);
  // Start this after the other servers' parts, since it may not return until it has run.
  Task<absl::StatusOr<PartResult>> OnThisServer(RowShare share);
  // Asks one peer for its share. If it cannot answer, the share is dealt among the rest of
  // `servers`.
  Task<absl::StatusOr<PartResult>> OnPeer(std::shared_ptr<Peer> peer, RowShare share,
                                          Group::Members servers);
  // Runs the parts at once. The first to fail stops all others.
  Task<absl::StatusOr<PartResult>> Join(Parts parts);
  Task<absl::StatusOr<PartResult>> StopAllOnFailure(Task<absl::StatusOr<PartResult>> part);

  // An error once the call has ended or a part has failed.
  absl::Status Interrupt() const;
  absl::StatusOr<grpc::ClientContext*> NewContext();

  const Division division_;
  const std::vector<Tensor> inputs_;
  const std::vector<const Device*> devices_;
  Call& call_;
  Services& services_;
  group::PartRequest request_;
  std::vector<Bytes> chunks_;

  mutable Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<grpc::ClientContext>> contexts_ ABSL_GUARDED_BY(mutex_);
};

// The value's data in host memory. It is copied only if it is not there already.
Task<absl::StatusOr<Tensor>> ToHost(ValuePtr value, Services& services);

}  // namespace clserve
