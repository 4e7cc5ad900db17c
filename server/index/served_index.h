#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "server/index/compaction_plan.h"
#include "server/index/disk_workers.h"
#include "server/index/history.h"
#include "server/index/recent_outcomes.h"
#include "server/index/row_change.h"

namespace clserve {

class ServedIndex;

// Totals over all indexes since the server started.
struct IndexCounters {
  std::atomic<int64_t> changes = 0;
  // Groups of changes that were made together.
  std::atomic<int64_t> commits = 0;
  std::atomic<int64_t> added_rows = 0;
  std::atomic<int64_t> removed_rows = 0;
  std::atomic<int64_t> compactions = 0;
  std::atomic<int64_t> failed_compactions = 0;
  std::atomic<int64_t> compacted_bytes = 0;
};

// What all the indexes of a server share. It must outlive their calls and their background work.
struct IndexContext {
  const IndexStore& store;
  Scheduler& scheduler;
  Budget& host_budget;
  DiskWorkers& workers;
  // Asks the catalog to call KeepUp on an index regularly, until that returns false.
  std::function<void(std::weak_ptr<ServedIndex>)> watch;
  // Limits the memory of all indexes' histories together. It is separate from the host budget,
  // which they would otherwise fill until calls had to unload indexes.
  Budget history_room{"the room for old generations", host_budget.limit() / 4};
  RecentOutcomes unnamed_outcomes = {};
  IndexCounters counters = {};
};

// An index, named or not, through all its generations: it orders the changes to its rows, keeps the
// recent generations and compacts its segments. A subclass decides where all that is stored.
// Thread-safe. Its calls hold no thread while they wait, and end early with the error of
// `interrupt`.
class ServedIndex : public std::enable_shared_from_this<ServedIndex> {
 public:
  enum class Use {
    // An index that has to be loaded is also prepared on a device.
    kSearch,
    // Nothing is put on a device.
    kRows,
  };

  explicit ServedIndex(IndexContext& context) : context_(context) {}
  virtual ~ServedIndex() = default;

  // The generation to use, which is loaded if need be.
  Task<absl::StatusOr<LoadedSnapshotPtr>> Current(Freshness freshness, Use use,
                                                  Interrupt interrupt);
  // Describes that generation, and where it resides. This does not load the newest generation.
  virtual Task<absl::StatusOr<IndexInfo>> Describe(Freshness freshness, Interrupt interrupt);

  // The generation whose type and columns new rows should be converted to. With `compared`, it is
  // first compared with the disk. Without, another server may have replaced the index within the
  // last second.
  Task<absl::StatusOr<LoadedSnapshotPtr>> CurrentToChange(bool compared, Interrupt interrupt) {
    return Newest(compared ? UINT64_MAX : 0, Use::kRows, std::move(interrupt));
  }
  // What an earlier try of the change did, if there was one. It needs only the kind and the terms.
  virtual Task<absl::StatusOr<std::optional<RowOutcome>>> FindOutcome(RowChange change,
                                                                      Interrupt interrupt) = 0;
  // Makes the change atomically, once for each request id. Changes that wait at the same time are
  // committed together, each as a generation of its own. The values of new rows must have been
  // checked.
  Task<absl::StatusOr<RowOutcome>> ChangeRows(RowChange change, Interrupt interrupt);

  // Whether this server has had a search of the index in the last few seconds.
  bool IsBeingSearched() const;

  // The rest is for the catalog and for tests.
  // The newest generation that this server has. Null if nothing is loaded.
  LoadedSnapshotPtr loaded() const;
  // Forgets old generations, and starts compaction if it is due. False once neither is left to do.
  bool KeepUp();
  // Forgets all old generations. False if there were none.
  bool DropHistory();
  // Merges segments until they meet `goal`. Blocks.
  absl::Status Compact(const CompactionGoal& goal);

 protected:
  struct PendingChange {
    // Takes the outcome of an earlier try, or the failure to look for one, as the result.
    void TakeEarlier(absl::StatusOr<std::optional<RowOutcome>> earlier);

    RowChange change;
    DiskWorkers::WaiterPtr waiter;
    // Empty for as long as the change is neither made nor refused.
    std::optional<absl::StatusOr<RowOutcome>> result;
  };
  using Batch = std::vector<std::shared_ptr<PendingChange>>;

  // A generation that is not committed yet, with the changes that lead to it and what each will
  // report. `changes`, `deltas` and `outcomes` are in the same order.
  struct Proposal {
    IndexState state;
    Batch changes = {};
    std::vector<DeltaPtr> deltas = {};
    std::vector<RowOutcome> outcomes = {};
    // The changes that it refuses. An earlier change of the proposal may be the reason, so a
    // refusal stands only if the proposal is committed.
    std::vector<std::pair<std::shared_ptr<PendingChange>, absl::Status>> refusals = {};
  };

  // A new segment that compaction has made.
  struct Merged {
    HeldSegment segment;
    // Its sealed file, if the index has a name.
    std::shared_ptr<SegmentWriter> file = nullptr;
  };

  // When to look for background work next: at once, at the next KeepUp, or only after another
  // change.
  enum class NextTidying { kNow, kSoon, kAfterChange };

  // A generation that is at least `min_generation`, if the index has got that far.
  virtual Task<absl::StatusOr<LoadedSnapshotPtr>> Newest(uint64_t min_generation, Use use,
                                                         Interrupt interrupt) = 0;
  // All the other virtual methods block.
  // An earlier generation that the history lacks. Null if it is gone.
  virtual absl::StatusOr<LoadedSnapshotPtr> Recover(uint64_t /*generation*/) { return nullptr; }
  // Gives each change a result, through Propose and Accept. If it returns an error, that is the
  // result of every change that has none yet.
  virtual absl::Status Commit(const Batch& batch) = 0;
  // Makes one new segment of the live rows of consecutive segments.
  virtual absl::StatusOr<Merged> Merge(std::span<const HeldSegment> segments,
                                       const IndexInfo& info) = 0;
  // Puts the merged segment in the place of the ones it was made from, unless the index has been
  // replaced and so has another `origin`.
  virtual absl::Status Install(const Merged& merged, uint64_t origin) = 0;
  // Does one piece of background work.
  virtual absl::StatusOr<NextTidying> Tidy() { return CompactIfDue(/*settle_newest=*/false); }

  // Decides the changes that have no result yet, one after another from `state` on.
  Proposal Propose(const Batch& batch, IndexState state) const;
  // Publishes a proposal that has been committed, and gives its changes and refusals their results.
  void Accept(Proposal proposal);
  // Makes `state` the newest generation. `deltas` led to it from the one before.
  LoadedSnapshotPtr Publish(IndexState state, std::span<const DeltaPtr> deltas = {});
  // Lets go of all generations.
  void Unload();
  // Makes one merge if any is due. Recent rows are settled once they are many or the index is
  // quiet.
  absl::StatusOr<NextTidying> CompactIfDue(bool settle_newest);
  // Builds what writes and searches of a new segment will need, so that none has to wait for it.
  absl::Status Prepare(const HeldSegment& segment, const IndexInfo& info);
  // Writes the live rows of `segments` to a new file.
  absl::StatusOr<Merged> MergeToFile(std::span<const HeldSegment> segments, const IndexInfo& info);
  // Starts background work, if any may be due and there is a place for it.
  void StartTidying() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Clock::duration TimeSinceChange() const;
  Interrupt UntilStopping() const;

  IndexContext& context_;

  // Never held while the host budget is asked for room, since its reclaimer comes here.
  mutable Mutex mutex_;
  LoadedSnapshotPtr loaded_ ABSL_GUARDED_BY(mutex_);
  // Whether the index has been prepared on a device. Until then, compaction puts nothing there
  // either.
  bool is_on_device_ ABSL_GUARDED_BY(mutex_) = false;

 private:
  Task<absl::StatusOr<LoadedSnapshotPtr>> AtGeneration(uint64_t generation, Use use,
                                                       Interrupt interrupt);
  void CommitPending();
  Batch TakeBatch();
  absl::Status CompactRun(const IndexState& state, SegmentRun run);
  void RunTidying();

  std::atomic<Clock::time_point> last_search_ = Clock::time_point::min();
  History history_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<PendingChange>> pending_ ABSL_GUARDED_BY(mutex_);
  bool committing_ ABSL_GUARDED_BY(mutex_) = false;

  Clock::time_point last_change_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  Clock::time_point last_large_change_ ABSL_GUARDED_BY(mutex_);
  bool is_watched_ ABSL_GUARDED_BY(mutex_) = false;
  bool may_need_tidying_ ABSL_GUARDED_BY(mutex_) = false;
  int running_tidyings_ ABSL_GUARDED_BY(mutex_) = 0;
  // After a failure, no background work starts before this.
  Clock::time_point tidy_again_at_ ABSL_GUARDED_BY(mutex_);
  // While a long merge runs, this is the number after its last row. A second merge may work on the
  // rows from there on.
  std::optional<int64_t> long_merge_end_ ABSL_GUARDED_BY(mutex_);
};

// FAILED_PRECONDITION if `index` has not reached the generation that `freshness` asks for.
absl::Status CheckReached(const IndexInfo& index, const Freshness& freshness);

}  // namespace clserve
