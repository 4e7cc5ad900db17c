#pragma once

#include <optional>
#include <set>

#include "index/storage/manifest.pb.h"
#include "server/index/storage/housekeeping.h"
#include "server/index/storage/right_of_way.h"
#include "server/index/storage/segment_file.h"

namespace clserve {

// The numbered log that orders the changes to one name, among all servers and without a lock, and
// the segment files that its entries list. docs/internals/index-format.md explains the steps. All
// methods block.
//
// A writer may stall at any point for any time, so each step that matters uses up something that
// only its own attempt has, and that others can take away: an entry is made by linking a draft, and
// NAME.npy is changed by using a ticket.
class IndexLog {
 public:
  // The log's last entry. An empty log has number 0 and an empty entry. A damaged entry is read as
  // an empty one too, so that a NAME.npy stays usable when its log is damaged.
  struct Head {
    uint64_t number = 0;
    stored::LogEntry entry;
    // Whether the entry's step may not have been carried out yet, so that NAME.npy is still as it
    // was before the entry. See Finish.
    bool unfinished = false;
    bool damaged = false;
  };

  // One try at adding an entry. It must begin before the head that it builds on is read.
  struct Attempt {
    std::string id;
    DiskFile draft;
    bool has_ticket = false;
    // The segment files that it has put in the log's folder.
    std::vector<std::string> files = {};
  };

  // `objects` must outlive this.
  IndexLog(const ObjectStore& objects, std::string name);

  // FAILED_PRECONDITION if the entry has a later format version. `known` is 0, or the number of a
  // recent entry, which spares a listing of the log.
  absl::StatusOr<Head> ReadHead(uint64_t known = 0) const;
  // NOT_FOUND if it has been trimmed. `body` may be null.
  absl::StatusOr<stored::LogEntry> ReadEntry(uint64_t number,
                                             stored::LogBody* body = nullptr) const;
  // NOT_FOUND if it has been trimmed, and DATA_LOSS if it is not the file that was listed.
  absl::StatusOr<SegmentFile> OpenFile(const stored::SegmentFile& listed) const;
  // Carries out the entry's step, which replaces or removes NAME.npy. Any number of servers may do
  // so at once. It must succeed before the next entry is added.
  absl::Status Finish(const Head& head) const;
  // Makes all entries durable, including one whose writer died before it could sync.
  absl::Status Sync() const;

  RightOfWay NewRightOfWay() const;
  absl::StatusOr<Attempt> Begin() const;
  // These return the ticket for a step that puts the file `key` in the place of NAME.npy, or for
  // one that deletes it.
  absl::StatusOr<std::string> MakeTicketToPublish(Attempt& attempt, absl::string_view key) const;
  absl::StatusOr<std::string> MakeTicketToDelete(Attempt& attempt) const;
  // Gives the segment file `key` a name in the log's folder, for the attempt's entry to list.
  absl::StatusOr<std::string> AddFile(Attempt& attempt, absl::string_view key) const;
  // Numbers and dates `entry` as the one after `head`, writes it to the attempt's draft after
  // `body`, and syncs that.
  absl::Status WriteDraft(const Attempt& attempt, const Head& head, stored::LogEntry& entry,
                          absl::string_view body = "") const;
  // Makes the draft the entry after `head`, which ends the attempt. False if another writer came
  // first, though NFS may say so of a draft that did get in: only the request's outcome can tell.
  absl::StatusOr<bool> Append(const Attempt& attempt, const Head& head) const;
  // Removes what is left of an attempt for which Append has not returned true.
  absl::Status End(const Attempt& attempt) const;

  // Removes the entries and files that no generation of the last `keep_for` needs, and moves their
  // outcomes to the archive. This may end the attempts that are under way, whose writers then start
  // again.
  absl::Status Trim(std::chrono::seconds keep_for = kGenerationLifetime) const;

 private:
  std::string Key(absl::string_view file) const;
  std::string EntryKey(uint64_t number) const;
  absl::StatusOr<uint64_t> LastNumber(uint64_t known) const;
  absl::StatusOr<bool> Exists(absl::string_view key) const;
  absl::Status LinkNewFile(absl::string_view key, const std::string& name) const;
  absl::Status CarryOutStep(const stored::LogEntry& entry) const;
  absl::Status RemoveTicket(const std::string& ticket) const;
  // Removes the drafts and the tickets of these attempts. Returns a head that is at or after each
  // of them that got into the log.
  absl::StatusOr<Head> EndAttempts(const std::set<std::string>& ids, uint64_t known) const;

  // The number of the oldest entry that must be kept. That is a checkpoint, or the head itself if
  // the index has had no changes to its rows.
  absl::StatusOr<uint64_t> FirstToKeep(const Head& head, std::chrono::seconds keep_for) const;
  // The files that the entries from `first` to the head list.
  absl::StatusOr<std::set<std::string>> ListedFiles(const Head& head, uint64_t first) const;
  // `numbers` must rise.
  absl::Status RemoveEntries(std::span<const uint64_t> numbers) const;

  const ObjectStore& objects_;
  const std::string name_;
  const std::string folder_;
};

}  // namespace clserve
