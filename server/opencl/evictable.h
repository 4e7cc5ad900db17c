#pragma once

#include <atomic>
#include <chrono>
#include <memory>

namespace clserve {

class Device;
class CommandQueue;

// Something that holds device memory between calls and can give it up. A device short of room
// evicts the least recently used first.
class Evictable {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Evictable() = default;

  // Frees what it holds on the queue's device, unless that is in use. Runs on any thread, inside
  // an allocation: it must not allocate device memory or wait for a lock held over one.
  virtual void Evict(CommandQueue& queue) = 0;

  Clock::time_point last_use() const { return last_use_; }

 protected:
  void Touch() { last_use_ = Clock::now(); }

 private:
  std::atomic<Clock::time_point> last_use_ = Clock::now();
};

// Lets `device` evict `holder` for as long as it lives. May be called again for the same pair.
void RegisterEvictable(Device& device, const std::shared_ptr<Evictable>& holder);

}  // namespace clserve
