#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/bytes.h"

namespace clserve {

// A number of bytes that leases draw on. Thread-safe. It must outlive its leases.
class Budget {
 public:
  // Gives its bytes back when destroyed.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept { *this = std::move(other); }
    Lease& operator=(Lease&& other) noexcept;
    ~Lease() { ShrinkTo(0); }

    size_t bytes() const { return bytes_; }
    void ShrinkTo(size_t bytes);

   private:
    friend class Budget;
    Budget* budget_ = nullptr;
    size_t bytes_ = 0;
  };

  // `name` appears in errors, after the words "does not fit".
  Budget(std::string name, size_t limit) : name_(std::move(name)), limit_(limit) {}

  size_t limit() const { return limit_; }
  size_t used() const { return used_; }

  std::optional<Lease> TryReserve(size_t bytes);
  // Reclaims what it can, then fails with RESOURCE_EXHAUSTED.
  absl::StatusOr<Lease> Reserve(size_t bytes);
  // Uninitialised host memory that counts against the budget while it lives.
  absl::StatusOr<Bytes> Allocate(size_t bytes);

  // `reclaim` drops one thing that holds bytes of this budget and can be made again, or returns
  // false if there is none. Set it before any use.
  void set_reclaimer(std::function<bool()> reclaim) { reclaim_ = std::move(reclaim); }

 private:
  const std::string name_;
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::function<bool()> reclaim_;
};

}  // namespace clserve
