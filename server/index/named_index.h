#pragma once

#include <optional>

#include "server/index/log_replay.h"
#include "server/index/served_index.h"

namespace clserve {

// One name in the data directory, and the generation of it that this server has loaded, if any.
//
// Other servers may change the name, so what is loaded is trusted for half a second and then
// compared with the disk again. All the calls that want a comparison, or a load, share one. This
// class's reading is in named_index.cc, its writing in named_index_commits.cc, and its background
// work in named_index_compaction.cc.
class NamedIndex final : public ServedIndex {
 public:
  // `name` must be valid.
  NamedIndex(std::string name, IndexContext& context)
      : ServedIndex(context), name_(std::move(name)), log_(context.store.LogOf(name_)) {}

  Task<absl::StatusOr<IndexInfo>> Describe(Freshness freshness, Interrupt interrupt) override;
  Task<absl::StatusOr<std::optional<RowOutcome>>> FindOutcome(RowChange change,
                                                              Interrupt interrupt) override;

  // See IndexStore::DryRun.
  Task<absl::StatusOr<std::optional<IndexInfo>>> DryRun(Change change, Interrupt interrupt);
  // Creates, replaces or deletes the index, once for each request id, and describes the index as
  // the change left it. `prepared` has the rows of `change.file`, if there are any, so that they
  // need not be loaded again.
  Task<absl::StatusOr<IndexInfo>> CommitWhole(Change change, std::optional<HeldSegment> prepared,
                                              Interrupt interrupt);

  // The rest is for the catalog. Only UnloadIfOutdated blocks.
  Clock::time_point last_use() const;
  // False if nothing is loaded, or a call is using it.
  bool UnloadIfIdle();
  // Follows the log, or lets go of an index that another server has replaced or deleted, since its
  // mappings keep the old files on the disk.
  void UnloadIfOutdated();

 private:
  // A call that waits for a snapshot, which is set before the call is woken.
  struct Reader {
    DiskWorkers::WaiterPtr waiter;
    Use use;
    std::shared_ptr<LoadedSnapshotPtr> snapshot;
  };

  // What one reading of the name found on the disk, with the time and `distrust_count_` from just
  // before it.
  struct Look {
    StoredIndex stored;
    Clock::time_point start;
    uint64_t distrust_count = 0;
  };

  // Whether to load an index of which this server holds no generation, which may take long.
  enum class Loading { kAllowed, kNotAllowed };

  std::shared_ptr<NamedIndex> Self() {
    return std::static_pointer_cast<NamedIndex>(shared_from_this());
  }

  Task<absl::StatusOr<LoadedSnapshotPtr>> Newest(uint64_t min_generation, Use use,
                                                 Interrupt interrupt) override;
  absl::StatusOr<LoadedSnapshotPtr> Recover(uint64_t generation) override;
  // Compares with the disk for as long as calls are waiting for that.
  void CompareForReaders(Loading loading);
  // Compares with the disk and answers the readers. Returns false, and answers none, if that needs
  // a load which is not allowed.
  bool Compare(std::vector<Reader>& readers, Loading loading);
  void Answer(std::span<Reader> readers, const absl::StatusOr<LoadedSnapshotPtr>& snapshot);
  // What to search when the disk could not be read: the loaded generation for a while, and after
  // that the failure.
  absl::StatusOr<LoadedSnapshotPtr> FallBack(const absl::Status& failure);
  absl::Status PrepareOnDevice(const LoadedSnapshotPtr& snapshot);

  // An error means that the disk could not be read. `to_change` finishes the last entry first.
  absl::StatusOr<Look> LookAtDisk(bool to_change = false) ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  // Brings the loaded generation up to the one in `look`. If a file that it needs has been trimmed
  // meanwhile, it reads the disk again and updates `look`. Null if that needs a load which is not
  // allowed.
  absl::StatusOr<LoadedSnapshotPtr> Follow(Look& look, Loading loading)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  absl::StatusOr<LoadedSnapshotPtr> FollowOnce(const Look& look, Loading loading)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  // Reads the disk and follows the log, but starts no load. It unloads an index that has been
  // replaced or deleted. Null if nothing is loaded afterwards.
  absl::StatusOr<LoadedSnapshotPtr> FollowOrUnload() ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  // A replay that reuses the segments of `snapshot`, which may be null, and `prepared_`.
  LogReplay ReplaySharing(const LoadedSnapshotPtr& snapshot, Interrupt interrupt) const;
  // Lets calls use the loaded generation without a comparison, for half a second from the look.
  void Trust(const Look& look);
  // Makes the next call compare with the disk.
  void Distrust();

  absl::Status Commit(const Batch& batch) override;
  // Each of these is one attempt, and returns false if another must follow.
  absl::StatusOr<bool> TryCommit(const Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  absl::StatusOr<bool> TryCheckpoint(const Merged* merged, uint64_t origin)
      ABSL_LOCKS_EXCLUDED(log_mutex_);
  // AppendChanges, AppendCheckpoint and RetireFile return whether their entry got into the log.
  absl::StatusOr<bool> AppendChanges(IndexLog::Attempt& attempt, const IndexLog::Head& head,
                                     const Proposal& proposal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  // `entry` lists the files of `state`.
  absl::StatusOr<bool> AppendCheckpoint(const IndexLog::Attempt& attempt,
                                        const IndexLog::Head& head, const IndexState& state,
                                        stored::LogEntry entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  // Before the first change to its rows, logs a checkpoint that makes NAME.npy the index's first
  // segment file, and takes that name away from it.
  absl::StatusOr<bool> RetireFile(IndexLog::Attempt& attempt, const StoredIndex& stored,
                                  const IndexState& state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(log_mutex_);
  absl::StatusOr<std::optional<RowOutcome>> EarlierOutcome(const RowChange& change,
                                                           const IndexLog::Head& head) const;
  // Gives each change that an earlier try has made the outcome of that try. Returns whether every
  // change of the batch now has a result.
  bool AnswerRetries(const Batch& batch, const IndexLog::Head& head) const;

  absl::StatusOr<Merged> Merge(std::span<const HeldSegment> segments,
                               const IndexInfo& info) override;
  absl::Status Install(const Merged& merged, uint64_t origin) override;
  absl::StatusOr<NextTidying> Tidy() override;
  absl::StatusOr<NextTidying> CompactAndTrim(const IndexLog::Head& head, const IndexState& state);
  // Logs the newest generation whole, with `merged` in it unless that is null.
  absl::Status WriteCheckpoint(const Merged* merged, uint64_t origin);
  // Puts the files that other servers' compactions have made in the place of what they replace.
  absl::Status AdoptFiles() ABSL_LOCKS_EXCLUDED(log_mutex_);

  const std::string name_;
  const IndexLog log_;

  // Held while the loaded generation is moved on, by following the log or by adding to it. It is
  // taken before `mutex_`.
  Mutex log_mutex_;
  // What the loaded generation was made from: the log's last entry, and the StampOf NAME.npy. The
  // stamp is 0 if the index has had changes to its rows, and so is not that file.
  IndexLog::Head head_ ABSL_GUARDED_BY(log_mutex_);
  uint64_t stamp_ ABSL_GUARDED_BY(log_mutex_) = 0;
  // The number of the last entry that was seen.
  std::atomic<uint64_t> last_number_ = 0;
  // The generation of this server's last change to rows. Whoever made the newest one compacts.
  std::atomic<uint64_t> own_generation_ = 0;
  // How often Distrust was called. A look at the disk that began before a call must not undo it.
  std::atomic<uint64_t> distrust_count_ = 0;

  Clock::time_point trusted_until_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_use_ ABSL_GUARDED_BY(mutex_);
  // When the present run of failed comparisons began.
  std::optional<Clock::time_point> failing_since_ ABSL_GUARDED_BY(mutex_);
  // The calls that wait for the next comparison. They cannot use one that is under way, since it
  // may have read the disk before the change that they must see.
  std::vector<Reader> next_readers_ ABSL_GUARDED_BY(mutex_);
  bool comparing_ ABSL_GUARDED_BY(mutex_) = false;
  // The rows of an index that this server has just made whole, which a device has loaded.
  std::optional<HeldSegment> prepared_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_trim_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
