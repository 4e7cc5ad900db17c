#include "client/cpp/region_pool.h"

#include <bit>

#include "client/cpp/forks.h"
#include "client/cpp/policy.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::client_internal {
namespace {

// Idle regions count against the server's host budget, and each holds a socket.
constexpr std::chrono::seconds kIdleTime{3};
constexpr size_t kMaxIdleRegions = 128;

// Rounds up by at most a sixteenth, so that similar sizes share regions.
size_t RegionSizeFor(size_t size) {
  return RoundUp(std::max<size_t>(size, 1), std::max(std::bit_floor(size) / 16, 4 * kKiB));
}

}  // namespace

// The deleter of lent memory, through which Locate and Retire find its region.
struct RegionPool::Loan {
  void operator()(const void* /*data*/) {
    if (const auto lender = fork_watch.in_child() ? nullptr : pool.lock()) {
      --lender->lent_;
      // A child may go on reading the region for as long as it likes.
      if (!retired && !fork_watch.saw_fork()) lender->GiveBack(std::move(region));
    }
    region.reset();
  }

  std::weak_ptr<RegionPool> pool;
  std::unique_ptr<Region> region;
  bool retired = false;
  ForkWatch fork_watch;
};

RegionPool::~RegionPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  sweeper_wanted_.notify_one();
}

absl::StatusOr<Bytes> RegionPool::Allocate(size_t size, Deadline deadline) {
  std::unique_ptr<Region> region = TakeIdle(size);
  if (!region) {
    ASSIGN_OR_RETURN(region, CreateRegion(RegionSizeFor(size), deadline));
  }
  ++lent_;
  std::byte* data = region->data();
  return Bytes(std::shared_ptr<const void>(data, Loan{weak_from_this(), std::move(region)}), data,
               size);
}

std::optional<SharedLocation> RegionPool::Locate(const Bytes& bytes) {
  const Loan* loan = std::get_deleter<Loan>(bytes.owner());
  if (loan == nullptr) return std::nullopt;
  return SharedLocation{loan->region->id(),
                        static_cast<size_t>(bytes.data() - loan->region->data())};
}

void RegionPool::Retire(const Bytes& bytes) {
  // Calls on several threads may share an input, and fail together.
  if (Loan* loan = std::get_deleter<Loan>(bytes.owner())) {
    std::atomic_ref<bool>(loan->retired).store(true);
  }
}

bool RegionPool::out_of_reach() {
  const MutexLock lock(mutex_);
  return Clock::now() < out_of_reach_until_;
}

// Takes the newest that fits, so that those a burst left behind expire.
std::unique_ptr<Region> RegionPool::TakeIdle(size_t size) {
  const MutexLock lock(mutex_);
  const auto fit = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Idle& idle) {
    return size <= idle.region->size() && idle.region->size() <= 2 * RegionSizeFor(size);
  });
  if (fit == idle_.rend()) return nullptr;
  std::unique_ptr<Region> region = std::move(fit->region);
  idle_.erase(std::next(fit).base());
  return region;
}

absl::StatusOr<std::unique_ptr<Region>> RegionPool::CreateRegion(size_t size, Deadline deadline) {
  MutexLock lock(mutex_);
  const Clock::time_point asked = Clock::now();
  if (!reached_ && asked < out_of_reach_until_) return out_of_reach_;
  lock.Unlock();
  auto region = Region::Create(socket_path_, server_id_, size, deadline);
  lock.Lock();
  if (absl::IsResourceExhausted(region.status()) && !idle_.empty()) {
    idle_.clear();
    lock.Unlock();
    return Region::Create(socket_path_, server_id_, size, deadline);
  }
  const bool led_nowhere = absl::IsFailedPrecondition(region.status());
  const bool was_silent = (led_nowhere || absl::IsUnavailable(region.status())) &&
                          Clock::now() - asked >= kGreetingTimeout;
  if (region.ok()) {
    reached_ = true;
    out_of_reach_until_ = {};
  } else if (was_silent || (led_nowhere && !reached_)) {
    out_of_reach_ = region.status();
    out_of_reach_until_ = Clock::now() + kAvoidSocketTime;
  }
  return region;
}

void RegionPool::GiveBack(std::unique_ptr<Region> region) {
  const MutexLock lock(mutex_);
  if (idle_.size() == kMaxIdleRegions) idle_.pop_front();
  idle_.push_back({std::move(region), Clock::now() + kIdleTime});
  if (!sweeper_.joinable()) sweeper_ = std::jthread([this] { FreeExpiredUntilStopped(); });
  if (sweeper_waits_for_regions_) sweeper_wanted_.notify_one();
}

void RegionPool::FreeExpiredUntilStopped() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    sweeper_waits_for_regions_ = idle_.empty();
    if (idle_.empty()) {
      lock.Wait(sweeper_wanted_);
    } else if (const Clock::time_point expiry = idle_.front().expiry; Clock::now() < expiry) {
      lock.WaitUntil(sweeper_wanted_, expiry);
    } else {
      std::unique_ptr<Region> expired = std::move(idle_.front().region);
      idle_.pop_front();
      // Unmapping a large region takes milliseconds.
      lock.Unlock();
      expired.reset();
      lock.Lock();
    }
  }
}

}  // namespace clserve::client_internal
