// The part of NamedIndex that writes: whole indexes, changes to rows, and checkpoints.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "server/base/log.h"
#include "server/index/index_name.h"
#include "server/index/named_index.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

using WorkKind = DiskWorkers::Kind;

// A load replays the log from its last checkpoint, so one is due after this much.
constexpr uint64_t kEntriesBetweenCheckpoints = 1024;
constexpr size_t kBytesBetweenCheckpoints = 16 * kMiB;
// If the server that made the last change has not compacted after this long, any other does.
constexpr std::chrono::seconds kTakeOverAfter(15);
constexpr std::chrono::seconds kTrimEvery(5);

stored::Outcome::Kind StoredKind(RowChange::Kind kind) {
  return kind == RowChange::Kind::kUpsert ? stored::Outcome::UPSERT : stored::Outcome::DELETE_ROWS;
}

bool HasLiveRows(const IndexState& state, const stored::SegmentFile& file) {
  return state.LiveRowsIn({file.first_number(), file.end_number()}) > 0;
}

// The first listed file whose live rows `state` holds in some other way, or null.
const stored::SegmentFile* FileToAdopt(const stored::LogEntry& entry, const IndexState& state) {
  if (!IsChanged(entry)) return nullptr;
  for (const stored::SegmentFile& file : entry.index().files()) {
    const auto is_it = [&](const HeldSegment& segment) { return IsListedAs(segment, file); };
    if (std::ranges::none_of(state.segments, is_it) && HasLiveRows(state, file)) return &file;
  }
  return nullptr;
}

absl::Status Overtaken() { return absl::AbortedError("the index has been replaced or unloaded"); }

}  // namespace

Task<absl::StatusOr<std::optional<IndexInfo>>> NamedIndex::Foresee(Change change,
                                                                   Interrupt interrupt) {
  const auto foresee = [self = Self(), change = std::move(change)](const Interrupt&) {
    absl::StatusOr<std::optional<IndexInfo>> earlier =
        self->context_.store.Foresee(self->name_, change);
    if (earlier.ok() && earlier->has_value()) self->Distrust();
    return earlier;
  };
  co_return co_await context_.workers.Get<std::optional<IndexInfo>>(WorkKind::kWrite, foresee,
                                                                    std::move(interrupt));
}

Task<absl::StatusOr<IndexInfo>> NamedIndex::CommitWhole(Change change,
                                                        std::optional<HeldSegment> prepared,
                                                        Interrupt interrupt) {
  const auto commit = [this, self = Self(), change = std::move(change),
                       prepared = std::move(prepared)](
                          const Interrupt& wanted) mutable -> absl::StatusOr<IndexInfo> {
    const absl::StatusOr<IndexStore::Committed> committed =
        context_.store.Commit(name_, change, wanted);
    if (committed.ok() && committed->segment != nullptr && prepared) {
      prepared->file = std::make_shared<BackingFile>(BackingFile{
          prepared->file->mapping, committed->segment->layout.checksum, committed->segment});
      const MutexLock lock(mutex_);
      prepared_.swap(prepared);
      last_use_ = Clock::now();
    }
    // A commit that reports an error may have been made all the same.
    Distrust();
    RETURN_IF_ERROR(committed.status());
    {
      const MutexLock following(log_mutex_);
      FollowOrUnload().IgnoreError();
      const MutexLock lock(mutex_);
      prepared = std::exchange(prepared_, std::nullopt);
    }
    Log(LogLevel::kInfo, change.kind == Change::Kind::kDelete ? "index_deleted" : "index_stored",
        {{"name", name_}, {"generation", absl::StrCat(committed->info.generation)}});
    return committed->info;
  };
  co_return co_await context_.workers.Get<IndexInfo>(WorkKind::kWrite, commit,
                                                     std::move(interrupt));
}

absl::StatusOr<std::optional<RowOutcome>> NamedIndex::EarlierOutcome(
    const RowChange& change, const IndexLog::Head& head) const {
  if (change.terms.request_id.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<StoredOutcome> earlier,
                   context_.store.FindOutcome(name_, head, change.terms.request_id));
  if (!earlier) return std::nullopt;
  if (earlier->outcome.kind() != StoredKind(change.kind)) return ReusedRequestId();
  // The first try may have died between making its entry and syncing it.
  RETURN_IF_ERROR(AboutIndex(name_, log_.Sync()));
  return RowOutcome{change.kind, std::move(earlier->info), earlier->outcome.removed_rows(),
                    earlier->outcome.first_number()};
}

Task<absl::StatusOr<std::optional<RowOutcome>>> NamedIndex::FindOutcome(RowChange change,
                                                                        Interrupt interrupt) {
  if (change.terms.request_id.empty()) co_return std::nullopt;
  const auto find = [this, self = Self(), change = std::move(change)](
                        const Interrupt&) -> absl::StatusOr<std::optional<RowOutcome>> {
    const absl::StatusOr<IndexLog::Head> head = log_.ReadHead(last_number_);
    RETURN_IF_ERROR(AboutIndex(name_, head.status()));
    ASSIGN_OR_RETURN(std::optional<RowOutcome> earlier, EarlierOutcome(change, *head));
    if (earlier) Distrust();
    return earlier;
  };
  co_return co_await context_.workers.Get<std::optional<RowOutcome>>(WorkKind::kWrite, find,
                                                                     std::move(interrupt));
}

bool NamedIndex::AnswerRetries(const Batch& batch, const IndexLog::Head& head) const {
  bool all = true;
  for (const std::shared_ptr<PendingChange>& pending : batch) {
    if (!pending->result) pending->TakeEarlier(EarlierOutcome(pending->change, head));
    all &= pending->result.has_value();
  }
  return all;
}

absl::Status NamedIndex::Commit(const Batch& batch) {
  // The outcome is also how this server learns whether its own attempt got in.
  for (const std::shared_ptr<PendingChange>& pending : batch) {
    std::string& request_id = pending->change.terms.request_id;
    if (request_id.empty()) request_id = UniqueKeyPart();
  }
  const MutexLock following(log_mutex_);
  if (loaded() == nullptr) {
    // An attempt would leave a log behind, even for a name that has no index.
    ASSIGN_OR_RETURN(const Look look, LookAtDisk());
    if (!look.stored.usable.ok()) AnswerRetries(batch, look.stored.head);
    RETURN_IF_ERROR(look.stored.usable);
  }
  for (bool made_room = false;;) {
    RETURN_IF_ERROR(context_.workers.CheckRunning());
    const absl::StatusOr<bool> done = TryCommit(batch);
    if (done.ok() && *done) return absl::OkStatus();
    if (done.ok()) continue;
    // An attempt that reports an error may have got in all the same.
    Distrust();
    if (!absl::IsResourceExhausted(done.status()) || std::exchange(made_room, true)) {
      return done.status();
    }
    context_.store.MakeRoom(name_);
  }
}

absl::StatusOr<bool> NamedIndex::TryCommit(const Batch& batch) {
  absl::StatusOr<IndexLog::Attempt> attempt = log_.Begin();
  RETURN_IF_ERROR(AboutIndex(name_, attempt.status()));
  absl::Cleanup end = [&] { log_.End(*attempt).IgnoreError(); };
  ASSIGN_OR_RETURN(Look look, LookAtDisk(/*to_change=*/true));
  const absl::StatusOr<LoadedSnapshotPtr> snapshot = Follow(look, Loading::kAllowed);
  const StoredIndex& stored = look.stored;
  if (AnswerRetries(batch, stored.head)) return true;
  RETURN_IF_ERROR(snapshot.status());
  if (stored.head.unfinished) return false;

  Proposal proposal = Propose(batch, (*snapshot)->state);
  RETURN_IF_ERROR((*snapshot)->CheckFiles());
  if (!proposal.changes.empty()) {
    const absl::StatusOr<bool> appended = stored.is_changed()
                                              ? AppendChanges(*attempt, stored.head, proposal)
                                              : RetireFile(*attempt, stored, (*snapshot)->state);
    RETURN_IF_ERROR(AboutIndex(name_, appended.status()));
    if (*appended) std::move(end).Cancel();
    if (!*appended || !stored.is_changed()) return false;
    own_generation_ = proposal.state.info.generation;
  }
  Accept(std::move(proposal));
  Trust(look);
  return true;
}

absl::StatusOr<bool> NamedIndex::AppendChanges(IndexLog::Attempt& attempt,
                                               const IndexLog::Head& head,
                                               const Proposal& proposal) {
  stored::LogEntry entry;
  stored::Manifest& index = *entry.mutable_index() = head.entry.index();
  DescribeState(proposal.state, entry);
  stored::LogBody body;
  for (size_t i = 0; i < proposal.changes.size(); ++i) {
    const RowChange& change = proposal.changes[i]->change;
    const Delta& delta = *proposal.deltas[i];
    if (delta.added && !delta.added->is_recent()) {
      ASSIGN_OR_RETURN(std::string file, log_.AddFile(attempt, change.file->key()));
      *index.add_files() =
          ListingOf(*delta.added, std::move(file), change.file->segment()->layout.info.disk_bytes);
    }
    *body.add_changes() = EncodeChange(delta);
    const RowOutcome& done = proposal.outcomes[i];
    stored::Outcome& outcome = *entry.add_outcomes();
    outcome.set_request_id(change.terms.request_id);
    outcome.set_kind(StoredKind(change.kind));
    outcome.set_generation(done.info.generation);
    outcome.set_rows(done.info.points.shape[0]);
    outcome.set_removed_rows(done.removed_rows);
    outcome.set_first_number(done.first_number);
  }
  const std::string bytes = body.SerializeAsString();
  index.set_change_bytes(index.change_bytes() + bytes.size());
  RETURN_IF_ERROR(log_.WriteDraft(attempt, head, entry, bytes));
  // This is the last moment at which a change that nobody wants any more can be left out.
  for (const std::shared_ptr<PendingChange>& pending : proposal.changes) {
    if (!pending->waiter->CheckWanted().ok()) return false;
  }
  ASSIGN_OR_RETURN(const bool appended, log_.Append(attempt, head));
  if (!appended) return false;
  last_number_ = entry.number();
  head_ = {entry.number(), std::move(entry)};
  return true;
}

absl::StatusOr<bool> NamedIndex::AppendCheckpoint(const IndexLog::Attempt& attempt,
                                                  const IndexLog::Head& head,
                                                  const IndexState& state, stored::LogEntry entry) {
  const std::string bytes = EncodeCheckpoint(state).SerializeAsString();
  DescribeState(state, entry);
  entry.mutable_index()->set_checkpoint(head.number + 1);
  entry.mutable_index()->set_checkpoint_bytes(bytes.size());
  RETURN_IF_ERROR(log_.WriteDraft(attempt, head, entry, bytes));
  ASSIGN_OR_RETURN(const bool appended, log_.Append(attempt, head));
  if (!appended) return false;
  last_number_ = entry.number();
  head_ = {entry.number(), std::move(entry)};
  stamp_ = 0;
  return true;
}

absl::StatusOr<bool> NamedIndex::RetireFile(IndexLog::Attempt& attempt, const StoredIndex& stored,
                                            const IndexState& state) {
  stored::LogEntry entry;
  for (const HeldSegment& segment : state.segments) {
    absl::StatusOr<std::string> name = log_.AddFile(attempt, IndexFileKey(name_));
    // Another server may have retired or replaced the file just now.
    if (absl::IsUnavailable(name.status())) return false;
    RETURN_IF_ERROR(name.status());
    stored::SegmentFile& listed = *entry.mutable_index()->add_files();
    listed = ListingOf(segment, *std::move(name), stored.info.disk_bytes);
    const absl::Status linked = log_.OpenFile(listed).status();
    if (absl::IsNotFound(linked) || absl::IsDataLoss(linked)) return false;
    RETURN_IF_ERROR(linked);
  }
  stored::FileStep& step = *entry.mutable_file_step();
  step.set_old_stamp(stored.stamp);
  step.set_old_generation(stored.info.generation);
  ASSIGN_OR_RETURN(*step.mutable_ticket(), log_.MakeTicketToDelete(attempt));
  return AppendCheckpoint(attempt, stored.head, state, std::move(entry));
}

absl::StatusOr<ServedIndex::Merged> NamedIndex::Merge(std::span<const HeldSegment> segments,
                                                      const IndexInfo& info) {
  absl::StatusOr<Merged> merged = MergeToFile(segments, info);
  if (!absl::IsResourceExhausted(merged.status())) return merged;
  context_.store.MakeRoom(name_);
  return MergeToFile(segments, info);
}

absl::Status NamedIndex::Install(const Merged& merged, uint64_t origin) {
  return WriteCheckpoint(&merged, origin);
}

absl::Status NamedIndex::WriteCheckpoint(const Merged* merged, uint64_t origin) {
  while (true) {
    RETURN_IF_ERROR(context_.workers.CheckRunning());
    RETURN_IF_ERROR(AdoptFiles());
    ASSIGN_OR_RETURN(const bool done, TryCheckpoint(merged, origin));
    if (done) return absl::OkStatus();
  }
}

absl::StatusOr<bool> NamedIndex::TryCheckpoint(const Merged* merged, uint64_t origin) {
  const MutexLock following(log_mutex_);
  ASSIGN_OR_RETURN(IndexLog::Attempt attempt, log_.Begin());
  absl::Cleanup end = [&] { log_.End(attempt).IgnoreError(); };
  stored::SegmentFile added;
  if (merged != nullptr) {
    // This syncs, so it comes before the look at the log, to give other writers less time to win.
    ASSIGN_OR_RETURN(std::string name, log_.AddFile(attempt, merged->file->key()));
    added = ListingOf(merged->segment, std::move(name),
                      merged->file->segment()->layout.info.disk_bytes);
  }
  ASSIGN_OR_RETURN(Look look, LookAtDisk(/*to_change=*/true));
  if (!look.stored.is_changed()) return Overtaken();
  ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot, Follow(look, Loading::kNotAllowed));
  if (snapshot == nullptr || snapshot->state.origin != origin || !look.stored.is_changed()) {
    return Overtaken();
  }
  const IndexLog::Head& head = look.stored.head;
  if (head.unfinished || FileToAdopt(head.entry, snapshot->state) != nullptr) return false;

  IndexState state = snapshot->state;
  if (merged != nullptr) RETURN_IF_ERROR(state.Replace(merged->segment, context_.host_budget));
  stored::LogEntry entry;
  for (const HeldSegment& segment : state.segments) {
    if (segment.is_recent()) continue;
    const auto is_it = [&](const stored::SegmentFile& file) { return IsListedAs(segment, file); };
    const auto& files = head.entry.index().files();
    const auto listed = std::ranges::find_if(files, is_it);
    if (listed == files.end() && !is_it(added)) return absl::InternalError("a file is not listed");
    *entry.mutable_index()->add_files() = listed == files.end() ? added : *listed;
  }
  ASSIGN_OR_RETURN(const bool appended, AppendCheckpoint(attempt, head, state, std::move(entry)));
  if (!appended) return false;
  std::move(end).Cancel();
  Publish(std::move(state));
  return true;
}

absl::Status NamedIndex::AdoptFiles() {
  while (true) {
    MutexLock following(log_mutex_);
    LoadedSnapshotPtr snapshot = loaded();
    const stored::SegmentFile* next =
        snapshot == nullptr ? nullptr : FileToAdopt(head_.entry, snapshot->state);
    if (next == nullptr) return absl::OkStatus();
    const stored::SegmentFile listed = *next;
    following.Unlock();
    const absl::StatusOr<HeldSegment> segment =
        ReplaySharing(nullptr, UntilStopping()).LoadFile(listed, snapshot->info);
    if (segment.ok()) RETURN_IF_ERROR(Prepare(*segment, snapshot->info));
    following.Lock();

    // The file may have been replaced in its turn.
    if (!segment.ok()) RETURN_IF_ERROR(FollowOrUnload().status());
    snapshot = loaded();
    next = snapshot == nullptr ? nullptr : FileToAdopt(head_.entry, snapshot->state);
    if (next == nullptr || next->name() != listed.name()) continue;
    RETURN_IF_ERROR(segment.status());
    IndexState state = snapshot->state;
    RETURN_IF_ERROR(state.Replace(*segment, context_.host_budget));
    Publish(std::move(state));
  }
}

absl::StatusOr<ServedIndex::NextTidying> NamedIndex::Tidy() {
  if (loaded() == nullptr) return NextTidying::kAfterChange;
  MutexLock following(log_mutex_);
  ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot, FollowOrUnload());
  if (snapshot == nullptr || stamp_ != 0) return NextTidying::kAfterChange;
  const IndexLog::Head head = head_;
  const bool wrote_last = own_generation_ == snapshot->info.generation;
  following.Unlock();
  RETURN_IF_ERROR(AdoptFiles());
  if (wrote_last) return CompactAndTrim(head, snapshot->state);
  if (TimeSinceChange() < kTakeOverAfter) return NextTidying::kSoon;
  // A server that only searches may have the directory read-only.
  const absl::StatusOr<NextTidying> next = CompactAndTrim(head, snapshot->state);
  return absl::IsFailedPrecondition(next.status()) ? NextTidying::kAfterChange : next;
}

absl::StatusOr<ServedIndex::NextTidying> NamedIndex::CompactAndTrim(const IndexLog::Head& head,
                                                                    const IndexState& state) {
  MutexLock lock(mutex_);
  const bool trims = Clock::now() - last_trim_ >= kTrimEvery;
  if (trims) last_trim_ = Clock::now();
  lock.Unlock();
  // The trim that follows the last entry by a generation's lifetime leaves nothing for later.
  const bool is_last_trim =
      trims && head.entry.unix_seconds() + kGenerationLifetime.count() < std::time(nullptr);
  if (trims) RETURN_IF_ERROR(log_.Trim());

  const stored::Manifest& index = head.entry.index();
  const uint64_t entries = head.number - index.checkpoint();
  const bool log_is_long =
      entries >= kEntriesBetweenCheckpoints || index.change_bytes() >= kBytesBetweenCheckpoints;
  ASSIGN_OR_RETURN(const NextTidying next, CompactIfDue(/*settle_newest=*/log_is_long));
  if (next == NextTidying::kNow) return next;
  const auto is_dead = [&](const stored::SegmentFile& file) { return !HasLiveRows(state, file); };
  if (log_is_long || (next == NextTidying::kAfterChange && entries > 0) ||
      std::ranges::any_of(index.files(), is_dead)) {
    RETURN_IF_ERROR(WriteCheckpoint(nullptr, state.origin));
    return NextTidying::kSoon;
  }
  return is_last_trim ? next : NextTidying::kSoon;
}

}  // namespace clserve
