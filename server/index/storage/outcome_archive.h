// The outcomes of a name's requests are in its log's entries, and once those are trimmed, in the
// files of its archive until they expire. docs/internals/index-format.md describes both.
#pragma once

#include <deque>

#include "absl/container/flat_hash_map.h"
#include "common/mutex.h"
#include "server/base/clock.h"
#include "server/index/storage/index_log.h"

namespace clserve {

// What a request did.
struct StoredOutcome {
  stored::Outcome outcome;
  // The index as the request left it. After a deletion, only the name and the last generation are
  // set.
  IndexInfo info;
  // If the request created the index, the checksum of its NAME.npy.
  uint64_t file_checksum = 0;
};

// The entries in a file of the archive. DATA_LOSS, or FAILED_PRECONDITION for a later version.
absl::StatusOr<std::vector<stored::LogEntry>> ParseOutcomeFile(absl::string_view file);

// Writes entries that are about to be trimmed to the archive. Its methods block.
class OutcomeArchiver {
 public:
  OutcomeArchiver(const ObjectStore& objects, std::string name)
      : objects_(objects), name_(std::move(name)) {}

  // Entries must come in order.
  absl::Status Add(stored::LogEntry entry);
  // Makes all that were added durable.
  absl::Status Flush();

 private:
  const ObjectStore& objects_;
  const std::string name_;
  stored::OutcomeFile file_;
  size_t bytes_ = 0;
  std::string last_schema_;
};

// Finds the outcomes of one name's requests. It remembers a fingerprint of each, so that the disk
// is read only for new entries and for retries. Thread-safe; its methods block.
class OutcomeFinder {
 public:
  OutcomeFinder(const ObjectStore& objects, std::string name)
      : objects_(objects), name_(std::move(name)), log_(objects, name_) {}

  // What the request did, if it is known. This looks at every entry up to `head`, and perhaps at
  // later ones.
  absl::StatusOr<std::optional<StoredOutcome>> Find(const IndexLog::Head& head,
                                                    const std::string& request_id);

 private:
  absl::Status Follow(const IndexLog::Head& head) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remember(const stored::LogEntry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetExpired() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Visits the entries in those files of the archive that have any from `first` to `last`.
  absl::Status ReadArchive(uint64_t first, uint64_t last,
                           absl::FunctionRef<void(const stored::LogEntry&)> visit) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ObjectStore& objects_;
  const std::string name_;
  const IndexLog log_;

  Mutex mutex_;
  uint64_t log_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // The entries up to this one have been seen.
  uint64_t last_seen_ ABSL_GUARDED_BY(mutex_) = 0;
  // The number of the entry that has each request, by the hash of its id.
  absl::flat_hash_map<uint64_t, uint64_t> entry_by_fingerprint_ ABSL_GUARDED_BY(mutex_);
  // What `last_seen_` was, noted every few minutes. This tells which entries are old enough to
  // forget.
  std::deque<std::pair<Clock::time_point, uint64_t>> marks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
