#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>

namespace clserve {

class Device;
class CommandQueue;

// A device short of room evicts everything of a lower rank before anything of a higher one.
enum class EvictionRank {
  // A copy that work can do without, such as an index's full rows, which the host has too.
  kOptional,
  // Everything else, such as kept values and an index's screens.
  kOrdinary,
};

// Something that holds device memory between calls and can give it up. Within a rank, the least
// recently used goes first.
class Evictable {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Evictable() = default;

  // Frees what it holds on the queue's device, unless that is in use. Runs on any thread, inside
  // an allocation: it must not allocate device memory or wait for a lock held over one.
  virtual void Evict(CommandQueue& queue) = 0;

  // Read when the holder is registered.
  virtual EvictionRank rank() const { return EvictionRank::kOrdinary; }
  // What Evict would free now, under the same rules about locks. Only holders of rank kOptional are
  // asked, and they must override it.
  virtual size_t IdleBytes(const Device& /*device*/) const { return 0; }

  Clock::time_point last_use() const { return last_use_; }

 protected:
  void Touch() { last_use_ = Clock::now(); }

 private:
  std::atomic<Clock::time_point> last_use_ = Clock::now();
};

// Lets `device` evict `holder` for as long as it lives. May be called again for the same pair.
void RegisterEvictable(Device& device, const std::shared_ptr<Evictable>& holder);

}  // namespace clserve
