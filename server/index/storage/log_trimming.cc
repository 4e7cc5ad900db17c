// The part of IndexLog that removes what is no longer needed.
#include <algorithm>

#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "server/index/storage/index_log.h"
#include "server/index/storage/log_entry.h"
#include "server/index/storage/log_files.h"
#include "server/index/storage/outcome_archive.h"

namespace clserve {
namespace {

// Old generations may take this much of the disk, or twice what the index does if that is more.
constexpr size_t kRoomForOldGenerations = kGiB;

bool IsGoneOrDamaged(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status);
}

}  // namespace

absl::StatusOr<uint64_t> IndexLog::FirstToKeep(const Head& head,
                                               std::chrono::seconds keep_for) const {
  if (!IsChanged(head.entry)) return head.number;
  const size_t room = std::max(kRoomForOldGenerations, 2 * InfoOf("", head.entry).disk_bytes);
  std::set<std::string> files;
  for (const stored::SegmentFile& file : head.entry.index().files()) files.insert(file.name());
  uint64_t first = head.entry.index().checkpoint();
  for (size_t bytes = 0; keep_for.count() > 0;) {
    const absl::StatusOr<stored::LogEntry> checkpoint = ReadEntry(first);
    const absl::StatusOr<stored::LogEntry> before =
        checkpoint.ok() ? ReadEntry(first - 1) : checkpoint;
    if (IsGoneOrDamaged(before.status())) break;
    RETURN_IF_ERROR(before.status());
    if (checkpoint->unix_seconds() + keep_for.count() < std::time(nullptr) || !IsChanged(*before)) {
      break;
    }
    const stored::Manifest& old = before->index();
    bytes += old.checkpoint_bytes() + old.change_bytes();
    for (const stored::SegmentFile& file : old.files()) {
      if (files.insert(file.name()).second) bytes += file.bytes();
    }
    if (bytes > room) break;
    first = old.checkpoint();
  }
  return first;
}

absl::StatusOr<std::set<std::string>> IndexLog::ListedFiles(const Head& head,
                                                            uint64_t first) const {
  // Between checkpoints files are only added, so the entry before each lists all that it drops.
  std::set<std::string> files;
  absl::StatusOr<stored::LogEntry> entry = head.entry;
  while (entry.ok()) {
    for (const stored::SegmentFile& file : entry->index().files()) files.insert(file.name());
    if (entry->index().checkpoint() <= first) return files;
    entry = ReadEntry(entry->index().checkpoint() - 1);
  }
  if (IsGoneOrDamaged(entry.status())) return files;
  return entry.status();
}

absl::Status IndexLog::RemoveEntries(std::span<const uint64_t> numbers) const {
  OutcomeArchiver archiver(objects_, name_);
  for (const uint64_t number : numbers) {
    absl::StatusOr<stored::LogEntry> entry = ReadEntry(number);
    // Whoever has removed an entry has archived it.
    if (IsGoneOrDamaged(entry.status())) continue;
    RETURN_IF_ERROR(entry.status());
    RETURN_IF_ERROR(archiver.Add(*std::move(entry)));
  }
  RETURN_IF_ERROR(archiver.Flush());
  // The order lets a reader that finds one entry and not the next know that it has the last.
  for (const uint64_t number : numbers) RETURN_IF_ERROR(objects_.Remove(EntryKey(number)));
  return absl::OkStatus();
}

absl::Status IndexLog::Trim(std::chrono::seconds keep_for) const {
  // A writer that wants a number up to the head's read its own head before that entry was made, and
  // began its attempt earlier still. The listing that follows therefore has its draft, and once
  // that is removed the writer cannot take a number that is freed here.
  ASSIGN_OR_RETURN(const Head head, ReadHead());
  if (head.damaged) return absl::OkStatus();
  ASSIGN_OR_RETURN(const uint64_t first, FirstToKeep(head, keep_for));
  ASSIGN_OR_RETURN(std::set<std::string> needed, ListedFiles(head, first));
  ASSIGN_OR_RETURN(const std::vector<std::string> files, objects_.List(folder_));
  std::set<std::string> attempts;
  std::vector<uint64_t> old_entries;
  std::vector<std::string> unlisted;
  for (const std::string& file : files) {
    if (const uint64_t number = EntryNumber(file); number != 0 && number < first) {
      old_entries.push_back(number);
    }
    if (needed.contains(file) || file[0] == '.') continue;
    if (absl::EndsWith(file, kSegmentSuffix)) unlisted.push_back(file);
    for (const char* suffix : {kDraftSuffix, kPublishSuffix, kDeleteSuffix, kSegmentSuffix}) {
      if (absl::EndsWith(file, suffix)) attempts.insert(file.substr(0, file.find('.')));
    }
  }
  if (IsChanged(head.entry) && old_entries.empty() && unlisted.empty()) return absl::OkStatus();

  if (!attempts.empty()) {
    ASSIGN_OR_RETURN(const Head later, EndAttempts(attempts, head.number));
    if (later.damaged) return absl::OkStatus();
    ASSIGN_OR_RETURN(needed, ListedFiles(later, first));
  }
  // The files go first, since the archive may need their room.
  for (const std::string& file : unlisted) {
    if (needed.contains(file)) continue;
    if (!IsChanged(head.entry) && keep_for.count() > 0) KeepRetiredFile(objects_, Key(file), file);
    RETURN_IF_ERROR(objects_.Remove(Key(file)));
  }
  std::ranges::sort(old_entries);
  return RemoveEntries(old_entries);
}

}  // namespace clserve
