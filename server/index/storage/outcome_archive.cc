#include "server/index/storage/outcome_archive.h"

#include <xxhash.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "server/base/log.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

constexpr uint32_t kOutcomeFileVersion = 2;
constexpr size_t kOutcomeFileBytes = 4 * kMiB;
// Bounds what a stray file can make us read.
constexpr size_t kMaxOutcomeFileBytes = 16 * kMiB;
constexpr std::chrono::minutes kMarkEvery(5);

std::string FolderOf(const std::string& name) { return absl::StrCat(kOutcomeFolder, "/", name); }

uint64_t Fingerprint(const std::string& request_id) {
  return XXH3_64bits(request_id.data(), request_id.size());
}

absl::StatusOr<std::vector<stored::LogEntry>> ReadOutcomeFile(const ObjectStore& objects,
                                                              const std::string& key) {
  ASSIGN_OR_RETURN(const DiskFile file, objects.Open(key));
  ASSIGN_OR_RETURN(const DiskFile::Facts facts, file.Examine());
  const Bytes bytes = Bytes::Allocate(std::min(facts.size, kMaxOutcomeFileBytes));
  RETURN_IF_ERROR(file.Read(0, bytes));
  return ParseOutcomeFile(bytes.view());
}

std::optional<StoredOutcome> OutcomeIn(const stored::LogEntry& entry, const std::string& name,
                                       const std::string& request_id) {
  const auto found = std::ranges::find(entry.outcomes(), request_id, &stored::Outcome::request_id);
  if (found == entry.outcomes().end()) return std::nullopt;
  StoredOutcome result{*found, InfoOf(name, entry)};
  if (IsChanged(entry)) {
    result.info.generation = found->generation();
    result.info.points.shape[0] = found->rows();
    result.info.disk_bytes = 0;
  } else if (entry.has_index()) {
    result.file_checksum = entry.index().files(0).checksum();
  }
  return result;
}

}  // namespace

absl::StatusOr<std::vector<stored::LogEntry>> ParseOutcomeFile(absl::string_view file) {
  ASSIGN_OR_RETURN(const Record record, ReadRecord(file));
  stored::OutcomeFile parsed;
  bool sound = record.version == kOutcomeFileVersion && parsed.ParseFromString(record.bytes);
  std::vector<stored::LogEntry> entries;
  stored::Schema schema;
  for (stored::LogEntry& entry : *parsed.mutable_entries()) {
    if (entry.index().has_schema()) schema = entry.index().schema();
    if (entry.has_index()) *entry.mutable_index()->mutable_schema() = schema;
    sound = sound && IsWellFormed(entry);
    entries.push_back(std::move(entry));
  }
  if (!sound) return absl::DataLossError("a file of its outcomes is malformed");
  return entries;
}

absl::Status OutcomeArchiver::Add(stored::LogEntry entry) {
  if (entry.outcomes().empty()) return absl::OkStatus();
  if (bytes_ > kOutcomeFileBytes ||
      (!file_.entries().empty() && file_.entries(0).log_id() != entry.log_id())) {
    RETURN_IF_ERROR(Flush());
  }
  // This counts the schemas that the reader fills in again.
  bytes_ += entry.ByteSizeLong();
  entry.clear_file_step();
  if (IsChanged(entry)) entry.mutable_index()->clear_files();
  if (entry.has_index()) {
    std::string schema = entry.index().schema().SerializeAsString();
    if (schema == last_schema_) entry.mutable_index()->clear_schema();
    last_schema_ = std::move(schema);
  }
  *file_.add_entries() = std::move(entry);
  return absl::OkStatus();
}

absl::Status OutcomeArchiver::Flush() {
  if (file_.entries().empty()) return absl::OkStatus();
  const std::string partial = NewPartialKey("");
  ASSIGN_OR_RETURN(const DiskFile file, objects_.Create(partial));
  const absl::Cleanup remove = [&] { objects_.Remove(partial).IgnoreError(); };
  RETURN_IF_ERROR(file.Write(0, WithFooter(file_.SerializeAsString(), kOutcomeFileVersion)));
  RETURN_IF_ERROR(file.Sync());
  const stored::LogEntry& first = file_.entries(0);
  const absl::Status linked = objects_.Link(
      partial, absl::StrCat(FolderOf(name_), "/", first.log_id(), "-", first.number(), "-",
                            file_.entries().rbegin()->number(), "-", UniqueKeyPart()));
  // Only this call can have made a file of that name.
  if (!absl::IsAlreadyExists(linked)) RETURN_IF_ERROR(linked);
  file_.Clear();
  bytes_ = 0;
  last_schema_.clear();
  return absl::OkStatus();
}

absl::Status OutcomeFinder::ReadArchive(
    uint64_t first, uint64_t last, absl::FunctionRef<void(const stored::LogEntry&)> visit) const {
  const std::string folder = FolderOf(name_);
  ASSIGN_OR_RETURN(const std::vector<std::string> files, objects_.List(folder));
  for (const std::string& file : files) {
    // A file is named by its log, its first and last entries, and a unique part.
    const std::vector<absl::string_view> parts = absl::StrSplit(file, '-');
    std::array<uint64_t, 3> numbers = {};
    bool wanted = parts.size() == numbers.size() + 1;
    for (size_t i = 0; i < numbers.size(); ++i) {
      wanted = wanted && absl::SimpleAtoi(parts[i], &numbers[i]);
    }
    if (!wanted || numbers[0] != log_id_ || numbers[1] > last || numbers[2] < first) continue;
    const auto entries = ReadOutcomeFile(objects_, absl::StrCat(folder, "/", file));
    if (absl::IsDataLoss(entries.status())) {
      Log(LogLevel::kWarning, "index_log_damaged", {{"name", name_}, {"file", file}});
    } else if (!absl::IsNotFound(entries.status())) {
      RETURN_IF_ERROR(entries.status());
      for (const stored::LogEntry& entry : *entries) visit(entry);
    }
  }
  return absl::OkStatus();
}

void OutcomeFinder::Remember(const stored::LogEntry& entry) {
  for (const stored::Outcome& outcome : entry.outcomes()) {
    entry_by_fingerprint_[Fingerprint(outcome.request_id())] = entry.number();
  }
}

void OutcomeFinder::ForgetExpired() {
  const Clock::time_point now = Clock::now();
  if (!marks_.empty() && now - marks_.back().first < kMarkEvery) return;
  marks_.emplace_back(now, last_seen_);
  uint64_t expired = 0;
  for (; now - marks_.front().first > kOutcomeLifetime + 2 * kMarkEvery; marks_.pop_front()) {
    expired = marks_.front().second;
  }
  absl::erase_if(entry_by_fingerprint_, [&](const auto& entry) { return entry.second <= expired; });
}

absl::Status OutcomeFinder::Follow(const IndexLog::Head& head) {
  if (log_id_ != head.entry.log_id()) {
    log_id_ = head.entry.log_id();
    last_seen_ = 0;
    entry_by_fingerprint_.clear();
    marks_.clear();
  }
  if (head.number <= last_seen_) return absl::OkStatus();
  Remember(head.entry);
  for (uint64_t number = head.number - 1; number > last_seen_; --number) {
    const absl::StatusOr<stored::LogEntry> entry = log_.ReadEntry(number);
    if (absl::IsDataLoss(entry.status())) continue;
    // Entries are archived before they are trimmed, and trimmed in order.
    if (absl::IsNotFound(entry.status())) {
      const auto remember = [this](const stored::LogEntry& archived)
                                ABSL_NO_THREAD_SAFETY_ANALYSIS { Remember(archived); };
      RETURN_IF_ERROR(ReadArchive(last_seen_ + 1, number, remember));
      break;
    }
    RETURN_IF_ERROR(entry.status());
    Remember(*entry);
  }
  last_seen_ = head.number;
  ForgetExpired();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<StoredOutcome>> OutcomeFinder::Find(const IndexLog::Head& head,
                                                                 const std::string& request_id) {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(Follow(head));
  const auto known = entry_by_fingerprint_.find(Fingerprint(request_id));
  if (known == entry_by_fingerprint_.end()) return std::nullopt;
  const uint64_t number = known->second;
  const absl::StatusOr<stored::LogEntry> entry =
      number == head.number ? head.entry : log_.ReadEntry(number);
  if (entry.ok()) return OutcomeIn(*entry, name_, request_id);
  if (!absl::IsNotFound(entry.status())) return entry.status();
  std::optional<StoredOutcome> found;
  RETURN_IF_ERROR(ReadArchive(number, number, [&](const stored::LogEntry& archived) {
    if (archived.number() == number) found = OutcomeIn(archived, name_, request_id);
  }));
  return found;
}

}  // namespace clserve
