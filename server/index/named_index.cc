#include "server/index/named_index.h"

#include "server/base/log.h"
#include "server/index/index_name.h"

namespace clserve {
namespace {

using WorkKind = DiskWorkers::Kind;

constexpr std::chrono::milliseconds kTrustedFor(500);
// How long a loaded index goes on answering while every comparison with the disk fails.
constexpr std::chrono::seconds kServedUncomparedFor(30);

}  // namespace

// Freeing a snapshot may be slow, so throughout this file one that is dropped is first moved to a
// variable that outlives the lock.

Task<absl::StatusOr<LoadedSnapshotPtr>> NamedIndex::Newest(uint64_t min_generation, Use /*use*/,
                                                           Interrupt interrupt) {
  Reader reader;
  {
    const MutexLock lock(mutex_);
    last_use_ = Clock::now();
    if (last_use_ < trusted_until_ && loaded_version_.generation >= min_generation) {
      if (LoadedSnapshotPtr trusted = LoadedAs(loaded_version_)) co_return trusted;
    }
    reader.waiter = std::make_shared<DiskWorkers::Waiter>(std::move(interrupt));
    reader.snapshot = std::make_shared<LoadedSnapshotPtr>();
    // Calls come and go for as long as the disk hangs, and must not pile up.
    if (next_readers_.size() == next_readers_.capacity()) DropDeparted(next_readers_);
    next_readers_.push_back(reader);
    if (!std::exchange(comparing_, true)) {
      workers_.Post(WorkKind::kLookUp, [self = Self()] { self->CompareForReaders(); });
    }
  }
  CO_RETURN_IF_ERROR(co_await workers_.Wait(reader.waiter));
  co_return std::move(*reader.snapshot);
}

LoadedSnapshotPtr NamedIndex::LoadedAs(const Version& version) const {
  return loaded_ != nullptr && loaded_version_ == version && !loaded_->state.HasLostFile()
             ? loaded_
             : nullptr;
}

void NamedIndex::DropDeparted(std::vector<Reader>& readers) {
  // DiskWorkers wakes them, if it has not yet.
  std::erase_if(readers, [](const Reader& reader) { return !reader.waiter->CheckWanted().ok(); });
}

void NamedIndex::Answer(std::vector<Reader> readers,
                        const absl::StatusOr<LoadedSnapshotPtr>& snapshot) {
  for (Reader& reader : readers) {
    if (snapshot.ok()) *reader.snapshot = *snapshot;
    workers_.Wake(std::move(reader.waiter), snapshot.status());
  }
}

void NamedIndex::CompareForReaders() {
  while (true) {
    std::vector<Reader> readers;
    {
      const MutexLock lock(mutex_);
      readers.swap(next_readers_);
      comparing_ = !readers.empty();
    }
    if (readers.empty()) return;
    Compare(std::move(readers));
  }
}

void NamedIndex::Compare(std::vector<Reader> readers) {
  LoadedSnapshotPtr dropped;
  MutexLock lock(mutex_);
  const uint64_t commits_before = commits_;
  lock.Unlock();
  const Clock::time_point start = Clock::now();
  const absl::StatusOr<StoredIndex> stored = CatchExceptions([&] { return store_.Read(name_); });
  lock.Lock();

  if (!stored.ok()) return Answer(std::move(readers), FallBack(stored.status()));
  failing_since_.reset();
  const bool latest = commits_ == commits_before;
  // What this server has committed meanwhile is as good an answer, and needs no loading.
  if (!latest && loaded_ != nullptr && stored->usable.ok() &&
      loaded_version_.generation > stored->info.generation) {
    return Answer(std::move(readers), loaded_);
  }
  const Version version = {stored->stamp, stored->info.generation};
  if (const LoadedSnapshotPtr unchanged = LoadedAs(version)) {
    if (latest) trusted_until_ = start + kTrustedFor;
    return Answer(std::move(readers), unchanged);
  }
  if (latest) dropped = std::move(loaded_);
  if (!stored->usable.ok()) {
    if (latest) load_ = nullptr;
    return Answer(std::move(readers), stored->usable);
  }

  std::shared_ptr<Load> load = load_;
  if (load == nullptr || load->version != version) {
    load = std::make_shared<Load>();
    load->version = version;
    if (latest) load_ = load;
    workers_.Post(WorkKind::kLoad, [self = Self(), load, stored] { self->RunLoad(load, *stored); });
  }
  DropDeparted(load->readers);
  load->readers.insert(load->readers.end(), readers.begin(), readers.end());
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::FallBack(const absl::Status& failure) {
  const LoadedSnapshotPtr snapshot = LoadedAs(loaded_version_);
  if (snapshot == nullptr) return failure;
  const Clock::time_point now = Clock::now();
  const Clock::time_point since = failing_since_.value_or(now);
  if (!std::exchange(failing_since_, since)) {
    Log(LogLevel::kWarning, "index_not_compared", {{"name", name_}, {"error", failure.message()}});
  }
  if (now - since > kServedUncomparedFor) return failure;
  return snapshot;
}

void NamedIndex::RunLoad(const std::shared_ptr<Load>& load, const StoredIndex& stored) {
  const absl::StatusOr<LoadedSnapshotPtr> snapshot =
      CatchExceptions([&] { return MapAndPrepare(stored, *load); });
  const MutexLock lock(mutex_);
  if (load_ == load) {
    load_ = nullptr;
    // A load can outlast the trust in what it read, so later calls compare again.
    trusted_until_ = {};
    loaded_ = snapshot.value_or(nullptr);
    loaded_version_ = load->version;
  }
  Answer(std::move(load->readers), snapshot);
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::MapAndPrepare(const StoredIndex& stored,
                                                            const Load& load) {
  // A load goes on when its callers give up, or an index that loads slowly would never be searched.
  const Interrupt interrupt = [&] {
    return load.needless ? absl::CancelledError() : workers_.CheckRunning();
  };
  absl::StatusOr<MappedRows> rows = stored.segment->MapVerified(interrupt);
  RETURN_IF_ERROR(AboutIndex(name_, rows.status()));
  std::optional<HeldSegment> segment;
  if (rows->labels.rows > 0) {
    ASSIGN_OR_RETURN(segment,
                     SegmentOfFile(*std::move(rows), stored.info.options, 0, stored.segment));
  }
  const auto snapshot =
      std::make_shared<const LoadedSnapshot>(IndexState::Whole(stored.info, segment));
  Job job = MakeLoadJob(snapshot, /*start_an_index=*/false);
  job.interrupt = interrupt;
  const absl::Status prepared = scheduler_.Run(job);
  RETURN_IF_ERROR(snapshot->CheckFiles());
  // If the device is too busy now, the first search builds what it needs.
  if (!absl::IsUnavailable(prepared)) RETURN_IF_ERROR(AboutIndex(name_, prepared));
  Log(LogLevel::kInfo, "index_loaded",
      {{"name", name_}, {"generation", absl::StrCat(stored.info.generation)}});
  return snapshot;
}

Task<absl::StatusOr<IndexInfo>> NamedIndex::Describe(Freshness freshness, Interrupt interrupt) {
  if (freshness.at_generation != 0) co_return co_await ServedIndex::Describe(freshness, interrupt);
  const auto describe = [self = Self()](const Interrupt&) -> absl::StatusOr<IndexInfo> {
    ASSIGN_OR_RETURN(StoredIndex stored, self->store_.Read(self->name_));
    RETURN_IF_ERROR(stored.usable);
    MutexLock lock(self->mutex_);
    const LoadedSnapshotPtr snapshot = self->LoadedAs({stored.stamp, stored.info.generation});
    lock.Unlock();
    return snapshot != nullptr ? DescribeWithResidences(*snapshot) : std::move(stored.info);
  };
  co_return co_await workers_.Get<IndexInfo>(WorkKind::kLookUp, describe, std::move(interrupt));
}

Task<absl::StatusOr<std::optional<IndexInfo>>> NamedIndex::Foresee(Change change,
                                                                   Interrupt interrupt) {
  const auto foresee = [self = Self(), change = std::move(change)](const Interrupt&) {
    absl::StatusOr<std::optional<IndexInfo>> earlier = self->store_.Foresee(self->name_, change);
    if (earlier.ok() && earlier->has_value()) self->NoteCommit({}, std::nullopt);
    return earlier;
  };
  co_return co_await workers_.Get<std::optional<IndexInfo>>(WorkKind::kWrite, foresee,
                                                            std::move(interrupt));
}

Task<absl::StatusOr<IndexInfo>> NamedIndex::CommitWhole(Change change,
                                                        std::optional<HeldSegment> prepared,
                                                        Interrupt interrupt) {
  const auto commit = [self = Self(), change = std::move(change), prepared = std::move(prepared)](
                          const Interrupt& wanted) -> absl::StatusOr<IndexInfo> {
    const absl::StatusOr<IndexStore::Committed> committed =
        self->store_.Commit(self->name_, change, wanted);
    // A commit that reports an error may have been made all the same.
    self->NoteCommit(committed.value_or(IndexStore::Committed()), prepared);
    RETURN_IF_ERROR(committed.status());
    const bool deleted = change.kind == Change::Kind::kDelete;
    if (deleted) self->UnloadIfOutdated();
    Log(LogLevel::kInfo, deleted ? "index_deleted" : "index_stored",
        {{"name", self->name_}, {"generation", absl::StrCat(committed->info.generation)}});
    return committed->info;
  };
  co_return co_await workers_.Get<IndexInfo>(WorkKind::kWrite, commit, std::move(interrupt));
}

void NamedIndex::NoteCommit(const IndexStore::Committed& committed,
                            std::optional<HeldSegment> prepared) {
  LoadedSnapshotPtr dropped;
  const MutexLock lock(mutex_);
  ++commits_;
  // The next search compares again, since another writer may already have followed.
  trusted_until_ = {};
  if (committed.stamp == 0) return;
  if (loaded_ != nullptr && loaded_version_.generation >= committed.info.generation) return;

  if (prepared)
    prepared->file =
        std::make_shared<BackingFile>(BackingFile{prepared->file->mapping, 0, committed.segment});
  auto snapshot =
      std::make_shared<const LoadedSnapshot>(IndexState::Whole(committed.info, prepared));
  dropped = std::exchange(loaded_, std::move(snapshot));
  loaded_version_ = {committed.stamp, committed.info.generation};
  last_use_ = Clock::now();
  const std::shared_ptr<Load> load = std::move(load_);
  if (load != nullptr && load->version == loaded_version_) {
    load->needless = true;
    Answer(std::move(load->readers), loaded_);
  }
}

Clock::time_point NamedIndex::last_use() const {
  const MutexLock lock(mutex_);
  return last_use_;
}

LoadedSnapshotPtr NamedIndex::UnloadIfIdle() {
  const MutexLock lock(mutex_);
  return loaded_.use_count() == 1 ? std::move(loaded_) : nullptr;
}

void NamedIndex::UnloadIfOutdated() {
  const LoadedSnapshotPtr before = loaded();
  if (before == nullptr) return;
  const absl::StatusOr<StoredIndex> stored = store_.Describe(name_);
  const MutexLock lock(mutex_);
  if (stored.ok() && loaded_ == before && loaded_version_.stamp != stored->stamp) loaded_ = nullptr;
}

}  // namespace clserve
