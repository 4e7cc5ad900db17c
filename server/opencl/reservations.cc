#include "server/opencl/reservations.h"

#include <algorithm>
#include <utility>

namespace clserve {

Reservation::~Reservation() {
  const MutexLock lock(all_.mutex_);
  all_.held_.erase(std::find(all_.held_.begin(), all_.held_.end(), this));
}

MemoryNeed Reservation::need() const {
  const MutexLock lock(all_.mutex_);
  return need_;
}

size_t Reservation::Excess(size_t bytes) const {
  const MutexLock lock(all_.mutex_);
  const size_t wanted = *account_ + bytes;
  return wanted - std::min(wanted, need_.TotalDeviceBytes());
}

bool Reservation::TryAdd(const MemoryNeed& more, size_t limit) {
  const MutexLock lock(all_.mutex_);
  if (!planned_) planned_ = need_;
  return TryGrowLocked(&MemoryNeed::Add, more, limit);
}

bool Reservation::TryCover(const MemoryNeed& other, size_t limit) {
  const MutexLock lock(all_.mutex_);
  if (!TryGrowLocked(&MemoryNeed::Cover, other, limit)) return false;
  if (planned_) planned_->Cover(other);
  return true;
}

void Reservation::ReturnToPlan() {
  const MutexLock lock(all_.mutex_);
  if (planned_) need_ = *std::exchange(planned_, std::nullopt);
  account_ = std::make_shared<std::atomic<size_t>>(0);
}

bool Reservation::TryGrowLocked(void (MemoryNeed::*grow)(const MemoryNeed&),
                                const MemoryNeed& other, size_t limit) {
  const size_t total_before = all_.TotalLocked().TotalDeviceBytes();
  MemoryNeed before = need_;
  (need_.*grow)(other);
  if (all_.TotalLocked().TotalDeviceBytes() <= std::max(limit, total_before)) return true;
  need_ = std::move(before);
  return false;
}

std::unique_ptr<Reservation> Reservations::TryReserve(const MemoryNeed& need) {
  const MutexLock lock(mutex_);
  if (!held_.empty() && TotalLocked().TotalDeviceBytesWith(need) > limit()) return nullptr;
  auto reservation = std::make_unique<Reservation>(*this);
  reservation->need_ = need;
  reservation->fills_device_ = need.TotalDeviceBytes() > limit();
  held_.push_back(reservation.get());
  return reservation;
}

size_t Reservations::count() const {
  const MutexLock lock(mutex_);
  return held_.size();
}

MemoryNeed Reservations::Total() const {
  const MutexLock lock(mutex_);
  return TotalLocked();
}

MemoryNeed Reservations::TotalLocked() const {
  MemoryNeed total;
  for (const Reservation* reservation : held_) total.Add(reservation->need_);
  return total;
}

size_t Reservations::UnreservedBytes() const {
  return budget_bytes_ - std::min(budget_bytes_, Total().TotalDeviceBytes());
}

size_t Reservations::UnspentBytes() const {
  const MutexLock lock(mutex_);
  size_t unspent = 0;
  for (const Reservation* reservation : held_) {
    const size_t own = reservation->need_.device_bytes;
    unspent += own - std::min<size_t>(own, *reservation->account_);
  }
  return unspent;
}

}  // namespace clserve
