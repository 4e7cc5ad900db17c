#include "server/index/index_catalog.h"

#include <sys/resource.h>

#include <algorithm>

#include "server/base/await.h"
#include "server/index/index_name.h"

namespace clserve {

size_t IndexCatalog::MaxLoadedIndexes() {
  rlimit files{.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(MappedFile::kMaxMappedFiles / 2, files.rlim_cur / 4);
}

IndexCatalog::IndexCatalog(IndexStore store, Scheduler& scheduler, Budget& host_budget,
                           size_t max_loaded)
    : store_(std::move(store)),
      max_loaded_(max_loaded),
      context_{store_, scheduler, host_budget, workers_, [this](std::weak_ptr<ServedIndex> index) {
                 const MutexLock lock(watch_mutex_);
                 watched_.push_back(std::move(index));
               }} {}

absl::StatusOr<std::shared_ptr<NamedIndex>> IndexCatalog::Find(const std::string& name) {
  RETURN_IF_ERROR(ValidateIndexName(name));
  const MutexLock lock(mutex_);
  if (const auto found = indexes_.find(name); found != indexes_.end()) return found->second;
  auto index = std::make_shared<NamedIndex>(name, context_);
  indexes_.emplace(name, index);
  return index;
}

absl::StatusOr<LoadedSnapshotPtr> IndexCatalog::Load(const std::string& name) {
  ASSIGN_OR_RETURN(const std::shared_ptr<NamedIndex> index, Find(name));
  return Await(index->Current({}, ServedIndex::Use::kSearch, [] { return absl::OkStatus(); }));
}

Task<absl::StatusOr<IndexPage>> IndexCatalog::List(std::string prefix, std::string token,
                                                   size_t size, Interrupt interrupt) {
  const auto list = [this, prefix = std::move(prefix), token = std::move(token),
                     size](const Interrupt&) { return listing_.Page(prefix, token, size); };
  co_return co_await workers_.Get<IndexPage>(DiskWorkers::Kind::kLookUp, list,
                                             std::move(interrupt));
}

Task<absl::StatusOr<std::shared_ptr<SegmentWriter>>> IndexCatalog::NewFile(IndexInfo info,
                                                                           Interrupt interrupt) {
  using WriterPtr = std::shared_ptr<SegmentWriter>;
  const auto create = [this,
                       info = std::move(info)](const Interrupt&) -> absl::StatusOr<WriterPtr> {
    ASSIGN_OR_RETURN(std::unique_ptr<SegmentWriter> created, store_.NewFile(info));
    return WriterPtr(created.release(), [this](SegmentWriter* writer) {
      workers_.Post(DiskWorkers::Kind::kWrite, [writer] { delete writer; });
    });
  };
  co_return co_await workers_.Get<WriterPtr>(DiskWorkers::Kind::kWrite, create,
                                             std::move(interrupt));
}

std::vector<std::shared_ptr<NamedIndex>> IndexCatalog::ByLastUse() const {
  std::vector<std::pair<Clock::time_point, std::shared_ptr<NamedIndex>>> timed;
  {
    const MutexLock lock(mutex_);
    for (const auto& [name, index] : indexes_) timed.emplace_back(index->last_use(), index);
  }
  std::sort(timed.begin(), timed.end(),
            [](const auto& one, const auto& other) { return one.first < other.first; });
  std::vector<std::shared_ptr<NamedIndex>> indexes;
  indexes.reserve(timed.size());
  for (auto& [time, index] : timed) indexes.push_back(std::move(index));
  return indexes;
}

bool IndexCatalog::UnloadForHostMemory() {
  const auto holds_host_memory = [](const NamedIndex& index) {
    const LoadedSnapshotPtr snapshot = index.loaded();
    return snapshot != nullptr && DescribeWithResidences(*snapshot).host_bytes > 0;
  };
  for (const std::shared_ptr<NamedIndex>& index : ByLastUse()) {
    if (holds_host_memory(*index) && index->UnloadIfIdle()) return true;
  }
  return std::ranges::any_of(Watched(), &ServedIndex::DropHistory);
}

std::vector<std::shared_ptr<ServedIndex>> IndexCatalog::Watched() const {
  std::vector<std::shared_ptr<ServedIndex>> indexes;
  const MutexLock lock(watch_mutex_);
  for (const std::weak_ptr<ServedIndex>& watched : watched_) {
    if (std::shared_ptr<ServedIndex> index = watched.lock()) indexes.push_back(std::move(index));
  }
  return indexes;
}

void IndexCatalog::KeepUp() {
  workers_.DismissUnwanted();
  // An index that asks to be watched again meanwhile is added after these.
  MutexLock watching(watch_mutex_);
  auto next = watched_.begin();
  for (size_t left = watched_.size(); left > 0; --left) {
    std::shared_ptr<ServedIndex> index = next->lock();
    watching.Unlock();
    const bool stays = index != nullptr && index->KeepUp();
    index = nullptr;
    watching.Lock();
    next = stays ? std::next(next) : watched_.erase(next);
  }
  watching.Unlock();
  {
    const MutexLock lock(mutex_);
    absl::erase_if(indexes_, [](const auto& entry) {
      return entry.second.use_count() == 1 && entry.second->loaded() == nullptr;
    });
    if (indexes_.size() <= max_loaded_) return;
  }
  size_t count = loaded();
  for (const std::shared_ptr<NamedIndex>& index : ByLastUse()) {
    if (count > max_loaded_ && index->UnloadIfIdle()) --count;
  }
}

void IndexCatalog::Sweep() {
  store_.Sweep();
  for (const std::shared_ptr<NamedIndex>& index : ByLastUse()) index->UnloadIfOutdated();
}

std::vector<LoadedSnapshotPtr> IndexCatalog::Snapshots() const {
  std::vector<std::shared_ptr<ServedIndex>> indexes = Watched();
  std::ranges::copy(ByLastUse(), std::back_inserter(indexes));
  absl::flat_hash_set<ServedIndex*> seen;
  std::vector<LoadedSnapshotPtr> snapshots;
  for (const std::shared_ptr<ServedIndex>& index : indexes) {
    LoadedSnapshotPtr snapshot = index->loaded();
    if (snapshot != nullptr && seen.insert(index.get()).second)
      snapshots.push_back(std::move(snapshot));
  }
  return snapshots;
}

size_t IndexCatalog::loaded() const {
  const MutexLock lock(mutex_);
  return std::count_if(indexes_.begin(), indexes_.end(),
                       [](const auto& entry) { return entry.second->loaded() != nullptr; });
}

}  // namespace clserve
