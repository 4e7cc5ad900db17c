#include "server/index/storage/index_store.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "server/base/clock.h"
#include "server/index/index_name.h"
#include "server/index/storage/housekeeping.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

namespace fs = std::filesystem;

// Servers of format 1 keep the last generation that they gave to any name here.
constexpr char kFormat1CounterKey[] = ".generation";

constexpr std::chrono::minutes kIdleFinderLifetime(10);

// Reads one name, and changes it as a whole. Its errors do not name the index, unless they are
// about what the name holds.
class NameStore {
 public:
  NameStore(const IndexStore& store, const ObjectStore& objects, const std::string& name)
      : store_(store), objects_(objects), name_(name), log_(objects, name) {}

  // Reads the name, after finishing an entry that a dead writer may have left unfinished. A reader
  // can go on if that fails, since nobody has been told of that change yet. A writer `must_finish`
  // it.
  absl::StatusOr<StoredIndex> ReadState(bool must_finish, uint64_t known = 0) const {
    ASSIGN_OR_RETURN(IndexLog::Head head, log_.ReadHead(known));
    while (true) {
      absl::Status finished = log_.Finish(head);
      if (must_finish && absl::IsResourceExhausted(finished)) {
        UseAllSpareRoom(objects_);
        finished = log_.Finish(head);
      }
      if (must_finish) RETURN_IF_ERROR(finished);
      head.unfinished = !finished.ok();
      ASSIGN_OR_RETURN(StoredIndex index, ReadStoredIndex(objects_, name_, std::move(head)));
      if (index.exists() || !index.head.entry.has_index()) return index;
      // The file is missing. It may have been retired since the head was read.
      ASSIGN_OR_RETURN(head, log_.ReadHead(index.head.number));
      if (head.number != index.head.number) continue;
      if (!index.head.unfinished) return index;
      // Or it is yet to take the place of a changed index.
      absl::StatusOr<stored::LogEntry> before = log_.ReadEntry(head.number - 1);
      if (!before.ok() || !IsChanged(*before)) return index;
      return ReadStoredIndex(objects_, name_, {head.number - 1, *std::move(before)});
    }
  }

  // Makes one attempt to log a file that the log does not know.
  absl::Status LogPresentFile() const {
    ASSIGN_OR_RETURN(const IndexLog::Attempt attempt, log_.Begin());
    const absl::Cleanup end = [&] { log_.End(attempt).IgnoreError(); };
    ASSIGN_OR_RETURN(const StoredIndex index, ReadState(/*must_finish=*/true));
    if (!index.unlogged) return absl::OkStatus();
    stored::LogEntry entry;
    entry.set_generation(index.info.generation);
    *entry.mutable_index() = ManifestOf(index.segment->layout);
    RETURN_IF_ERROR(log_.WriteDraft(attempt, index.head, entry));
    ASSIGN_OR_RETURN(const bool appended, log_.Append(attempt, index.head));
    return appended ? log_.Trim() : absl::OkStatus();
  }

  // Returns the outcome of an earlier try, or a refusal, or nothing if the change may be made to
  // `old`.
  absl::StatusOr<std::optional<StoredOutcome>> Judge(const Change& change,
                                                     const StoredIndex& old) const {
    const bool creates = change.kind == Change::Kind::kCreate;
    if (!change.terms.request_id.empty()) {
      // NAME.npy may already show a try whose entry follows the head that was read before it.
      const absl::StatusOr<IndexLog::Head> head = log_.ReadHead(old.head.number);
      RETURN_IF_ERROR(AboutIndex(name_, head.status()));
      ASSIGN_OR_RETURN(std::optional<StoredOutcome> earlier,
                       store_.FindOutcome(name_, *head, change.terms.request_id));
      if (earlier && earlier->outcome.kind() != KindOf(change)) {
        constexpr const char* kVerbs[] = {"create", "delete", "upsert into", "delete rows of"};
        return Invalid("change.request_id was used to ", kVerbs[earlier->outcome.kind() & 3],
                       " index '", name_, "'; each change needs an id of its own");
      }
      if (earlier) return earlier;
    }
    if (old.foreign && creates) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the data directory has a ", IndexFileKey(name_),
          " that is not known to be an index's file; move it away, or choose another name"));
    }
    // A damaged index that has no log has no known generation, but it does exist.
    const uint64_t generation = old.exists() ? std::max<uint64_t>(old.info.generation, 1) : 0;
    RETURN_IF_ERROR(AboutIndex(name_, change.terms.CheckGeneration(generation)));
    if (!old.exists() && !creates) return old.usable;
    if (old.exists()) RETURN_IF_ERROR(change.terms.check_old(old.info));
    return std::nullopt;
  }

  absl::StatusOr<std::optional<StoredOutcome>> DryRun(const Change& change) const {
    const absl::StatusOr<StoredIndex> old = ReadState(/*must_finish=*/true);
    RETURN_IF_ERROR(AboutIndex(name_, old.status()));
    ASSIGN_OR_RETURN(std::optional<StoredOutcome> earlier, Judge(change, *old));
    if (!earlier) return std::nullopt;
    // The earlier try may have stopped just after making its entry.
    RETURN_IF_ERROR(AboutIndex(name_, ReadState(/*must_finish=*/true).status()));
    RETURN_IF_ERROR(AboutIndex(name_, log_.Sync()));
    return earlier;
  }

  // Makes one attempt at the change. OK does not mean that it got into the log: the next DryRun
  // tells, by finding its outcome.
  absl::Status Try(const Change& change, const Interrupt& interrupt) const {
    ASSIGN_OR_RETURN(IndexLog::Attempt attempt, log_.Begin());
    absl::Cleanup end = [&] { log_.End(attempt).IgnoreError(); };
    ASSIGN_OR_RETURN(const StoredIndex old, ReadState(/*must_finish=*/true));
    const absl::StatusOr<std::optional<StoredOutcome>> earlier = Judge(change, old);
    if (!earlier.ok() || *earlier) return absl::OkStatus();

    ASSIGN_OR_RETURN(stored::LogEntry entry, Prepare(change, old, attempt));
    RETURN_IF_ERROR(log_.WriteDraft(attempt, old.head, entry));
    RETURN_IF_ERROR(interrupt());
    ASSIGN_OR_RETURN(const bool appended, log_.Append(attempt, old.head));
    // A trim that succeeds has cleaned up after this attempt too. The next change removes whatever
    // it has left.
    if (appended && log_.Trim().ok()) std::move(end).Cancel();
    return absl::OkStatus();
  }

 private:
  static stored::Outcome::Kind KindOf(const Change& change) {
    return change.kind == Change::Kind::kCreate ? stored::Outcome::CREATE_INDEX
                                                : stored::Outcome::DELETE_INDEX;
  }

  // Following the clock keeps generations growing even after the directory has been emptied.
  absl::StatusOr<uint64_t> GenerationAfter(uint64_t last) const {
    uint64_t format1_last = 0;
    const absl::StatusOr<DiskFile> counter = objects_.Open(kFormat1CounterKey);
    const absl::Status read =
        counter.ok() ? counter->Read(0, Bytes(nullptr, &format1_last, sizeof(format1_last)))
                     : counter.status();
    if (!read.ok() && !absl::IsNotFound(read) && !absl::IsDataLoss(read)) return read;
    const uint64_t now =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    return std::max({last + 1, format1_last + 1, now});
  }

  // Makes the attempt's ticket, and returns the entry that would follow `old`.
  absl::StatusOr<stored::LogEntry> Prepare(const Change& change, const StoredIndex& old,
                                           IndexLog::Attempt& attempt) const {
    stored::LogEntry entry;
    stored::Outcome& outcome = *entry.add_outcomes();
    outcome.set_request_id(change.terms.request_id);
    outcome.set_kind(KindOf(change));
    stored::FileStep& step = *entry.mutable_file_step();
    step.set_old_stamp(old.stamp);
    step.set_old_generation(old.info.generation);
    const uint64_t last = std::max(old.head.entry.generation(), old.info.generation);
    if (change.kind == Change::Kind::kDelete) {
      entry.set_generation(last);
      ASSIGN_OR_RETURN(*step.mutable_ticket(), log_.MakeTicketToDelete(attempt));
      return entry;
    }
    ASSIGN_OR_RETURN(const uint64_t generation, GenerationAfter(last));
    RETURN_IF_ERROR(change.file->Seal(generation));
    entry.set_generation(generation);
    *entry.mutable_index() = ManifestOf(change.file->segment()->layout);
    ASSIGN_OR_RETURN(*step.mutable_ticket(), log_.MakeTicketToPublish(attempt, change.file->key()));
    return entry;
  }

  const IndexStore& store_;
  const ObjectStore& objects_;
  const std::string& name_;
  const IndexLog log_;
};

}  // namespace

absl::Status ChangeTerms::CheckGeneration(uint64_t generation) const {
  if (!if_generation || *if_generation == generation) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(
      "change.if_generation is ", *if_generation, ", but the index ",
      generation == 0 ? "does not exist" : absl::StrCat("is at generation ", generation)));
}

absl::StatusOr<IndexStore> IndexStore::Open(const fs::path& directory,
                                            ObjectStore::Interceptor interceptor) {
  ASSIGN_OR_RETURN(ObjectStore objects,
                   ObjectStore::InDirectory(directory, std::move(interceptor)));
  IndexStore store(std::move(objects));
  store.CloseFormat1Directory();
  return store;
}

void IndexStore::CloseFormat1Directory() const {
  if (!objects_.Open(kFormat1CounterKey).ok() ||
      !absl::IsNotFound(objects_.Open(kLogFolder).status())) {
    return;
  }
  std::error_code ignored;
  const fs::path& directory = objects_.directory();
  // A sticky directory, such as /tmp, is not ours.
  if ((fs::status(directory, ignored).permissions() & fs::perms::sticky_bit) == fs::perms::none) {
    fs::permissions(directory, fs::perms::others_all, fs::perm_options::remove, ignored);
  }
  // The directory may have stayed open, and looking at an index closes its file.
  for (const std::string& name : Names("").value_or(std::vector<std::string>())) {
    Describe(name).IgnoreError();
  }
  objects_.CreateFolder(kLogFolder).IgnoreError();
}

absl::StatusOr<StoredIndex> IndexStore::Describe(const std::string& name, uint64_t known) const {
  const NameStore store(*this, objects_, name);
  absl::StatusOr<StoredIndex> index = store.ReadState(/*must_finish=*/false, known);
  // On NFS an open file goes stale when another server removes it.
  if (absl::IsUnavailable(index.status())) index = store.ReadState(/*must_finish=*/false);
  RETURN_IF_ERROR(AboutIndex(name, index.status()));
  return index;
}

absl::StatusOr<StoredIndex> IndexStore::Read(const std::string& name, uint64_t known) const {
  ASSIGN_OR_RETURN(StoredIndex index, Describe(name, known));
  if (!index.unlogged || !NameStore(*this, objects_, name).LogPresentFile().ok()) return index;
  return Describe(name);
}

absl::StatusOr<StoredIndex> IndexStore::ReadToChange(const std::string& name,
                                                     uint64_t known) const {
  absl::StatusOr<StoredIndex> index =
      NameStore(*this, objects_, name).ReadState(/*must_finish=*/true, known);
  RETURN_IF_ERROR(AboutIndex(name, index.status()));
  return index;
}

absl::StatusOr<std::optional<StoredOutcome>> IndexStore::FindOutcome(
    const std::string& name, const IndexLog::Head& head, const std::string& request_id) const {
  if (head.number == 0) return std::nullopt;
  MutexLock lock(finders_->mutex);
  auto& [kept, last_use] = finders_->by_name[name];
  if (kept == nullptr) kept = std::make_shared<OutcomeFinder>(objects_, name);
  last_use = Clock::now();
  const std::shared_ptr<OutcomeFinder> finder = kept;
  lock.Unlock();
  absl::StatusOr<std::optional<StoredOutcome>> outcome = finder->Find(head, request_id);
  RETURN_IF_ERROR(AboutIndex(name, outcome.status()));
  return outcome;
}

absl::StatusOr<std::vector<std::string>> IndexStore::Names(absl::string_view prefix) const {
  // A changed index has a log and no NAME.npy, and a restored one may have only that file.
  ASSIGN_OR_RETURN(std::vector<std::string> names, objects_.List(kLogFolder));
  std::erase_if(names, [&](const std::string& name) {
    return !absl::StartsWith(name, prefix) || !ValidateIndexName(name).ok();
  });
  ASSIGN_OR_RETURN(const std::vector<std::string> files, objects_.List(""));
  for (absl::string_view file : files) {
    if (absl::ConsumeSuffix(&file, kIndexExtension) && absl::StartsWith(file, prefix) &&
        ValidateIndexName(file).ok()) {
      names.emplace_back(file);
    }
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

absl::StatusOr<std::unique_ptr<SegmentWriter>> IndexStore::NewFile(IndexInfo info) const {
  return SegmentWriter::Create(objects_, std::move(info));
}

absl::StatusOr<std::optional<IndexInfo>> IndexStore::DryRun(const std::string& name,
                                                            const Change& change) const {
  ASSIGN_OR_RETURN(const std::optional<StoredOutcome> earlier,
                   NameStore(*this, objects_, name).DryRun(change));
  return earlier ? std::optional(earlier->info) : std::nullopt;
}

absl::StatusOr<IndexStore::Committed> IndexStore::Commit(const std::string& name, Change change,
                                                         const Interrupt& interrupt) const {
  // The change needs a request id, because looking for its outcome is also how this call learns
  // whether its own attempt got into the log.
  if (change.terms.request_id.empty()) change.terms.request_id = UniqueKeyPart();
  const NameStore store(*this, objects_, name);
  // After this long, the outcome of an attempt that did get in might be gone.
  const Clock::time_point give_up = Clock::now() + kOutcomeLifetime;
  bool made_room = false;
  RightOfWay right_of_way = LogOf(name).NewRightOfWay();
  while (Clock::now() < give_up) {
    ASSIGN_OR_RETURN(const std::optional<StoredOutcome> outcome, store.DryRun(change));
    if (outcome) {
      const bool used_file = change.file != nullptr &&
                             outcome->file_checksum == change.file->segment()->layout.checksum;
      return Committed{outcome->info, used_file ? change.file->segment() : nullptr};
    }
    right_of_way.AwaitTurn(interrupt);
    const absl::Status tried = store.Try(change, interrupt);
    if (absl::IsResourceExhausted(tried) && change.kind == Change::Kind::kDelete && !made_room) {
      UseAllSpareRoom(objects_);
      made_room = true;
    } else {
      RETURN_IF_ERROR(AboutIndex(name, tried));
    }
  }
  return AboutIndex(name,
                    absl::UnknownError("the change has taken an hour, and may have been made"));
}

void IndexStore::MakeRoom(const std::string& name) const {
  RemoveRetiredFiles(objects_);
  LogOf(name).Trim(std::chrono::seconds(0)).IgnoreError();
}

void IndexStore::Sweep(std::chrono::seconds time_ahead) const {
  {
    const MutexLock lock(finders_->mutex);
    absl::erase_if(finders_->by_name, [](const auto& finder) {
      return Clock::now() - finder.second.second > kIdleFinderLifetime;
    });
  }
  // A writer that died may also have left a ticket, which holds on to its file.
  for (const std::string& name : RemoveExpiredFiles(objects_, time_ahead)) {
    IndexLog(objects_, name).Trim().IgnoreError();
  }
}

}  // namespace clserve
