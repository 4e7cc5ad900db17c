#pragma once

#include <mutex>
#include <string>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "server/base/clock.h"
#include "server/base/id_issuer.h"
#include "server/handles/partial_upload.h"
#include "server/index/built_index.h"

namespace clserve {

// What clients have left on the server, each under a lease that any use renews. A call holds what
// it has looked up, so it finishes even if the handle is released meanwhile. Thread-safe.
class HandleTable {
 public:
  using Content = std::variant<ValuePtr, BuiltIndex, std::shared_ptr<PartialUpload>>;

  struct Entry {
    // Of the value, or of an index's points.
    const TensorSpec& spec() const;

    Content content;
    Duration lease;
  };

  HandleTable(const IdIssuer& ids, Duration default_lease)
      : ids_(ids), default_lease_(default_lease) {}

  // The lease that a request's `lease_seconds` asks for.
  absl::StatusOr<Duration> LeaseFor(double lease_seconds) const;

  absl::StatusOr<std::string> Add(Entry entry);
  absl::StatusOr<Entry> Find(absl::string_view handle);
  // These fail if the handle holds something else.
  absl::StatusOr<ValuePtr> FindValue(absl::string_view handle);
  absl::StatusOr<BuiltIndex> FindIndex(absl::string_view handle);
  absl::StatusOr<std::shared_ptr<PartialUpload>> FindUpload(absl::string_view handle);
  // Puts the finished value in the place of its upload.
  absl::Status CompleteUpload(absl::string_view handle, ValuePtr value);
  absl::Status Release(absl::string_view handle);

  void ReleaseExpired();
  size_t size() const;

 private:
  struct Slot {
    bool Expired(Clock::time_point now) const { return now - last_use > entry.lease; }

    Entry entry;
    Clock::time_point last_use;
  };

  // Renews the lease. `mutex_` must be held.
  absl::StatusOr<Slot*> Use(absl::string_view handle);
  template <typename T>
  absl::StatusOr<T> FindAs(absl::string_view handle);

  const IdIssuer& ids_;
  const Duration default_lease_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, Slot> slots_;
};

}  // namespace clserve
