// The generations of a ServedIndex, and the changes that make them. Its compaction is in
// served_index_compaction.cc.
#include "server/index/served_index.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "server/index/index_name.h"

namespace clserve {
namespace {

constexpr size_t kMaxChangesInBatch = 256;
constexpr size_t kMaxRecentBytesInBatch = 8 * kMiB;
constexpr size_t kLargeChangeBytes = 16 * kMiB;

}  // namespace

// Freeing a generation may be slow, so throughout this class one that is dropped is first moved to
// a variable that outlives the lock.

absl::Status CheckReached(const IndexInfo& index, const Freshness& freshness) {
  const uint64_t wanted = std::max(freshness.min_generation, freshness.at_generation);
  if (index.generation >= wanted) return absl::OkStatus();
  return AboutIndex(index.name, absl::FailedPreconditionError(absl::StrCat(
                                    "freshness asks for generation ", wanted,
                                    ", and the index has only reached ", index.generation)));
}

Task<absl::StatusOr<LoadedSnapshotPtr>> ServedIndex::Current(Freshness freshness, Use use,
                                                             Interrupt interrupt) {
  if (use == Use::kSearch) last_search_.store(Clock::now(), std::memory_order_relaxed);
  if (freshness.at_generation != 0) {
    co_return co_await AtGeneration(freshness.at_generation, use, std::move(interrupt));
  }
  CO_ASSIGN_OR_RETURN(LoadedSnapshotPtr snapshot,
                      co_await Newest(freshness.min_generation, use, std::move(interrupt)));
  CO_RETURN_IF_ERROR(CheckReached(snapshot->info, freshness));
  co_return snapshot;
}

Task<absl::StatusOr<LoadedSnapshotPtr>> ServedIndex::AtGeneration(uint64_t generation, Use use,
                                                                  Interrupt interrupt) {
  CO_ASSIGN_OR_RETURN(const LoadedSnapshotPtr newest, co_await Newest(generation, use, interrupt));
  const Freshness freshness{.at_generation = generation};
  CO_RETURN_IF_ERROR(CheckReached(newest->info, freshness));
  LoadedSnapshotPtr snapshot = newest;
  const auto recipe = std::make_shared<std::optional<History::Recipe>>();
  if (newest->info.generation != generation) {
    const MutexLock lock(mutex_);
    snapshot = history_.FindPinned(generation);
    if (snapshot == nullptr) *recipe = history_.FindRecipe(generation);
  }
  if (snapshot == nullptr && generation >= newest->state.origin) {
    const auto make = [self = shared_from_this(), recipe, generation](const Interrupt&) {
      return *recipe ? std::move(**recipe).Make(self->context_.host_budget)
                     : self->Recover(generation);
    };
    CO_ASSIGN_OR_RETURN(snapshot, co_await context_.workers.Get<LoadedSnapshotPtr>(
                                      DiskWorkers::Kind::kLoad, make, std::move(interrupt)));
  }
  if (snapshot == nullptr) {
    co_return AboutIndex(
        newest->info.name,
        absl::AbortedError(absl::StrCat("generation ", generation, " has been collected, and the ",
                                        "index is at ", newest->info.generation, "; start again")));
  }
  const MutexLock lock(mutex_);
  if (loaded_ != nullptr && loaded_->state.origin == snapshot->state.origin) history_.Pin(snapshot);
  if (!std::exchange(is_watched_, true)) context_.watch(weak_from_this());
  co_return snapshot;
}

Task<absl::StatusOr<IndexInfo>> ServedIndex::Describe(Freshness freshness, Interrupt interrupt) {
  CO_ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot,
                      co_await Current(freshness, Use::kRows, std::move(interrupt)));
  co_return DescribeWithResidences(*snapshot);
}

Task<absl::StatusOr<RowOutcome>> ServedIndex::ChangeRows(RowChange change, Interrupt interrupt) {
  const auto pending = std::make_shared<PendingChange>();
  pending->change = std::move(change);
  pending->waiter = std::make_shared<DiskWorkers::Waiter>(std::move(interrupt));
  {
    const MutexLock lock(mutex_);
    // While the disk hangs, calls keep arriving and giving up, and must not pile up here.
    while (!pending_.empty() && !pending_.front()->waiter->CheckWanted().ok()) pending_.pop_front();
    pending_.push_back(pending);
    if (!std::exchange(committing_, true)) {
      context_.workers.Post(DiskWorkers::Kind::kWrite,
                            [self = shared_from_this()] { self->CommitPending(); });
    }
  }
  CO_RETURN_IF_ERROR(co_await context_.workers.Wait(pending->waiter));
  co_return std::move(pending->result).value_or(absl::InternalError("the change got no result"));
}

void ServedIndex::PendingChange::TakeEarlier(absl::StatusOr<std::optional<RowOutcome>> earlier) {
  if (!earlier.ok()) {
    result = earlier.status();
  } else if (std::optional<RowOutcome>& outcome = *earlier) {
    result = *std::move(outcome);
  }
}

ServedIndex::Batch ServedIndex::TakeBatch() {
  Batch batch;
  absl::flat_hash_set<absl::string_view> request_ids;
  const MutexLock lock(mutex_);
  for (size_t bytes = 0;
       !pending_.empty() && batch.size() < kMaxChangesInBatch && bytes < kMaxRecentBytesInBatch;
       pending_.pop_front()) {
    const RowChange& change = pending_.front()->change;
    // A retry must find the outcome of its first try, so it goes in a later batch.
    const std::string& id = change.terms.request_id;
    if (!id.empty() && !request_ids.insert(id).second) break;
    if (change.rows && change.rows->is_recent()) bytes += change.rows->packed->data.size();
    batch.push_back(pending_.front());
  }
  committing_ = !batch.empty();
  return batch;
}

void ServedIndex::CommitPending() {
  for (Batch batch; !(batch = TakeBatch()).empty();) {
    const absl::Status status = CatchExceptions([&] { return Commit(batch); });
    for (const std::shared_ptr<PendingChange>& pending : batch) {
      const absl::Status own = pending->result ? absl::OkStatus() : status;
      context_.workers.Wake(pending->waiter, own);
    }
  }
}

ServedIndex::Proposal ServedIndex::Propose(const Batch& batch, IndexState state) const {
  Proposal proposal{std::move(state)};
  IndexState& next = proposal.state;
  for (const std::shared_ptr<PendingChange>& pending : batch) {
    if (pending->result) continue;
    const Interrupt wanted = [&] { return pending->waiter->CheckWanted(); };
    absl::StatusOr<Delta> delta =
        wanted().ok() ? DecideChange(pending->change, next, context_.host_budget, wanted)
                      : wanted();
    if (!delta.ok()) {
      proposal.refusals.emplace_back(pending, AboutIndex(next.info.name, delta.status()));
      continue;
    }
    RowOutcome outcome{.kind = pending->change.kind, .first_number = next.next_number};
    outcome.removed_rows = next.info.points.shape[0];
    if (pending->change.rows) outcome.removed_rows += pending->change.rows->live.count();
    next.Apply(*delta);
    outcome.removed_rows -= next.info.points.shape[0];
    outcome.info = next.info;
    next.MergeNewestIfMany(context_.host_budget).IgnoreError();
    proposal.changes.push_back(pending);
    proposal.deltas.push_back(std::make_shared<const Delta>(*std::move(delta)));
    proposal.outcomes.push_back(std::move(outcome));
  }
  // After a merge that fails, later changes and searches only have more segments to look at.
  next.MergeNewest(context_.host_budget).IgnoreError();
  return proposal;
}

void ServedIndex::Accept(Proposal proposal) {
  for (auto& [pending, refusal] : proposal.refusals) pending->result = std::move(refusal);
  if (proposal.changes.empty()) return;
  IndexCounters& counters = context_.counters;
  ++counters.commits;
  for (size_t i = 0; i < proposal.changes.size(); ++i) {
    PendingChange& pending = *proposal.changes[i];
    ++counters.changes;
    counters.added_rows += pending.change.rows ? pending.change.rows->live.count() : 0;
    counters.removed_rows += proposal.outcomes[i].removed_rows;
    pending.result = std::move(proposal.outcomes[i]);
  }
  Publish(std::move(proposal.state), proposal.deltas);
}

LoadedSnapshotPtr ServedIndex::Publish(IndexState state, std::span<const DeltaPtr> deltas) {
  LoadedSnapshotPtr snapshot = std::make_shared<const LoadedSnapshot>(std::move(state));
  const bool is_urgent = HasManyRecentRows(snapshot->state.segments);
  History dropped;
  const MutexLock lock(mutex_);
  if (loaded_ != nullptr && loaded_->state.origin == snapshot->state.origin) {
    history_.Record(loaded_->state, deltas, context_.history_room);
    dropped = history_.TakeExpired();
  } else {
    std::swap(dropped, history_);
  }
  for (const DeltaPtr& delta : deltas) {
    last_change_ = Clock::now();
    if (delta->added && delta->added->LiveBytes() >= kLargeChangeBytes) {
      last_large_change_ = last_change_;
    }
  }
  loaded_.swap(snapshot);
  // An index that has never been changed needs no background work.
  if (loaded_->info.generation == loaded_->state.origin) return loaded_;
  may_need_tidying_ = true;
  if (!std::exchange(is_watched_, true)) context_.watch(weak_from_this());
  if (is_urgent) StartTidying();
  return loaded_;
}

void ServedIndex::Unload() {
  LoadedSnapshotPtr snapshot;
  History history;
  const MutexLock lock(mutex_);
  snapshot.swap(loaded_);
  std::swap(history, history_);
  is_on_device_ = false;
}

LoadedSnapshotPtr ServedIndex::loaded() const {
  const MutexLock lock(mutex_);
  return loaded_;
}

bool ServedIndex::IsBeingSearched() const {
  constexpr std::chrono::seconds kRecentFor(10);
  return last_search_.load(std::memory_order_relaxed) > Clock::now() - kRecentFor;
}

bool ServedIndex::DropHistory() {
  History dropped;
  const MutexLock lock(mutex_);
  std::swap(dropped, history_);
  return !dropped.empty();
}

Interrupt ServedIndex::UntilStopping() const {
  return [&workers = context_.workers] { return workers.CheckRunning(); };
}

}  // namespace clserve
