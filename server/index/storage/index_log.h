#pragma once

#include <optional>

#include "index/storage/manifest.pb.h"
#include "server/index/storage/object_store.h"

namespace clserve {

// The numbered log that orders the changes to one name, among all servers and without a lock.
// docs/index-format.md explains the steps. All methods block.
//
// A writer may stall at any point for any time, so each step that matters uses up something that
// only its own attempt has, and that others can take away: an entry is made by linking a draft, and
// NAME.npy is changed by using a ticket.
class IndexLog {
 public:
  // The last entry. An empty log has number 0 and an empty entry, and so that the index outlives
  // damage to its log, a damaged entry counts as an empty one.
  struct Head {
    uint64_t number = 0;
    stored::LogEntry entry;
    // Whether NAME.npy may still be as it was before the entry.
    bool unfinished = false;
  };

  // One try at adding an entry. It must begin before the head that it builds on is read.
  struct Attempt {
    std::string id;
    DiskFile draft;
  };

  // `objects` must outlive this.
  IndexLog(const ObjectStore& objects, std::string name);

  // FAILED_PRECONDITION if the entry has a later format version.
  absl::StatusOr<Head> ReadHead() const;
  // Records the entry's outcomes and carries out its step. Any number of servers may do so at
  // once. It must succeed before the next entry is added.
  absl::Status Finish(const Head& head) const;
  // The finished entry that carried out a request, unless that was hours ago.
  absl::StatusOr<std::optional<stored::LogEntry>> FindOutcome(const std::string& request_id) const;

  absl::StatusOr<Attempt> Begin() const;
  // These return the ticket for a step that puts the file `key` in the place of NAME.npy, or for
  // one that deletes it.
  absl::StatusOr<std::string> MakeTicketToPublish(const Attempt& attempt,
                                                  absl::string_view key) const;
  absl::StatusOr<std::string> MakeTicketToDelete(const Attempt& attempt) const;
  absl::Status WriteDraft(const Attempt& attempt, const stored::LogEntry& entry) const;
  // Makes the draft entry `number`. False if another writer came first, though NFS may say so of a
  // draft that did get in: only the request's outcome can tell.
  absl::StatusOr<bool> Append(const Attempt& attempt, uint64_t number) const;
  // Removes what is left of an attempt, whether or not it got in.
  absl::Status End(const Attempt& attempt) const;

  // Ends all attempts, of which those still alive start again, and removes the old entries.
  absl::Status Trim() const;

 private:
  std::string Key(absl::string_view file) const;
  std::string EntryKey(uint64_t number) const;
  std::string OutcomeKey(const std::string& request_id) const;
  absl::StatusOr<uint64_t> LastNumber() const;
  absl::StatusOr<stored::LogEntry> ReadEntry(absl::string_view key) const;
  absl::StatusOr<bool> Exists(absl::string_view key) const;
  absl::Status CarryOutStep(const stored::LogEntry& entry) const;
  absl::Status RemoveTicket(const std::string& ticket) const;
  absl::Status EndAttempts(const std::vector<std::string>& ids) const;

  const ObjectStore& objects_;
  const std::string name_;
  const std::string folder_;
};

}  // namespace clserve
