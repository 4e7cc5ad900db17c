#include "client/cpp/replica.h"

#include "client/cpp/methods.h"
#include "client/cpp/policy.h"
#include "clserve/v1/compute.pb.h"
#include "common/status_macros.h"

namespace clserve::client_internal {

std::string ServerIdOf(const std::string& handle) {
  const size_t colon = handle.find(':');
  return handle.starts_with('@') && colon != std::string::npos ? handle.substr(1, colon - 1) : "";
}

absl::StatusOr<ServerInfo> AskServerInfo(const Connection& connection, Deadline deadline,
                                         std::string* peer) {
  v1::GetServerInfoResponse info;
  RETURN_IF_ERROR(
      connection.Call(kGetServerInfoMethod, v1::GetServerInfoRequest(), info, deadline, peer));
  return ServerInfo{.server_id = info.server_id(),
                    .version = info.version(),
                    .shm_socket = info.shm_socket(),
                    .max_message_bytes = info.max_message_bytes(),
                    .host_budget_bytes = info.host_budget_bytes(),
                    .host_used_bytes = info.host_used_bytes(),
                    .handles = info.handles()};
}

const Connection& Replica::connection(size_t stripe) {
  const MutexLock lock(mutex_);
  while (connections_.size() <= stripe) connections_.push_back(balanced_.To(address_));
  return connections_[stripe];
}

absl::Status Replica::Confirm(Deadline deadline) {
  ASSIGN_OR_RETURN(const ServerInfo info, AskServerInfo(connection(), deadline));
  if (info.server_id != id_) {
    return absl::FailedPreconditionError(
        absl::StrCat("server ", info.server_id, " answers at ", address_, " in place of ", id_,
                     "; handles do not outlive a restart, and need a direct address"));
  }
  Learn(info);
  return absl::OkStatus();
}

absl::StatusOr<Replica::Capabilities> Replica::GetCapabilities(Deadline deadline) {
  if (const MutexLock lock(mutex_); capabilities_) return *capabilities_;
  RETURN_IF_ERROR(Confirm(deadline));
  return GetCapabilities(deadline);
}

void Replica::Learn(const ServerInfo& info) {
  const MutexLock lock(mutex_);
  if (capabilities_) return;
  capabilities_ = {info.max_message_bytes, std::make_shared<RegionPool>(info.shm_socket, id_)};
}

bool Replica::is_local() {
  const MutexLock lock(mutex_);
  return capabilities_ && capabilities_->regions->reached();
}

bool Replica::is_out_of_reach() {
  const MutexLock lock(mutex_);
  return capabilities_ && capabilities_->regions->out_of_reach();
}

absl::StatusOr<std::shared_ptr<Replica>> Replicas::Pick(Deadline deadline, bool fits_a_message) {
  if (const MutexLock lock(mutex_); last_pick_ && !last_pick_in_doubt_) {
    if (Clock::now() < reuse_pick_until_ || (fits_a_message && last_pick_->is_out_of_reach())) {
      return last_pick_;
    }
  }
  ASSIGN_OR_RETURN(std::shared_ptr<Replica> replica, AskBalancer(deadline));
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (last_pick_ && last_pick_ != replica) several_until_ = now + kSeveralReplicasTime;
  // The first pick says nothing of how many there are.
  reuse_pick_until_ = last_pick_ && now >= several_until_ ? now + kReusePickTime : now;
  last_pick_ = replica;
  last_pick_in_doubt_ = false;
  return replica;
}

absl::StatusOr<std::shared_ptr<Replica>> Replicas::Home(Deadline deadline) {
  MutexLock lock(mutex_);
  const std::shared_ptr<Replica> old_home = home_;
  if (old_home && !home_in_doubt_) return old_home;
  lock.Unlock();
  // The home moves only if it has really gone, since new handles could not be used with old ones.
  std::shared_ptr<Replica> replica = old_home;
  const absl::Status confirmed = old_home ? old_home->Confirm(deadline) : absl::OkStatus();
  if (!old_home || (!confirmed.ok() && !confirmed.GetPayload(kBusyMark))) {
    ASSIGN_OR_RETURN(replica, AskBalancer(deadline));
  }
  lock.Lock();
  if (home_ == old_home) {
    home_ = std::move(replica);
    home_in_doubt_ = false;
  }
  return home_;
}

void Replicas::NoteFailure(const Replica* relied_on) {
  const MutexLock lock(mutex_);
  last_pick_in_doubt_ = true;
  if (relied_on != nullptr && relied_on == home_.get()) home_in_doubt_ = true;
}

std::shared_ptr<Replica> Replicas::Find(const std::string& id) {
  const MutexLock lock(mutex_);
  const auto found = known_.find(id);
  return found == known_.end() ? nullptr : found->second.replica;
}

absl::StatusOr<std::shared_ptr<Replica>> Replicas::Discover(const std::string& id,
                                                            Deadline deadline) {
  if (id.empty()) return nullptr;
  for (int tries = 0; tries < kDiscoveryTries; ++tries) {
    if (std::shared_ptr<Replica> replica = Find(id)) return replica;
    RETURN_IF_ERROR(AskBalancer(deadline).status());
  }
  return Find(id);
}

std::shared_ptr<Replica> Replicas::Register(const std::string& id, const std::string& address) {
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (!known_.contains(id)) {
    std::erase_if(known_, [&](const auto& entry) {
      return entry.second.replica.use_count() == 1 &&
             now > entry.second.last_met + kForgetReplicaTime;
    });
    known_[id].replica = std::make_shared<Replica>(balanced_, id, address);
    // The home has restarted, and its successor is the one to hold the caller's handles.
    if (home_ && home_->address() == address) home_ = known_[id].replica;
  }
  Known& known = known_[id];
  known.last_met = now;
  return known.replica;
}

absl::StatusOr<std::shared_ptr<Replica>> Replicas::AskBalancer(Deadline deadline) {
  std::string address;
  ASSIGN_OR_RETURN(const ServerInfo info, AskServerInfo(balanced_, deadline, &address));
  std::shared_ptr<Replica> replica = Register(info.server_id, address);
  replica->Learn(info);
  return replica;
}

}  // namespace clserve::client_internal
