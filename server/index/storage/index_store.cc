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

// A name's log and file, read in that order.
struct NameState {
  IndexLog::Head head;
  StoredIndex index;
};

// Reads and changes one name. Its errors do not name the index, unless they are about what the name
// holds.
class NameStore {
 public:
  NameStore(const ObjectStore& objects, const std::string& name)
      : objects_(objects), name_(name), log_(objects, name) {}

  // A reader finishes what a writer that died has left, but need not succeed: until that is done,
  // nobody has been told of the change.
  absl::StatusOr<NameState> ReadState() const {
    ASSIGN_OR_RETURN(IndexLog::Head head, log_.ReadHead());
    if (head.unfinished && log_.Finish(head).ok()) head.unfinished = false;
    return WithIndex(std::move(head));
  }

  absl::StatusOr<NameState> ReadFinishedState() const {
    ASSIGN_OR_RETURN(IndexLog::Head head, log_.ReadHead());
    absl::Status finished = log_.Finish(head);
    if (absl::IsResourceExhausted(finished)) {
      UseAllSpareRoom(objects_);
      finished = log_.Finish(head);
    }
    RETURN_IF_ERROR(finished);
    head.unfinished = false;
    return WithIndex(std::move(head));
  }

  // Makes one attempt to log a file that the log does not know.
  absl::Status LogPresentFile() const {
    ASSIGN_OR_RETURN(const IndexLog::Attempt attempt, log_.Begin());
    const absl::Cleanup end = [&] { log_.End(attempt).IgnoreError(); };
    ASSIGN_OR_RETURN(const NameState state, ReadFinishedState());
    if (!state.index.unlogged) return absl::OkStatus();
    stored::LogEntry entry;
    entry.set_generation(state.index.info.generation);
    *entry.mutable_index() = ManifestOf(state.index.segment->layout);
    RETURN_IF_ERROR(log_.WriteDraft(attempt, entry));
    ASSIGN_OR_RETURN(const bool appended, log_.Append(attempt, state.head.number + 1));
    return appended ? log_.Trim() : absl::OkStatus();
  }

  // The entry of an earlier try, a refusal, or nothing if the change may follow `state`. The
  // outcome is looked up after `state` was read, so a try that `state` already shows is always
  // found.
  absl::StatusOr<std::optional<stored::LogEntry>> Judge(const Change& change,
                                                        const NameState& state) const {
    const bool creates = change.kind == Change::Kind::kCreate;
    if (!change.terms.request_id.empty()) {
      absl::StatusOr<std::optional<stored::LogEntry>> earlier =
          log_.FindOutcome(change.terms.request_id);
      RETURN_IF_ERROR(AboutIndex(name_, earlier.status()));
      if (*earlier && (*earlier)->has_index() != creates) {
        return Invalid("change.request_id was used to ", creates ? "delete" : "create", " index '",
                       name_, "'; each change needs an id of its own");
      }
      if (*earlier) return earlier;
    }
    const StoredIndex& old = state.index;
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

  absl::StatusOr<std::optional<stored::LogEntry>> Foresee(const Change& change) const {
    const absl::StatusOr<NameState> state = ReadFinishedState();
    RETURN_IF_ERROR(AboutIndex(name_, state.status()));
    ASSIGN_OR_RETURN(std::optional<stored::LogEntry> earlier, Judge(change, *state));
    // An outcome is recorded just before NAME.npy changes, so that may still have to be done.
    if (earlier) RETURN_IF_ERROR(AboutIndex(name_, ReadFinishedState().status()));
    return earlier;
  }

  // Makes one attempt at the change. Whether it got in is for Foresee to say.
  absl::Status Try(const Change& change, const Interrupt& interrupt) const {
    ASSIGN_OR_RETURN(const IndexLog::Attempt attempt, log_.Begin());
    absl::Cleanup end = [&] { log_.End(attempt).IgnoreError(); };
    ASSIGN_OR_RETURN(const NameState state, ReadFinishedState());
    const absl::StatusOr<std::optional<stored::LogEntry>> earlier = Judge(change, state);
    if (!earlier.ok() || *earlier) return absl::OkStatus();

    ASSIGN_OR_RETURN(const stored::LogEntry entry, Prepare(change, state, attempt));
    RETURN_IF_ERROR(log_.WriteDraft(attempt, entry));
    RETURN_IF_ERROR(interrupt());
    ASSIGN_OR_RETURN(const bool appended, log_.Append(attempt, state.head.number + 1));
    // Trimming ends this attempt among the others. What it leaves, the next change removes.
    if (appended && log_.Trim().ok()) std::move(end).Cancel();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<NameState> WithIndex(IndexLog::Head head) const {
    ASSIGN_OR_RETURN(StoredIndex index, ReadStoredIndex(objects_, name_, head));
    return NameState{std::move(head), std::move(index)};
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

  // Makes the attempt's ticket, and returns the entry that would follow `state`.
  absl::StatusOr<stored::LogEntry> Prepare(const Change& change, const NameState& state,
                                           const IndexLog::Attempt& attempt) const {
    stored::LogEntry entry;
    entry.add_request_ids(change.terms.request_id);
    stored::FileStep& step = *entry.mutable_file_step();
    step.set_old_stamp(state.index.stamp);
    step.set_old_generation(state.index.info.generation);
    const uint64_t last = std::max(state.head.entry.generation(), state.index.info.generation);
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

absl::StatusOr<StoredIndex> IndexStore::Describe(const std::string& name) const {
  const NameStore store(objects_, name);
  absl::StatusOr<NameState> state = store.ReadState();
  // On NFS an open file goes stale when another server removes it.
  if (absl::IsUnavailable(state.status())) state = store.ReadState();
  if (state.ok()) return std::move(state->index);
  return AboutIndex(name, state.status());
}

absl::StatusOr<StoredIndex> IndexStore::Read(const std::string& name) const {
  ASSIGN_OR_RETURN(StoredIndex index, Describe(name));
  if (!index.unlogged || !NameStore(objects_, name).LogPresentFile().ok()) return index;
  return Describe(name);
}

absl::StatusOr<std::vector<std::string>> IndexStore::Names(absl::string_view prefix) const {
  std::vector<std::string> names;
  // A writer that died just after its commit has left its partial file, and perhaps no NAME.npy.
  for (const std::string& file : objects_.List(kPartialFolder).value_or(names)) {
    std::string name = IndexOfPartialFile(file);
    if (!name.empty() && absl::StartsWith(name, prefix)) names.push_back(std::move(name));
  }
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

absl::StatusOr<std::optional<IndexInfo>> IndexStore::Foresee(const std::string& name,
                                                             const Change& change) const {
  ASSIGN_OR_RETURN(const std::optional<stored::LogEntry> earlier,
                   NameStore(objects_, name).Foresee(change));
  return earlier ? std::optional(InfoOf(name, *earlier)) : std::nullopt;
}

absl::StatusOr<IndexStore::Committed> IndexStore::Commit(const std::string& name, Change change,
                                                         const Interrupt& interrupt) const {
  // The outcome is also how this call learns whether its own attempt got in.
  if (change.terms.request_id.empty()) change.terms.request_id = UniqueKeyPart();
  const NameStore store(objects_, name);
  // After this long, the outcome of an attempt that did get in might be gone.
  const Clock::time_point give_up = Clock::now() + kOutcomeLifetime;
  bool made_room = false;
  while (Clock::now() < give_up) {
    ASSIGN_OR_RETURN(const std::optional<stored::LogEntry> entry, store.Foresee(change));
    if (entry) {
      Committed committed{InfoOf(name, *entry)};
      if (change.file != nullptr)
        DescribeLabels(change.file->segment()->layout.labels, committed.info);
      if (change.file != nullptr &&
          entry->index().segments(0).checksum() == change.file->segment()->layout.checksum) {
        committed.segment = change.file->segment();
        committed.stamp = StampOf(committed.segment->file).value_or(0);
      }
      return committed;
    }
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

void IndexStore::Sweep(std::chrono::seconds time_ahead) const {
  // A writer that died may also have left a ticket, which holds on to its file.
  for (const std::string& name : RemoveExpiredFiles(objects_, time_ahead)) {
    IndexLog(objects_, name).Trim().IgnoreError();
  }
}

}  // namespace clserve
