#include "server/index/storage/index_log.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "server/base/log.h"
#include "server/index/storage/log_entry.h"
#include "server/index/storage/log_files.h"

namespace clserve {
namespace {

// What a deleted file is called inside its ticket.
constexpr char kDeletedFile[] = "/file";
// Looking for more entries one by one than this is slower than a listing.
constexpr uint64_t kMaxEntriesToProbe = 64;

// Takes a link or a move as done if another server came first, or if NFS sent the call twice.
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

absl::StatusOr<uint64_t> IndexLog::LastNumber(uint64_t known) const {
  // Entries are trimmed oldest first. So if the next entry is missing, and the caller can then
  // still read this one, this one was the last.
  for (uint64_t last = known; known != 0 && last < known + kMaxEntriesToProbe; ++last) {
    const absl::Status next = objects_.Open(EntryKey(last + 1)).status();
    if (absl::IsNotFound(next)) return last;
    if (!next.ok()) break;
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> files, objects_.List(folder_));
  uint64_t last = 0;
  for (const std::string& file : files) last = std::max(last, EntryNumber(file));
  return last;
}

absl::StatusOr<stored::LogEntry> IndexLog::ReadEntry(uint64_t number, stored::LogBody* body) const {
  ASSIGN_OR_RETURN(const DiskFile file, objects_.Open(EntryKey(number)));
  ASSIGN_OR_RETURN(const DiskFile::Facts facts, file.Examine());
  const auto read = [&](size_t offset, const Bytes& target) { return file.Read(offset, target); };
  ASSIGN_OR_RETURN(stored::LogEntry entry, ParseLogEntry(facts.size, read));
  if (entry.number() != number) return absl::DataLossError("its log has a misplaced entry");
  if (body == nullptr) return entry;
  const Bytes bytes = Bytes::Allocate(entry.body_bytes());
  RETURN_IF_ERROR(file.Read(0, bytes));
  ASSIGN_OR_RETURN(*body, ParseLogBody(entry, bytes.view()));
  return entry;
}

absl::StatusOr<SegmentFile> IndexLog::OpenFile(const stored::SegmentFile& listed) const {
  ASSIGN_OR_RETURN(DiskFile file, objects_.Open(Key(listed.name())));
  ASSIGN_OR_RETURN(const DiskFile::Facts facts, file.Examine());
  const auto read = [&](size_t offset, const Bytes& target) { return file.Read(offset, target); };
  ASSIGN_OR_RETURN(SegmentFileLayout layout, ParseSegmentFileLayout(facts.size, read));
  if (layout.checksum != listed.checksum()) {
    return absl::DataLossError("it is not the file that its log lists");
  }
  return SegmentFile{std::move(file), std::move(layout), facts};
}

absl::Status IndexLog::Sync() const { return objects_.SyncFolder(folder_); }

absl::StatusOr<bool> IndexLog::Exists(absl::string_view key) const {
  const absl::Status found = objects_.Open(key).status();
  if (found.ok() || absl::IsNotFound(found)) return found.ok();
  return found;
}

absl::StatusOr<IndexLog::Head> IndexLog::ReadHead(uint64_t known) const {
  Head head;
  while (true) {
    const uint64_t missing = head.number;
    ASSIGN_OR_RETURN(head.number, LastNumber(std::exchange(known, 0)));
    if (head.number == 0) return head;
    absl::StatusOr<stored::LogEntry> entry = ReadEntry(head.number);
    // An entry that is gone has been trimmed, so there is a later one.
    if (absl::IsNotFound(entry.status())) {
      if (head.number == missing) return absl::UnavailableError("its log is changing; try again");
      continue;
    }
    if (absl::IsDataLoss(entry.status())) {
      Log(LogLevel::kWarning, "index_log_damaged", {{"name", name_}});
      head.damaged = true;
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
  if (!head.unfinished) return absl::OkStatus();
  RETURN_IF_ERROR(CarryOutStep(head.entry));
  return RemoveTicket(head.entry.file_step().ticket());
}

absl::Status IndexLog::CarryOutStep(const stored::LogEntry& entry) const {
  const std::string ticket = Key(entry.file_step().ticket());
  const bool publishes = absl::EndsWith(ticket, kPublishSuffix);
  const std::string index_file = IndexFileKey(name_);
  const absl::StatusOr<DiskFile> present = objects_.Open(index_file);
  if (absl::IsNotFound(present.status())) {
    // Unlike a move, a link spares a file that appears at the last moment.
    return publishes ? DoneBySomeone(objects_.Link(ticket, index_file)) : absl::OkStatus();
  }
  const absl::StatusOr<uint64_t> stamp = present.ok() ? StampOf(*present) : present.status();
  if (!stamp.ok() && !absl::IsDataLoss(stamp.status())) return stamp.status();
  // If this is not the file that the entry was to replace, it is newer than the entry and must
  // stay. It is the entry's own file, or one that has been put there since, as by a restore.
  if (!stamp.ok() || *stamp != entry.file_step().old_stamp()) return absl::OkStatus();

  KeepRetiredFile(objects_, index_file, name_);
  return DoneBySomeone(publishes ? objects_.Move(ticket, index_file)
                                 : objects_.Move(index_file, ticket + kDeletedFile));
}

absl::Status IndexLog::RemoveTicket(const std::string& ticket) const {
  if (absl::EndsWith(ticket, kDeleteSuffix)) {
    RETURN_IF_ERROR(objects_.Remove(Key(ticket + kDeletedFile)));
  }
  return objects_.Remove(Key(ticket));
}

RightOfWay IndexLog::NewRightOfWay() const { return {objects_, Key(kClaimFile)}; }

absl::StatusOr<IndexLog::Attempt> IndexLog::Begin() const {
  Attempt attempt{.id = UniqueKeyPart()};
  ASSIGN_OR_RETURN(attempt.draft, objects_.Create(Key(attempt.id + kDraftSuffix)));
  return attempt;
}

absl::Status IndexLog::LinkNewFile(absl::string_view key, const std::string& name) const {
  const absl::Status linked = objects_.Link(key, Key(name));
  if (absl::IsNotFound(linked)) {
    return absl::UnavailableError("its new file was idle for an hour and is gone; try again");
  }
  // Only this attempt can have made a file of that name.
  return DoneBySomeone(linked);
}

absl::StatusOr<std::string> IndexLog::MakeTicketToPublish(Attempt& attempt,
                                                          absl::string_view key) const {
  attempt.has_ticket = true;
  std::string ticket = attempt.id + kPublishSuffix;
  RETURN_IF_ERROR(LinkNewFile(key, ticket));
  return ticket;
}

absl::StatusOr<std::string> IndexLog::AddFile(Attempt& attempt, absl::string_view key) const {
  attempt.files.push_back(absl::StrCat(attempt.id, ".", attempt.files.size(), kSegmentSuffix));
  RETURN_IF_ERROR(LinkNewFile(key, attempt.files.back()));
  return attempt.files.back();
}

absl::StatusOr<std::string> IndexLog::MakeTicketToDelete(Attempt& attempt) const {
  attempt.has_ticket = true;
  std::string ticket = attempt.id + kDeleteSuffix;
  const absl::Status made = objects_.CreateFolder(Key(ticket));
  if (!made.ok() && !absl::IsAlreadyExists(made)) return made;
  return ticket;
}

absl::Status IndexLog::WriteDraft(const Attempt& attempt, const Head& head, stored::LogEntry& entry,
                                  absl::string_view body) const {
  entry.set_log_id(head.entry.log_id() != 0 ? head.entry.log_id() : RandomNumber() | 1);
  entry.set_number(head.number + 1);
  entry.set_unix_seconds(std::time(nullptr));
  absl::Status written = attempt.draft.Write(0, body);
  if (written.ok()) written = attempt.draft.Write(body.size(), FormatLogEntry(entry, body));
  if (written.ok()) written = attempt.draft.Sync();
  if (!absl::IsUnavailable(written)) return written;
  // On NFS, a draft that another server has removed is stale. Append then reports the lost race.
  return objects_.Remove(Key(attempt.id + kDraftSuffix));
}

absl::StatusOr<bool> IndexLog::Append(const Attempt& attempt, const Head& head) const {
  const std::string draft = Key(attempt.id + kDraftSuffix);
  const absl::Status linked = objects_.Link(draft, EntryKey(head.number + 1));
  RETURN_IF_ERROR(DoneBySomeone(linked));
  // A draft that stays is trimmed later.
  if (linked.ok()) objects_.Remove(draft).IgnoreError();
  return linked.ok();
}

absl::Status IndexLog::End(const Attempt& attempt) const {
  if (!attempt.has_ticket && attempt.files.empty()) {
    return objects_.Remove(Key(attempt.id + kDraftSuffix));
  }
  ASSIGN_OR_RETURN(const Head head, EndAttempts({attempt.id}, 0));
  if (head.damaged) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::set<std::string> listed, ListedFiles(head, head.number));
  for (const std::string& file : attempt.files) {
    if (!listed.contains(file)) RETURN_IF_ERROR(objects_.Remove(Key(file)));
  }
  return absl::OkStatus();
}

absl::StatusOr<IndexLog::Head> IndexLog::EndAttempts(const std::set<std::string>& ids,
                                                     uint64_t known) const {
  for (const std::string& id : ids) RETURN_IF_ERROR(objects_.Remove(Key(id + kDraftSuffix)));
  // Without its draft, none of them can get into the log any more. One that did get in has either
  // been finished or is the head, which is finished here.
  ASSIGN_OR_RETURN(Head head, ReadHead(known));
  RETURN_IF_ERROR(Finish(head));
  for (const std::string& id : ids) {
    RETURN_IF_ERROR(RemoveTicket(id + kPublishSuffix));
    RETURN_IF_ERROR(RemoveTicket(id + kDeleteSuffix));
  }
  return head;
}

}  // namespace clserve
