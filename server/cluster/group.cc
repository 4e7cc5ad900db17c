#include "server/cluster/group.h"

#include "absl/strings/str_join.h"
#include "server/base/log.h"
#include "server/cluster/resolve.h"

namespace clserve {
namespace {

constexpr std::chrono::seconds kResolvePeriod(1);

// NOLINTNEXTLINE(performance-unnecessary-value-param): the peer may leave the group meanwhile.
Detached CheckHealth(std::shared_ptr<Peer> peer, grpc::CompletionQueue& queue) {
  (co_await peer->CheckHealth(queue)).IgnoreError();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Group>> Group::Join(Options options) {
  ASSIGN_OR_RETURN(const std::set<std::string> own,
                   ResolveTarget("--advertise", options.advertise));
  options.advertise = *own.begin();
  if (own.size() > 1 || options.advertise.starts_with("0.0.0.0:") ||
      options.advertise.starts_with("[::]:")) {
    return Invalid("give --advertise, as the one address at which --peers finds this server");
  }
  std::unique_ptr<Group> group(new Group(std::move(options)));
  if (const absl::Status first = group->Resolve(); absl::IsInvalidArgument(first)) return first;
  group->resolver_.emplace(kResolvePeriod, [self = group.get()] { self->Resolve().IgnoreError(); });
  return group;
}

Group::Members Group::members() const {
  const MutexLock lock(mutex_);
  return members_;
}

absl::Status Group::Resolve() {
  const absl::StatusOr<std::set<std::string>> addresses = ResolveTarget("--peers", options_.peers);
  const MutexLock lock(mutex_);
  if (!std::exchange(lookup_fails_, !addresses.ok()) && absl::IsUnavailable(addresses.status())) {
    Log(LogLevel::kWarning, "peers_unknown", {{"error", addresses.status().message()}});
  }
  RETURN_IF_ERROR(addresses.status());
  Members members;
  for (const std::string& address : *addresses) {
    if (const auto known = members_.find(address); known != members_.end()) {
      members.insert(*known);
    } else if (address == options_.advertise) {
      members.emplace(address, nullptr);
    } else {
      members.emplace(address, std::make_shared<Peer>(address, options_.security));
    }
  }
  if (members == members_) return absl::OkStatus();
  members_ = std::move(members);
  Log(LogLevel::kInfo, "peers",
      {{"addresses", absl::StrJoin(*addresses, ",")}, {"self", options_.advertise}});
  return absl::OkStatus();
}

void Group::CheckPeers(grpc::CompletionQueue& queue) const {
  for (const auto& [address, peer] : members()) {
    if (peer != nullptr) CheckHealth(peer, queue);
  }
}

}  // namespace clserve
