#include "client/cpp/leases.h"

#include <span>

#include "client/cpp/methods.h"
#include "client/cpp/policy.h"
#include "clserve/v1/transfer.pb.h"

namespace clserve::client_internal {
namespace {

constexpr Seconds kShortestPeriod{0.01};
constexpr Seconds kLongestPeriod{3600};
constexpr int kLeaseCallRetries = 3;
constexpr size_t kHandlesPerCall = 512;

using Handles = std::span<const std::string>;

// Tries again while a server is busy, but not for one that has gone: its handles went with it.
template <typename Request, typename Response>
absl::Status CallWithHandles(const char* method, Replica& replica, Handles handles) {
  Request request;
  request.mutable_handles()->Add(handles.begin(), handles.end());
  const Connection& connection = replica.connection();
  const Deadline deadline = DeadlineAfter(kLeaseCallTimeout);
  for (int retry = 0;; ++retry) {
    Response response;
    absl::Status status = connection.Call(method, request, response, deadline);
    if (!absl::IsUnavailable(status) || retry == kLeaseCallRetries ||
        (retry > 0 && !connection.connected()) || !connection.BackOff(retry, deadline)) {
      return status;
    }
  }
}

// Failures are ignored. The server acts on every live handle even if a dead one fails the call. A
// handle that was not renewed fails its next use, and one that was not released expires.
template <typename Request, typename Response>
void SendBatches(const char* method, const auto& batches) {
  for (const auto& [replica, handles] : batches) {
    for (size_t first = 0; first < handles.size(); first += kHandlesPerCall) {
      const size_t count = std::min(kHandlesPerCall, handles.size() - first);
      const absl::Status status = CallWithHandles<Request, Response>(
          method, *replica, Handles(handles).subspan(first, count));
      // A replica that is out of reach must not hold up the renewals of the others.
      if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) break;
    }
  }
}

}  // namespace

LeaseKeeper::~LeaseKeeper() {
  {
    const MutexLock lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void LeaseKeeper::Hold(const std::string& handle, std::shared_ptr<Replica> replica, Seconds lease) {
  const auto period = std::chrono::duration_cast<Clock::duration>(
      std::min(kLongestPeriod, std::max(kShortestPeriod, lease / kRenewalsPerLease)));
  const Clock::time_point due = Clock::now() + period;
  const MutexLock lock(mutex_);
  held_[handle] = {std::move(replica), period, due};
  if (!thread_.joinable()) thread_ = std::thread(&LeaseKeeper::KeepUntilStopped, this);
  if (due < next_renewal_) {
    next_renewal_ = due;
    changed_.notify_all();
  }
}

void LeaseKeeper::Release(const std::string& handle) {
  {
    const MutexLock lock(mutex_);
    const auto held = held_.extract(handle);
    if (!held) return;
    to_release_[held.mapped().replica].push_back(handle);
    ++asked_to_release_;
  }
  changed_.notify_all();
}

void LeaseKeeper::AwaitReleases(Deadline deadline) {
  MutexLock lock(mutex_);
  const uint64_t asked = asked_to_release_;
  while (released_ < asked) {
    if (!lock.WaitUntil(changed_, deadline)) return;
  }
}

// Takes those that are nearly due as well, so that handles come to share their calls.
LeaseKeeper::Batches LeaseKeeper::TakeDueRenewals() {
  const Clock::time_point now = Clock::now();
  Batches batches;
  if (now < next_renewal_) return batches;
  next_renewal_ = Clock::time_point::max();
  for (auto& [handle, held] : held_) {
    if (held.due <= now + held.period / 2) {
      batches[held.replica].push_back(handle);
      held.due = now + held.period;
    }
    next_renewal_ = std::min(next_renewal_, held.due);
  }
  return batches;
}

void LeaseKeeper::KeepUntilStopped() {
  MutexLock lock(mutex_);
  while (!stopped_ || !to_release_.empty()) {
    const Batches renewals = TakeDueRenewals();
    if (renewals.empty() && to_release_.empty()) {
      lock.WaitUntil(changed_, Clock::time_point(next_renewal_));
      continue;
    }
    const Batches releases = std::exchange(to_release_, {});
    const uint64_t asked = asked_to_release_;
    lock.Unlock();
    SendBatches<v1::DescribeRequest, v1::DescribeResponse>(kDescribeMethod, renewals);
    SendBatches<v1::ReleaseRequest, v1::ReleaseResponse>(kReleaseMethod, releases);
    lock.Lock();
    released_ = asked;
    changed_.notify_all();
  }
}

}  // namespace clserve::client_internal
