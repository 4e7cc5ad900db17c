#pragma once

#include <string>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "common/mutex.h"
#include "server/base/account.h"
#include "server/base/clock.h"
#include "server/base/id_issuer.h"
#include "server/handles/partial_upload.h"
#include "server/index/unnamed_index.h"

namespace clserve {

// What clients have left on the server, each under a lease that any use renews. A call holds what
// it has looked up, so it finishes even if the handle is released meanwhile. Thread-safe.
class HandleTable {
 public:
  using Content =
      std::variant<ValuePtr, std::shared_ptr<UnnamedIndex>, std::shared_ptr<PartialUpload>>;

  struct Entry {
    // The spec of the value, or of an index's points.
    TensorSpec spec() const;

    Content content;
    Duration lease;
  };

  struct Options {
    Duration default_lease = std::chrono::minutes(5);
    Duration max_lease = std::chrono::hours(24 * 7);
    // An unfinished upload expires after this long without data, whatever its lease.
    Duration upload_timeout = std::chrono::minutes(1);
  };

  // Each handle's own overhead counts against `host_budget`.
  HandleTable(const IdIssuer& ids, Budget& host_budget, const Options& options);

  size_t max_handles() const { return max_handles_; }
  // The lease that a request's `lease_seconds` asks for.
  absl::StatusOr<Duration> LeaseFor(double lease_seconds) const;

  // The handle counts against `account` for as long as it lives. An index counts its own bytes.
  absl::StatusOr<std::string> Add(Entry entry, const std::shared_ptr<Account>& account);
  absl::StatusOr<Entry> Find(absl::string_view handle);
  // These fail if the handle holds something else.
  absl::StatusOr<ValuePtr> FindValue(absl::string_view handle);
  absl::StatusOr<std::shared_ptr<UnnamedIndex>> FindIndex(absl::string_view handle);
  absl::StatusOr<std::shared_ptr<PartialUpload>> FindUpload(absl::string_view handle);
  // Notes that data has arrived for an upload. Nothing else renews an unfinished one.
  absl::Status RenewUpload(absl::string_view handle);
  // Puts the finished value in the place of its upload.
  absl::Status CompleteUpload(absl::string_view handle, ValuePtr value);
  absl::Status Release(absl::string_view handle);

  void ReleaseExpired();
  size_t size() const;

 private:
  // A handle's bytes in its account. They count until the last call that uses its content has
  // ended, which may be long after the handle was released.
  struct Charge {
    std::shared_ptr<Account> account;
    Budget::Lease bytes;
  };

  struct Slot {
    std::shared_ptr<Charge> charge;
    Entry entry;
    Clock::time_point expiry;
    Budget::Lease account_handle;
    Budget::Lease overhead;
  };

  // Finds a live slot, and renews it unless it holds an unfinished upload.
  absl::StatusOr<Slot*> Use(absl::string_view handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Renew(Slot& slot, Clock::time_point now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename T>
  absl::StatusOr<T> FindAs(absl::string_view handle);

  const IdIssuer& ids_;
  Budget& host_budget_;
  const Options options_;
  const size_t max_handles_;
  mutable Mutex mutex_;
  // Slots are taken out under the lock and destroyed after it: freeing a large value takes a while.
  absl::flat_hash_map<std::string, std::unique_ptr<Slot>> slots_ ABSL_GUARDED_BY(mutex_);
  // No slot expires before this, so most calls of ReleaseExpired need not look at any.
  Clock::time_point earliest_expiry_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::max();
};

}  // namespace clserve
