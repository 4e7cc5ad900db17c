#pragma once

#include <optional>

#include "server/base/clock.h"
#include "server/index/disk_workers.h"
#include "server/index/index.h"
#include "server/index/storage/index_store.h"
#include "server/scheduler/scheduler.h"

namespace clserve {

// One name in the data directory, and the generation of it that this server has loaded, if any.
//
// Other servers may change the name, so what is loaded is trusted for half a second and then
// compared with the disk again. All the calls that want a comparison, or a load, share one.
class NamedIndex final : public ServedIndex {
 public:
  // `name` must be valid, and the rest must outlive this.
  NamedIndex(std::string name, IndexContext& context)
      : ServedIndex(context), name_(std::move(name)) {}

  Task<absl::StatusOr<IndexInfo>> Describe(Freshness freshness, Interrupt interrupt) override;
  Task<absl::StatusOr<std::optional<RowOutcome>>> FindOutcome(RowChange, Interrupt) override {
    co_return std::nullopt;
  }

  // See IndexStore::Foresee.
  Task<absl::StatusOr<std::optional<IndexInfo>>> Foresee(Change change, Interrupt interrupt);
  // Makes the change, once for each request id, and returns the index as it left it. `prepared` has
  // the rows of `change.file` and spares their loading; it is null for a deletion.
  Task<absl::StatusOr<IndexInfo>> CommitWhole(Change change, std::optional<HeldSegment> prepared,
                                              Interrupt interrupt);

  // The rest is for the catalog, and only the last of them blocks.
  Clock::time_point last_use() const;
  // Returns the snapshot that it has let go of, or null if a call is using it.
  LoadedSnapshotPtr UnloadIfIdle();
  // Lets go of a snapshot that another server has replaced or deleted, since its mapping keeps the
  // old file on the disk.
  void UnloadIfOutdated();

 private:
  Task<absl::StatusOr<LoadedSnapshotPtr>> Newest(uint64_t min_generation, Use use,
                                                 Interrupt interrupt) override;
  absl::Status Commit(const Batch&) override {
    return absl::UnimplementedError("the rows of a named index cannot change");
  }
  absl::StatusOr<Merged> Merge(std::span<const HeldSegment> segments,
                               const IndexInfo& info) override {
    return MergeToFile(segments, info);
  }
  absl::Status Install(const Merged&, uint64_t) override { return Commit({}); }
  std::shared_ptr<NamedIndex> Self() {
    return std::static_pointer_cast<NamedIndex>(shared_from_this());
  }

  // A generation as it is stored. Equal versions have equal rows.
  struct Version {
    bool operator==(const Version&) const = default;

    uint64_t stamp = 0;
    uint64_t generation = 0;
  };

  // A call that waits for a snapshot, which is set before the call is woken.
  struct Reader {
    DiskWorkers::WaiterPtr waiter;
    std::shared_ptr<LoadedSnapshotPtr> snapshot;
  };

  // The index's mutex guards `readers`.
  struct Load {
    Version version;
    std::vector<Reader> readers;
    // Set when a commit on this server turns out to have the same snapshot ready.
    std::atomic<bool> needless = false;
  };

  // The loaded snapshot, if it has this version and can still be read.
  LoadedSnapshotPtr LoadedAs(const Version& version) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void DropDeparted(std::vector<Reader>& readers);
  void Answer(std::vector<Reader> readers, const absl::StatusOr<LoadedSnapshotPtr>& snapshot);
  // Compares with the disk for as long as calls are waiting for that.
  void CompareForReaders();
  void Compare(std::vector<Reader> readers);
  // What to search when the disk could not be read.
  absl::StatusOr<LoadedSnapshotPtr> FallBack(const absl::Status& failure)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunLoad(const std::shared_ptr<Load>& load, const StoredIndex& stored);
  absl::StatusOr<LoadedSnapshotPtr> MapAndPrepare(const StoredIndex& stored, const Load& load);
  // Takes note of a commit by this server. `prepared` is null unless it has that commit's rows.
  void NoteCommit(const IndexStore::Committed& committed, std::optional<HeldSegment> prepared);

  const std::string name_;
  const IndexStore& store_ = context_.store;
  Scheduler& scheduler_ = context_.scheduler;
  DiskWorkers& workers_ = context_.workers;

  Version loaded_version_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point trusted_until_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_use_ ABSL_GUARDED_BY(mutex_);
  // When the present run of failed comparisons began.
  std::optional<Clock::time_point> failing_since_ ABSL_GUARDED_BY(mutex_);
  // A comparison that began before one of this server's commits must not undo that one's effect.
  uint64_t commits_ ABSL_GUARDED_BY(mutex_) = 0;
  // The calls that wait for the next comparison. The one under way may have begun too early.
  std::vector<Reader> next_readers_ ABSL_GUARDED_BY(mutex_);
  bool comparing_ ABSL_GUARDED_BY(mutex_) = false;
  // The load whose result is to become `loaded_`. An older one only answers its own readers.
  std::shared_ptr<Load> load_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
