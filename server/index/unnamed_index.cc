#include "server/index/unnamed_index.h"

namespace clserve {

absl::StatusOr<std::shared_ptr<UnnamedIndex>> UnnamedIndex::Create(IndexState state,
                                                                   std::shared_ptr<Account> account,
                                                                   IndexContext& context) {
  std::shared_ptr<UnnamedIndex> index(new UnnamedIndex(std::move(account), context));
  const MutexLock changing(index->change_mutex_);
  RETURN_IF_ERROR(index->ChargeFor(state));
  index->Publish(std::move(state));
  const MutexLock lock(index->mutex_);
  index->is_on_device_ = true;
  return index;
}

absl::Status UnnamedIndex::ChargeFor(const IndexState& state) {
  size_t bytes = 0;
  for (const HeldSegment& segment : state.segments) bytes += segment.LiveBytes();
  const size_t before = charge_.bytes();
  charge_.ShrinkTo(bytes <= before ? bytes : 0);
  if (bytes <= before) return absl::OkStatus();
  absl::StatusOr<Budget::Lease> larger = account_->value_bytes.Reserve(bytes);
  absl::Status status = larger.status();
  charge_ = larger.ok() ? *std::move(larger)
                        : account_->value_bytes.TryReserve(before).value_or(Budget::Lease());
  return status;
}

Task<absl::StatusOr<LoadedSnapshotPtr>> UnnamedIndex::Newest(uint64_t /*min_generation*/,
                                                             Use /*use*/, Interrupt /*interrupt*/) {
  co_return loaded();
}

absl::StatusOr<std::optional<RowOutcome>> UnnamedIndex::EarlierOutcome(
    const RowChange& change) const {
  if (change.terms.request_id.empty()) return std::nullopt;
  const RecentOutcomes& outcomes = context_.unnamed_outcomes;
  const std::optional<RecentOutcomes::Outcome> earlier = outcomes.Find(OutcomeKey(change));
  if (!earlier) {
    RETURN_IF_ERROR(outcomes.CheckRemembers(change.terms.age));
    return std::nullopt;
  }
  if (earlier->is_upsert != (change.kind == RowChange::Kind::kUpsert)) return ReusedRequestId();
  RowOutcome outcome{change.kind, info(), earlier->removed_rows, earlier->first_number};
  outcome.info.generation = earlier->generation;
  outcome.info.points.shape[0] = earlier->rows;
  return outcome;
}

Task<absl::StatusOr<std::optional<RowOutcome>>> UnnamedIndex::FindOutcome(RowChange change,
                                                                          Interrupt /*interrupt*/) {
  co_return EarlierOutcome(change);
}

absl::Status UnnamedIndex::Commit(const Batch& batch) {
  absl::Status status = CommitTogether(batch);
  if (!absl::IsResourceExhausted(status)) return status;
  // An upsert that exceeds the token's share must not fail the changes that wait with it.
  for (const std::shared_ptr<PendingChange>& pending : batch) {
    if (pending->result) continue;
    if (batch.size() > 1) status = CommitTogether({pending});
    if (!status.ok()) pending->result = status;
  }
  return absl::OkStatus();
}

absl::Status UnnamedIndex::CommitTogether(const Batch& batch) {
  const MutexLock changing(change_mutex_);
  if (is_closed_) return absl::NotFoundError("the index has been deleted");
  for (const std::shared_ptr<PendingChange>& pending : batch) {
    pending->TakeEarlier(EarlierOutcome(pending->change));
  }
  Proposal proposal = Propose(batch, loaded()->state);
  RETURN_IF_ERROR(proposal.state.CheckFiles());
  RETURN_IF_ERROR(ChargeFor(proposal.state));
  std::vector<std::pair<std::string, RecentOutcomes::Outcome>> outcomes;
  for (size_t i = 0; i < proposal.changes.size(); ++i) {
    const RowChange& change = proposal.changes[i]->change;
    const RowOutcome& outcome = proposal.outcomes[i];
    if (change.terms.request_id.empty()) continue;
    outcomes.push_back({OutcomeKey(change),
                        {.is_upsert = change.kind == RowChange::Kind::kUpsert,
                         .generation = outcome.info.generation,
                         .rows = outcome.info.points.shape[0],
                         .removed_rows = outcome.removed_rows,
                         .first_number = outcome.first_number}});
  }
  // Whoever finds an outcome must also find its generation.
  Accept(std::move(proposal));
  for (auto& [key, outcome] : outcomes) {
    context_.unnamed_outcomes.Record(std::move(key), std::move(outcome));
  }
  return absl::OkStatus();
}

absl::Status UnnamedIndex::Close(const ChangeTerms& terms) {
  const MutexLock changing(change_mutex_);
  RETURN_IF_ERROR(terms.CheckGeneration(info().generation));
  is_closed_ = true;
  return absl::OkStatus();
}

absl::StatusOr<ServedIndex::Merged> UnnamedIndex::Merge(std::span<const HeldSegment> segments,
                                                        const IndexInfo& info) {
  // Calls need the budget more than a merge does, which can use a temporary file instead.
  Budget& budget = context_.host_budget;
  if (budget.used() + MergedSizeBound(segments) <= budget.limit() / 2) {
    absl::StatusOr<HeldSegment> merged =
        MergeInMemory(segments, info, &context_.scheduler, budget, IfNoRoom::kFail);
    if (!absl::IsResourceExhausted(merged.status())) {
      RETURN_IF_ERROR(merged.status());
      merged->packed = nullptr;
      return Merged{*std::move(merged)};
    }
  }
  return MergeToFile(segments, info);
}

absl::Status UnnamedIndex::Install(const Merged& merged, uint64_t /*origin*/) {
  const MutexLock changing(change_mutex_);
  IndexState state = loaded()->state;
  RETURN_IF_ERROR(state.Replace(merged.segment, context_.host_budget));
  Publish(std::move(state));
  return absl::OkStatus();
}

}  // namespace clserve
