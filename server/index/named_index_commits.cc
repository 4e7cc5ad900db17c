// The part of NamedIndex that writes: whole indexes, and changes to rows.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "server/base/log.h"
#include "server/index/index_name.h"
#include "server/index/named_index.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

using WorkKind = DiskWorkers::Kind;

stored::Outcome::Kind StoredKind(RowChange::Kind kind) {
  return kind == RowChange::Kind::kUpsert ? stored::Outcome::UPSERT : stored::Outcome::DELETE_ROWS;
}

}  // namespace

Task<absl::StatusOr<std::optional<IndexInfo>>> NamedIndex::DryRun(Change change,
                                                                  Interrupt interrupt) {
  const auto dry_run = [self = Self(), change = std::move(change)](const Interrupt&) {
    absl::StatusOr<std::optional<IndexInfo>> earlier =
        self->context_.store.DryRun(self->name_, change);
    if (earlier.ok() && earlier->has_value()) self->Distrust();
    return earlier;
  };
  co_return co_await context_.workers.Get<std::optional<IndexInfo>>(WorkKind::kWrite, dry_run,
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
  // Every change needs a request id, because looking for its outcome is also how this server learns
  // whether its own attempt got into the log.
  for (const std::shared_ptr<PendingChange>& pending : batch) {
    std::string& request_id = pending->change.terms.request_id;
    if (request_id.empty()) request_id = UniqueKeyPart();
  }
  if (loaded() == nullptr) {
    const MutexLock following(log_mutex_);
    // Make sure that the index exists first, since an attempt would make a log's folder for any
    // name.
    ASSIGN_OR_RETURN(const Look look, LookAtDisk());
    if (!look.stored.usable.ok()) AnswerRetries(batch, look.stored.head);
    RETURN_IF_ERROR(look.stored.usable);
  }
  RightOfWay right_of_way = log_.NewRightOfWay();
  for (bool made_room = false;;) {
    right_of_way.AwaitTurn(UntilStopping());
    RETURN_IF_ERROR(context_.workers.CheckRunning());
    const MutexLock following(log_mutex_);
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
  // The ids that decided the changes were read from the old files and from any new ones.
  RETURN_IF_ERROR((*snapshot)->CheckFiles());
  RETURN_IF_ERROR(proposal.state.CheckFiles());
  if (!proposal.changes.empty()) {
    const absl::StatusOr<bool> appended = stored.is_changed()
                                              ? AppendChanges(*attempt, stored.head, proposal)
                                              : RetireFile(*attempt, stored, (*snapshot)->state);
    RETURN_IF_ERROR(AboutIndex(name_, appended.status()));
    if (*appended) std::move(end).Cancel();
    // Retiring the file has only prepared the index, so the changes need another attempt.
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

}  // namespace clserve
