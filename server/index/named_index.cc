#include "server/index/named_index.h"

#include "server/base/log.h"
#include "server/index/index_name.h"
#include "server/index/load_jobs.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

using WorkKind = DiskWorkers::Kind;

constexpr std::chrono::milliseconds kTrustedFor(500);
// How long a loaded index goes on answering while every comparison with the disk fails.
constexpr std::chrono::seconds kServedUncomparedFor(30);
// A server that is further behind starts again from the last checkpoint.
constexpr uint64_t kMaxEntriesToFollow = 1024;

uint64_t OriginOf(const StoredIndex& stored) {
  return stored.is_changed() ? stored.head.entry.index().origin() : stored.info.generation;
}

}  // namespace

Task<absl::StatusOr<LoadedSnapshotPtr>> NamedIndex::Newest(uint64_t min_generation, Use use,
                                                           Interrupt interrupt) {
  Reader reader;
  {
    const MutexLock lock(mutex_);
    last_use_ = Clock::now();
    if (last_use_ < trusted_until_ && loaded_ != nullptr && !loaded_->state.HasLostFile() &&
        loaded_->info.generation >= min_generation && (is_on_device_ || use == Use::kRows)) {
      co_return loaded_;
    }
    reader.waiter = std::make_shared<DiskWorkers::Waiter>(std::move(interrupt));
    reader.use = use;
    reader.snapshot = std::make_shared<LoadedSnapshotPtr>();
    // While the disk hangs, calls keep arriving and giving up, and must not pile up here. Those
    // that are dropped are woken by DiskWorkers::DismissUnwanted.
    if (next_readers_.size() == next_readers_.capacity()) {
      std::erase_if(next_readers_,
                    [](const Reader& old) { return !old.waiter->CheckWanted().ok(); });
    }
    next_readers_.push_back(reader);
    if (!std::exchange(comparing_, true)) {
      context_.workers.Post(WorkKind::kLookUp,
                            [self = Self()] { self->CompareForReaders(Loading::kNotAllowed); });
    }
  }
  CO_RETURN_IF_ERROR(co_await context_.workers.Wait(reader.waiter));
  co_return std::move(*reader.snapshot);
}

void NamedIndex::Answer(std::span<Reader> readers,
                        const absl::StatusOr<LoadedSnapshotPtr>& snapshot) {
  for (Reader& reader : readers) {
    if (snapshot.ok()) *reader.snapshot = *snapshot;
    context_.workers.Wake(std::move(reader.waiter), snapshot.status());
  }
}

void NamedIndex::CompareForReaders(Loading loading) {
  std::vector<Reader> readers;
  do {
    readers.clear();
    const MutexLock lock(mutex_);
    readers.swap(next_readers_);
    comparing_ = !readers.empty();
    if (readers.empty()) return;
  } while (Compare(readers, loading));
  // Loads have threads of their own, so that they cannot hold up the comparisons of other names.
  const MutexLock lock(mutex_);
  next_readers_.insert(next_readers_.end(), readers.begin(), readers.end());
  context_.workers.Post(WorkKind::kLoad,
                        [self = Self()] { self->CompareForReaders(Loading::kAllowed); });
}

bool NamedIndex::Compare(std::vector<Reader>& readers, Loading loading) {
  const absl::StatusOr<LoadedSnapshotPtr> snapshot =
      CatchExceptions([&]() -> absl::StatusOr<LoadedSnapshotPtr> {
        const MutexLock following(log_mutex_);
        absl::StatusOr<Look> look = LookAtDisk();
        if (!look.ok()) return FallBack(look.status());
        absl::StatusOr<LoadedSnapshotPtr> followed = Follow(*look, loading);
        if (followed.ok() && *followed != nullptr) Trust(*look);
        return followed.ok() ? followed : FallBack(followed.status());
      });
  if (snapshot.ok() && *snapshot == nullptr) return false;
  MutexLock lock(mutex_);
  const bool is_ready = !snapshot.ok() || is_on_device_;
  lock.Unlock();
  const auto first_search =
      std::partition(readers.begin(), readers.end(),
                     [&](const Reader& reader) { return is_ready || reader.use == Use::kRows; });
  const std::span<Reader> searches(first_search, readers.end());
  if (!searches.empty() && loading == Loading::kNotAllowed) return false;
  Answer({readers.begin(), first_search}, snapshot);
  if (searches.empty()) return true;
  const absl::Status prepared = CatchExceptions([&] { return PrepareOnDevice(*snapshot); });
  Answer(searches, prepared.ok() ? snapshot : prepared);
  return true;
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::FallBack(const absl::Status& failure) {
  const MutexLock lock(mutex_);
  if (loaded_ == nullptr || loaded_->state.HasLostFile()) return failure;
  const Clock::time_point now = Clock::now();
  const Clock::time_point since = failing_since_.value_or(now);
  if (!std::exchange(failing_since_, since)) {
    Log(LogLevel::kWarning, "index_not_compared", {{"name", name_}, {"error", failure.message()}});
  }
  if (now - since > kServedUncomparedFor) return failure;
  return loaded_;
}

absl::Status NamedIndex::PrepareOnDevice(const LoadedSnapshotPtr& snapshot) {
  // A load goes on when its callers give up, or an index that loads slowly would never be searched.
  Job job = MakeLoadJob(snapshot, /*start_an_index=*/false);
  job.interrupt = UntilStopping();
  // The first search of a spread index gives each device its share.
  const absl::Status prepared =
      context_.scheduler.Spreads(snapshot->info) ? absl::OkStatus() : context_.scheduler.Run(job);
  RETURN_IF_ERROR(snapshot->CheckFiles());
  // If the device is too busy now, the first search builds what it needs.
  if (!absl::IsUnavailable(prepared)) RETURN_IF_ERROR(AboutIndex(name_, prepared));
  const MutexLock lock(mutex_);
  is_on_device_ |= loaded_ != nullptr && loaded_->state.origin == snapshot->state.origin;
  return absl::OkStatus();
}

absl::StatusOr<NamedIndex::Look> NamedIndex::LookAtDisk(bool to_change) {
  Look look{.start = Clock::now(), .distrust_count = distrust_count_};
  const IndexStore& store = context_.store;
  ASSIGN_OR_RETURN(look.stored, to_change ? store.ReadToChange(name_, last_number_)
                                          : store.Read(name_, last_number_));
  last_number_ = look.stored.head.number;
  return look;
}

void NamedIndex::Trust(const Look& look) {
  const MutexLock lock(mutex_);
  failing_since_.reset();
  if (distrust_count_ == look.distrust_count) trusted_until_ = look.start + kTrustedFor;
}

void NamedIndex::Distrust() {
  const MutexLock lock(mutex_);
  ++distrust_count_;
  trusted_until_ = {};
}

LogReplay NamedIndex::ReplaySharing(const LoadedSnapshotPtr& snapshot, Interrupt interrupt) const {
  std::vector<HeldSegment> known;
  if (snapshot != nullptr) known = snapshot->state.segments;
  const MutexLock lock(mutex_);
  if (prepared_) known.push_back(*prepared_);
  return {log_, name_, std::move(known), context_.host_budget, std::move(interrupt)};
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::FollowOnce(const Look& look, Loading loading) {
  const StoredIndex& stored = look.stored;
  LoadedSnapshotPtr before = loaded();
  if (before != nullptr &&
      (!stored.usable.ok() || before->state.origin != OriginOf(stored) ||
       before->state.HasLostFile() || (!stored.is_changed() && stored.stamp != stamp_))) {
    before = nullptr;
    Unload();
  }
  RETURN_IF_ERROR(stored.usable);
  // Whether the disk has the same log, or the same NAME.npy, as the loaded generation came from.
  const bool continues = before != nullptr && stored.is_changed() == (stamp_ == 0) &&
                         (stamp_ != 0 || stored.head.entry.log_id() == head_.entry.log_id());
  if (continues && before->info.generation == stored.info.generation) {
    head_ = stored.head;
    return before;
  }
  MutexLock lock(mutex_);
  const bool is_prepared = prepared_ && stored.segment != nullptr &&
                           prepared_->file->checksum == stored.segment->layout.checksum;
  lock.Unlock();
  if (before == nullptr && !is_prepared && loading == Loading::kNotAllowed) return nullptr;

  // A load is abandoned if this server commits to the name meanwhile, since it would be out of
  // date.
  const LogReplay replay = ReplaySharing(before, [&] {
    return distrust_count_ == look.distrust_count ? context_.workers.CheckRunning()
                                                  : absl::CancelledError();
  });
  absl::StatusOr<std::vector<DeltaPtr>> deltas = absl::NotFoundError("");
  IndexState state;
  if (continues && stored.head.number - head_.number <= kMaxEntriesToFollow) {
    state = before->state;
    deltas = replay.Advance(head_.number, stored.info.generation, state);
  }
  if (absl::IsNotFound(deltas.status())) {
    ASSIGN_OR_RETURN(state, replay.Load(stored));
    deltas = std::vector<DeltaPtr>();
    Log(LogLevel::kInfo, "index_loaded",
        {{"name", name_}, {"generation", absl::StrCat(stored.info.generation)}});
  }
  RETURN_IF_ERROR(deltas.status());
  head_ = stored.head;
  stamp_ = stored.is_changed() ? 0 : stored.stamp;
  LoadedSnapshotPtr snapshot = Publish(std::move(state), *deltas);
  lock.Lock();
  is_on_device_ |= is_prepared;
  return snapshot;
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::Follow(Look& look, Loading loading) {
  while (true) {
    absl::StatusOr<LoadedSnapshotPtr> snapshot = FollowOnce(look, loading);
    if (snapshot.ok() || !look.stored.usable.ok()) return snapshot;
    if (absl::IsCancelled(snapshot.status()) || absl::IsNotFound(snapshot.status())) {
      // What is missing has been trimmed if the log has moved on, and is otherwise lost.
      const uint64_t number = look.stored.head.number;
      ASSIGN_OR_RETURN(look, LookAtDisk(/*to_change=*/false));
      if (absl::IsCancelled(snapshot.status()) || look.stored.head.number != number) continue;
      snapshot = absl::DataLossError("a file that its log needs is missing");
    }
    if (absl::IsDataLoss(snapshot.status())) Unload();
    return AboutIndex(name_, snapshot.status());
  }
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::FollowOrUnload() {
  ASSIGN_OR_RETURN(Look look, LookAtDisk());
  absl::StatusOr<LoadedSnapshotPtr> snapshot = Follow(look, Loading::kNotAllowed);
  return look.stored.usable.ok() ? snapshot : nullptr;
}

absl::StatusOr<LoadedSnapshotPtr> NamedIndex::Recover(uint64_t generation) {
  const absl::StatusOr<IndexLog::Head> head = log_.ReadHead(last_number_);
  RETURN_IF_ERROR(AboutIndex(name_, head.status()));
  // If the index has been replaced meanwhile, the files of that generation may be gone.
  if (head->entry.index().origin() > generation) return nullptr;
  absl::StatusOr<IndexState> state =
      ReplaySharing(loaded(), UntilStopping()).LoadEarlier(*head, generation);
  if (absl::IsNotFound(state.status())) return nullptr;
  RETURN_IF_ERROR(AboutIndex(name_, state.status()));
  return std::make_shared<const LoadedSnapshot>(*std::move(state));
}

Task<absl::StatusOr<IndexInfo>> NamedIndex::Describe(Freshness freshness, Interrupt interrupt) {
  const auto read = [self = Self()](const Interrupt&) {
    return self->context_.store.Read(self->name_, self->last_number_);
  };
  CO_ASSIGN_OR_RETURN(StoredIndex stored, co_await context_.workers.Get<StoredIndex>(
                                              WorkKind::kLookUp, read, interrupt));
  CO_RETURN_IF_ERROR(stored.usable);
  CO_RETURN_IF_ERROR(CheckReached(stored.info, freshness));
  const LoadedSnapshotPtr snapshot = loaded();
  const bool is_loaded = snapshot != nullptr && snapshot->state.origin == OriginOf(stored) &&
                         !snapshot->state.HasLostFile();
  if (!is_loaded &&
      (freshness.at_generation == 0 || freshness.at_generation == stored.info.generation)) {
    co_return std::move(stored.info);
  }
  IndexInfo info;
  if (freshness.at_generation == 0 && snapshot->info.generation == stored.info.generation) {
    info = DescribeWithResidences(*snapshot);
  } else {
    if (freshness.at_generation == 0) freshness.min_generation = stored.info.generation;
    CO_ASSIGN_OR_RETURN(info, co_await ServedIndex::Describe(freshness, std::move(interrupt)));
  }
  info.disk_bytes = stored.info.disk_bytes;
  co_return info;
}

Clock::time_point NamedIndex::last_use() const {
  const MutexLock lock(mutex_);
  return last_use_;
}

bool NamedIndex::UnloadIfIdle() {
  {
    const MutexLock lock(mutex_);
    if (loaded_.use_count() != 1) return false;
  }
  Unload();
  return true;
}

void NamedIndex::UnloadIfOutdated() {
  if (loaded() == nullptr) return;
  const MutexLock following(log_mutex_);
  FollowOrUnload().IgnoreError();
}

}  // namespace clserve
