#pragma once

#include "server/base/account.h"
#include "server/index/served_index.h"

namespace clserve {

// An index that lives under a handle, on one server.
class UnnamedIndex final : public ServedIndex {
 public:
  // A device must have loaded `state`. The index's live rows count against `account` from here on.
  static absl::StatusOr<std::shared_ptr<UnnamedIndex>> Create(IndexState state,
                                                              std::shared_ptr<Account> account,
                                                              IndexContext& context);

  IndexInfo info() const { return loaded()->info; }

  Task<absl::StatusOr<std::optional<RowOutcome>>> FindOutcome(RowChange change,
                                                              Interrupt interrupt) override;
  // Makes the index refuse all later changes, because it is being deleted. It fails and does
  // nothing if `terms` ask for another generation. Blocks.
  absl::Status Close(const ChangeTerms& terms);

 private:
  UnnamedIndex(std::shared_ptr<Account> account, IndexContext& context)
      : ServedIndex(context), account_(std::move(account)) {}

  Task<absl::StatusOr<LoadedSnapshotPtr>> Newest(uint64_t min_generation, Use use,
                                                 Interrupt interrupt) override;
  absl::Status Commit(const Batch& batch) override;
  absl::StatusOr<Merged> Merge(std::span<const HeldSegment> segments,
                               const IndexInfo& info) override;
  absl::Status Install(const Merged& merged, uint64_t origin) override;

  // Commits all the changes that are not refused, or none of them.
  absl::Status CommitTogether(const Batch& batch);
  std::string OutcomeKey(const RowChange& change) const { return key_ + change.terms.request_id; }
  absl::StatusOr<std::optional<RowOutcome>> EarlierOutcome(const RowChange& change) const;
  // Makes the account's charge that of the live rows of `state`. It fails if that is over its
  // limit.
  absl::Status ChargeFor(const IndexState& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);

  const std::shared_ptr<Account> account_;
  // Tells this index's outcomes from those of all others.
  const std::string key_ = UniqueKeyPart();
  // Held from reading the newest generation until the next is published.
  Mutex change_mutex_;
  Budget::Lease charge_ ABSL_GUARDED_BY(change_mutex_);
  bool is_closed_ ABSL_GUARDED_BY(change_mutex_) = false;
};

}  // namespace clserve
