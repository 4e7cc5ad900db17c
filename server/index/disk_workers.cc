#include "server/index/disk_workers.h"

namespace clserve {

absl::Status DiskWorkers::Waiter::CheckWanted() {
  const MutexLock lock(mutex_);
  return interrupt_ ? interrupt_() : absl::CancelledError("the call has ended");
}

void DiskWorkers::Waiter::Resume(absl::Status status) {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(interrupt_, nullptr) == nullptr) return;
  }
  resumed_.Set(std::move(status));
}

Task<> DiskWorkers::Run(Kind kind, std::function<absl::Status(const Interrupt&)> work,
                        Interrupt interrupt) {
  const auto waiter = std::make_shared<Waiter>(std::move(interrupt));
  Post(kind, [waiter, work = std::move(work)]() mutable {
    absl::Status status = waiter->CheckWanted();
    if (status.ok()) {
      status = CatchExceptions([&] { return work([&] { return waiter->CheckWanted(); }); });
    }
    work = nullptr;
    waiter->Resume(std::move(status));
  });
  co_return co_await Wait(waiter);
}

void DiskWorkers::Post(Kind kind, std::function<void()> work) {
  ThreadPool* const pools[] = {&look_ups_, &loads_, &writes_, &compactions_};
  pools[static_cast<int>(kind)]->Post(std::move(work));
}

Task<> DiskWorkers::Wait(WaiterPtr waiter) {
  {
    const MutexLock lock(mutex_);
    waiters_.insert(waiter);
  }
  absl::Status status = co_await waiter->resumed_;
  {
    const MutexLock lock(mutex_);
    waiters_.erase(waiter);
  }
  co_return status;
}

void DiskWorkers::Wake(WaiterPtr waiter, absl::Status status) {
  wakers_.Post(
      [waiter = std::move(waiter), status = std::move(status)] { waiter->Resume(status); });
}

void DiskWorkers::DismissUnwanted() {
  const MutexLock lock(mutex_);
  for (const WaiterPtr& waiter : waiters_) {
    if (absl::Status wanted = waiter->CheckWanted(); !wanted.ok()) Wake(waiter, std::move(wanted));
  }
}

absl::Status DiskWorkers::CheckRunning() const {
  return stopping_ ? absl::UnavailableError("the server is stopping") : absl::OkStatus();
}

}  // namespace clserve
