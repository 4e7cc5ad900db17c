#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "server/opencl/command_queue.h"
#include "server/opencl/evictable.h"

namespace clserve {

// One T for each device, where T holds buffers that can be computed again, such as a k-d tree.
// A device short of room drops its T unless a caller holds it. Thread-safe.
template <typename T>
class DeviceCache {
 public:
  // The device's T. If there is none, `build` returns an absl::StatusOr<T> while other callers
  // for that device wait, and the queue is finished before they see it.
  template <typename Build>
  absl::StatusOr<std::shared_ptr<const T>> GetOrBuild(CommandQueue& queue, Build build) {
    const std::shared_ptr<Slot> slot = SlotOf(queue.device());
    const std::lock_guard building(slot->build_mutex);
    if (std::shared_ptr<const T> found = slot->Get()) return found;
    ASSIGN_OR_RETURN(T built, build());
    RETURN_IF_ERROR(queue.Finish());
    auto shared = std::make_shared<const T>(std::move(built));
    slot->Set(shared);
    return shared;
  }

  // Null if the device has none now.
  std::shared_ptr<const T> Find(Device& device) { return SlotOf(device)->Get(); }

 private:
  class Slot final : public Evictable {
   public:
    std::shared_ptr<const T> Get() {
      const std::lock_guard lock(mutex_);
      Touch();
      return content_;
    }
    void Set(std::shared_ptr<const T> content) {
      const std::lock_guard lock(mutex_);
      content_ = std::move(content);
    }
    void Evict(CommandQueue& /*queue*/) override {
      const std::lock_guard lock(mutex_);
      if (content_.use_count() == 1) content_.reset();
    }

    std::mutex build_mutex;

   private:
    std::mutex mutex_;
    std::shared_ptr<const T> content_;
  };

  std::shared_ptr<Slot> SlotOf(Device& device) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Slot>& slot = slots_[&device];
    if (slot == nullptr) {
      slot = std::make_shared<Slot>();
      RegisterEvictable(device, slot);
    }
    return slot;
  }

  std::mutex mutex_;
  std::map<const Device*, std::shared_ptr<Slot>> slots_;
};

}  // namespace clserve
