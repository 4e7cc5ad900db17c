#include "server/index/storage/index_log.h"

#include <xxhash.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "server/base/log.h"
#include "server/index/storage/housekeeping.h"
#include "server/index/storage/log_entry.h"
#include "server/index/storage/segment_file.h"

namespace clserve {
namespace {

constexpr char kEntrySuffix[] = ".entry";
// Each of these follows the id of an attempt.
constexpr char kDraftSuffix[] = ".draft";
constexpr char kPublishSuffix[] = ".publish";
constexpr char kDeleteSuffix[] = ".delete";
// What a deleted file is called inside its ticket.
constexpr char kDeletedFile[] = "/file";
// Bounds what a stray file can make us read.
constexpr size_t kMaxEntryBytes = 16 * kMiB;

// 0 if `file` is not an entry.
uint64_t EntryNumber(absl::string_view file) {
  uint64_t number = 0;
  return absl::ConsumeSuffix(&file, kEntrySuffix) && absl::SimpleAtoi(file, &number) ? number : 0;
}

// Whether a link or a move was made, now or by whoever came first.
absl::Status DoneBySomeone(const absl::Status& status) {
  return absl::IsAlreadyExists(status) || absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace

IndexLog::IndexLog(const ObjectStore& objects, std::string name)
    : objects_(objects), name_(std::move(name)), folder_(absl::StrCat(kLogFolder, "/", name_)) {}

std::string IndexLog::Key(absl::string_view file) const { return absl::StrCat(folder_, "/", file); }

std::string IndexLog::EntryKey(uint64_t number) const {
  return Key(absl::StrCat(number, kEntrySuffix));
}

std::string IndexLog::OutcomeKey(const std::string& request_id) const {
  // A request id may hold characters that a file's name cannot.
  const std::string text = absl::StrCat(name_, "/", request_id);
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return absl::StrFormat("%s/%016x%016x", kOutcomeFolder, hash.high64, hash.low64);
}

absl::StatusOr<uint64_t> IndexLog::LastNumber() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> files, objects_.List(folder_));
  uint64_t last = 0;
  for (const std::string& file : files) last = std::max(last, EntryNumber(file));
  return last;
}

absl::StatusOr<stored::LogEntry> IndexLog::ReadEntry(absl::string_view key) const {
  ASSIGN_OR_RETURN(const DiskFile file, objects_.Open(key));
  ASSIGN_OR_RETURN(const DiskFile::Facts facts, file.Examine());
  const Bytes bytes = Bytes::Allocate(std::min(facts.size, kMaxEntryBytes));
  RETURN_IF_ERROR(file.Read(facts.size - bytes.size(), bytes));
  return ParseLogEntry(bytes.view());
}

absl::StatusOr<bool> IndexLog::Exists(absl::string_view key) const {
  const absl::Status found = objects_.Open(key).status();
  if (found.ok() || absl::IsNotFound(found)) return found.ok();
  return found;
}

absl::StatusOr<IndexLog::Head> IndexLog::ReadHead() const {
  Head head;
  while (true) {
    const uint64_t missing = head.number;
    ASSIGN_OR_RETURN(head.number, LastNumber());
    if (head.number == 0) return head;
    absl::StatusOr<stored::LogEntry> entry = ReadEntry(EntryKey(head.number));
    // An entry that is gone has been trimmed, so there is a later one.
    if (absl::IsNotFound(entry.status())) {
      if (head.number == missing) return absl::UnavailableError("its log is changing; try again");
      continue;
    }
    if (absl::IsDataLoss(entry.status())) {
      Log(LogLevel::kWarning, "index_log_damaged", {{"name", name_}});
      return head;
    }
    ASSIGN_OR_RETURN(head.entry, std::move(entry));
    if (head.entry.has_file_step()) {
      ASSIGN_OR_RETURN(head.unfinished, Exists(Key(head.entry.file_step().ticket())));
    }
    return head;
  }
}

absl::Status IndexLog::Finish(const Head& head) const {
  // The outcomes come first, so that whoever sees the change in NAME.npy also finds them.
  for (const std::string& request_id : head.entry.request_ids()) {
    RETURN_IF_ERROR(DoneBySomeone(objects_.Link(EntryKey(head.number), OutcomeKey(request_id))));
  }
  if (!head.unfinished) return absl::OkStatus();
  RETURN_IF_ERROR(CarryOutStep(head.entry));
  return RemoveTicket(head.entry.file_step().ticket());
}

absl::Status IndexLog::CarryOutStep(const stored::LogEntry& entry) const {
  const std::string ticket = Key(entry.file_step().ticket());
  const std::string index_file = IndexFileKey(name_);
  const absl::StatusOr<DiskFile> present = objects_.Open(index_file);
  if (absl::IsNotFound(present.status())) {
    // Unlike a move, a link spares a file that appears at the last moment.
    return entry.has_index() ? DoneBySomeone(objects_.Link(ticket, index_file)) : absl::OkStatus();
  }
  const absl::StatusOr<uint64_t> stamp = present.ok() ? StampOf(*present) : present.status();
  if (!stamp.ok() && !absl::IsDataLoss(stamp.status())) return stamp.status();
  // Any other file than the one that the change was to replace is newer than the change: it is the
  // change's own file, or was put there since, as by a restore.
  if (!stamp.ok() || *stamp != entry.file_step().old_stamp()) return absl::OkStatus();

  KeepRetiredFile(objects_, name_);
  return DoneBySomeone(entry.has_index() ? objects_.Move(ticket, index_file)
                                         : objects_.Move(index_file, ticket + kDeletedFile));
}

absl::Status IndexLog::RemoveTicket(const std::string& ticket) const {
  if (absl::EndsWith(ticket, kDeleteSuffix)) {
    RETURN_IF_ERROR(objects_.Remove(Key(ticket + kDeletedFile)));
  }
  return objects_.Remove(Key(ticket));
}

absl::StatusOr<std::optional<stored::LogEntry>> IndexLog::FindOutcome(
    const std::string& request_id) const {
  absl::StatusOr<stored::LogEntry> entry = ReadEntry(OutcomeKey(request_id));
  if (absl::IsNotFound(entry.status())) return std::nullopt;
  RETURN_IF_ERROR(entry.status());
  return *std::move(entry);
}

absl::StatusOr<IndexLog::Attempt> IndexLog::Begin() const {
  Attempt attempt{.id = UniqueKeyPart()};
  ASSIGN_OR_RETURN(attempt.draft, objects_.Create(Key(attempt.id + kDraftSuffix)));
  return attempt;
}

absl::StatusOr<std::string> IndexLog::MakeTicketToPublish(const Attempt& attempt,
                                                          absl::string_view key) const {
  std::string ticket = attempt.id + kPublishSuffix;
  const absl::Status linked = objects_.Link(key, Key(ticket));
  if (absl::IsNotFound(linked)) {
    return absl::UnavailableError("its new file was idle for an hour and is gone; try again");
  }
  // Only this attempt can have made a ticket of that name.
  RETURN_IF_ERROR(DoneBySomeone(linked));
  return ticket;
}

absl::StatusOr<std::string> IndexLog::MakeTicketToDelete(const Attempt& attempt) const {
  std::string ticket = attempt.id + kDeleteSuffix;
  const absl::Status made = objects_.CreateFolder(Key(ticket));
  if (!made.ok() && !absl::IsAlreadyExists(made)) return made;
  return ticket;
}

absl::Status IndexLog::WriteDraft(const Attempt& attempt, const stored::LogEntry& entry) const {
  absl::Status written = attempt.draft.Write(0, FormatLogEntry(entry));
  if (written.ok()) written = attempt.draft.Sync();
  if (!absl::IsUnavailable(written)) return written;
  // On NFS, a draft that another server has removed is stale. Append then reports the lost race.
  return objects_.Remove(Key(attempt.id + kDraftSuffix));
}

absl::StatusOr<bool> IndexLog::Append(const Attempt& attempt, uint64_t number) const {
  const absl::Status linked = objects_.Link(Key(attempt.id + kDraftSuffix), EntryKey(number));
  RETURN_IF_ERROR(DoneBySomeone(linked));
  return linked.ok();
}

absl::Status IndexLog::End(const Attempt& attempt) const { return EndAttempts({attempt.id}); }

absl::Status IndexLog::EndAttempts(const std::vector<std::string>& ids) const {
  if (ids.empty()) return absl::OkStatus();
  for (const std::string& id : ids) RETURN_IF_ERROR(objects_.Remove(Key(id + kDraftSuffix)));
  // None of them can get in any more. One that did is finished, or is the head.
  ASSIGN_OR_RETURN(const Head head, ReadHead());
  if (head.unfinished) RETURN_IF_ERROR(Finish(head));
  for (const std::string& id : ids) {
    RETURN_IF_ERROR(RemoveTicket(id + kPublishSuffix));
    RETURN_IF_ERROR(RemoveTicket(id + kDeleteSuffix));
  }
  return absl::OkStatus();
}

absl::Status IndexLog::Trim() const {
  // A writer that wants a number up to `last` read its head before that entry was made, and began
  // its attempt earlier still. The listing that follows therefore has its draft, and once that is
  // removed the writer cannot take a number that is freed here.
  ASSIGN_OR_RETURN(const uint64_t last, LastNumber());
  ASSIGN_OR_RETURN(const std::vector<std::string> files, objects_.List(folder_));
  std::vector<std::string> attempts;
  for (absl::string_view file : files) {
    for (const char* suffix : {kDraftSuffix, kPublishSuffix, kDeleteSuffix}) {
      if (absl::ConsumeSuffix(&file, suffix)) attempts.emplace_back(file);
    }
  }
  RETURN_IF_ERROR(EndAttempts(attempts));
  for (const std::string& file : files) {
    const uint64_t number = EntryNumber(file);
    if (number != 0 && number < last) RETURN_IF_ERROR(objects_.Remove(Key(file)));
  }
  return absl::OkStatus();
}

}  // namespace clserve
