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

absl::StatusOr<std::shared_ptr<NamedIndex>> IndexCatalog::Find(const std::string& name) {
  RETURN_IF_ERROR(ValidateIndexName(name));
  const MutexLock lock(mutex_);
  if (const auto found = indexes_.find(name); found != indexes_.end()) return found->second;
  auto index = std::make_shared<NamedIndex>(name, store_, scheduler_, workers_);
  indexes_.emplace(name, index);
  return index;
}

absl::StatusOr<LoadedSnapshotPtr> IndexCatalog::Load(const std::string& name) {
  ASSIGN_OR_RETURN(const std::shared_ptr<NamedIndex> index, Find(name));
  return Await(index->Current([] { return absl::OkStatus(); }));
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
    if (holds_host_memory(*index) && index->UnloadIfIdle() != nullptr) return true;
  }
  return false;
}

void IndexCatalog::KeepUp() {
  workers_.DismissUnwanted();
  {
    const MutexLock lock(mutex_);
    absl::erase_if(indexes_, [](const auto& entry) {
      return entry.second.use_count() == 1 && entry.second->loaded() == nullptr;
    });
    if (indexes_.size() <= max_loaded_) return;
  }
  size_t count = loaded();
  for (const std::shared_ptr<NamedIndex>& index : ByLastUse()) {
    if (count > max_loaded_ && index->UnloadIfIdle() != nullptr) --count;
  }
}

void IndexCatalog::Sweep() {
  store_.Sweep();
  for (const std::shared_ptr<NamedIndex>& index : ByLastUse()) index->UnloadIfOutdated();
}

size_t IndexCatalog::loaded() const {
  const MutexLock lock(mutex_);
  return std::count_if(indexes_.begin(), indexes_.end(),
                       [](const auto& entry) { return entry.second->loaded() != nullptr; });
}

}  // namespace clserve
