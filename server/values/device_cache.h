#pragma once

#include <memory>

#include "common/mutex.h"
#include "server/opencl/command_queue.h"
#include "server/opencl/evictable.h"

namespace clserve {

// A T on one device, where T holds buffers that can be computed again, such as a k-d tree, and says
// how large they are in `bytes()`. The device drops it when it needs the room, unless a caller
// holds it. Thread-safe.
template <typename T>
class DeviceCache {
 public:
  explicit DeviceCache(EvictionRank rank = EvictionRank::kOrdinary)
      : slot_(std::make_shared<Slot>(rank)) {}

  // Returns the T, after calling `build` if there is none. `build` returns an absl::StatusOr<T>.
  // Other callers wait meanwhile, and the queue is finished before they see the result.
  template <typename Build>
  absl::StatusOr<std::shared_ptr<const T>> GetOrBuild(CommandQueue& queue, Build build) {
    if (std::shared_ptr<const T> found = Find()) return found;
    const MutexLock building(build_mutex_);
    if (std::shared_ptr<const T> found = Find()) return found;
    ASSIGN_OR_RETURN(T built, build());
    RETURN_IF_ERROR(queue.Finish());
    auto shared = std::make_shared<const T>(std::move(built));
    slot_->Set(shared);
    RegisterEvictable(queue.device(), slot_);
    return shared;
  }

  // Null if there is none now. This counts as a use.
  std::shared_ptr<const T> Find() const { return slot_->Use(); }
  // Lets go of the T, which lasts only as long as callers hold it.
  void Drop() { slot_->Set(nullptr); }
  // 0 if there is none now.
  size_t bytes() const { return slot_->bytes(); }

 private:
  class Slot final : public Evictable {
   public:
    explicit Slot(EvictionRank rank) : rank_(rank) {}

    std::shared_ptr<const T> Use() {
      const MutexLock lock(mutex_);
      Touch();
      return content_;
    }
    void Set(std::shared_ptr<const T> content) {
      const MutexLock lock(mutex_);
      Touch();
      content_ = std::move(content);
    }
    size_t bytes() const {
      const MutexLock lock(mutex_);
      return content_ == nullptr ? 0 : content_->bytes();
    }

    void Evict(CommandQueue& /*queue*/) override {
      const MutexLock lock(mutex_);
      if (content_.use_count() == 1) content_.reset();
    }
    EvictionRank rank() const override { return rank_; }
    size_t IdleBytes(const Device& /*device*/) const override {
      const MutexLock lock(mutex_);
      return content_.use_count() == 1 ? content_->bytes() : 0;
    }

   private:
    const EvictionRank rank_;
    mutable Mutex mutex_;
    std::shared_ptr<const T> content_ ABSL_GUARDED_BY(mutex_);
  };

  const std::shared_ptr<Slot> slot_;
  Mutex build_mutex_;
};

}  // namespace clserve
