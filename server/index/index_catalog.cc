#include "server/index/index_catalog.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "server/base/log.h"

namespace clserve {
namespace {

constexpr std::chrono::milliseconds kTrustedFor(500);

}  // namespace

template <typename Change>
auto IndexCatalog::WithFile(absl::string_view name, Change change) {
  std::shared_ptr<Slot> slot;
  {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Slot>& found = slots_[std::string(name)];
    if (found == nullptr) found = std::make_shared<Slot>();
    slot = found;
  }
  // Names that lead nowhere must not pile up.
  const absl::Cleanup forget_if_empty = [&] {
    const std::lock_guard lock(mutex_);
    if (!slot->index && slot.use_count() == 2) slots_.erase(std::string(name));
    slot.reset();
  };
  const std::lock_guard changing(slot->file_mutex);
  return change(*slot);
}

std::optional<BuiltIndex> IndexCatalog::Set(Slot& slot, std::optional<BuiltIndex> index,
                                            Clock::time_point compared) {
  const std::lock_guard lock(mutex_);
  slot.compared = compared;
  return std::exchange(slot.index, std::move(index));
}

std::optional<BuiltIndex> IndexCatalog::FindLoaded(absl::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = slots_.find(name);
  if (found == slots_.end() || Clock::now() - found->second->compared > kTrustedFor) {
    return std::nullopt;
  }
  return found->second->index;
}

absl::StatusOr<BuiltIndex> IndexCatalog::Load(absl::string_view name) {
  RETURN_IF_ERROR(ValidateIndexName(name));
  return WithFile(name, [&](Slot& slot) -> absl::StatusOr<BuiltIndex> {
    // A load can outlast the trust in what it read, so it is compared again before it is used.
    while (true) {
      if (std::optional<BuiltIndex> trusted = FindLoaded(name)) return *std::move(trusted);
      Clock::time_point compared = Clock::now();
      std::optional<BuiltIndex> index = Set(slot, std::nullopt);
      ASSIGN_OR_RETURN(const IndexInfo on_disk, files_.Describe(name));
      if (index && index->info.generation == on_disk.generation) {
        Set(slot, index, compared);
        return *std::move(index);
      }
      index.reset();
      compared = Clock::now();
      ASSIGN_OR_RETURN(index, ReadAndBuild(name));
      Set(slot, std::move(index), compared);
    }
  });
}

absl::StatusOr<BuiltIndex> IndexCatalog::ReadAndBuild(absl::string_view name) {
  ASSIGN_OR_RETURN(IndexFiles::Contents file, files_.Read(name, host_budget_));
  ASSIGN_OR_RETURN(Job job, MakeIndexJob(Value::OnHost(std::move(file.points)),
                                         file.ids ? Value::OnHost(*std::move(file.ids)) : nullptr,
                                         file.info.options));
  RETURN_IF_ERROR(scheduler_.Run(job));
  BuiltIndex index = IndexFromJob(job, file.info.options);
  index.info = file.info;
  Log(LogLevel::kInfo, "index_loaded",
      {{"name", name}, {"generation", absl::StrCat(index.info.generation)}});
  return index;
}

absl::StatusOr<IndexInfo> IndexCatalog::Store(BuiltIndex index, bool replace) {
  const auto source_of = [this](const ValuePtr& value) {
    return [this, value](size_t offset, const Bytes& target) {
      return scheduler_.ReadValue(*value, offset, target);
    };
  };
  // Searches go on with the old index while the file is written.
  ASSIGN_OR_RETURN(index.info.generation, files_.Write(index.info, source_of(index.points),
                                                       source_of(index.ids), replace));
  // Not yet trusted: another writer may have won.
  WithFile(index.info.name, [&](Slot& slot) { return Set(slot, index); });
  return index.info;
}

absl::Status IndexCatalog::Remove(absl::string_view name) {
  RETURN_IF_ERROR(ValidateIndexName(name));
  return WithFile(name, [&](Slot& slot) {
    Set(slot, std::nullopt);
    return files_.Remove(name);
  });
}

bool IndexCatalog::UnloadOne() {
  std::shared_ptr<Slot> unloaded;
  const std::lock_guard lock(mutex_);
  // An index in use is compared twice a second, so that time stands for its last use.
  auto oldest = slots_.end();
  for (auto entry = slots_.begin(); entry != slots_.end(); ++entry) {
    const Slot& slot = *entry->second;
    const bool idle =
        entry->second.use_count() == 1 && slot.index && slot.index->index.use_count() == 1;
    if (idle && (oldest == slots_.end() || slot.compared < oldest->second->compared))
      oldest = entry;
  }
  if (oldest == slots_.end()) return false;
  unloaded = std::move(slots_.extract(oldest).mapped());
  return true;
}

size_t IndexCatalog::loaded() const {
  const std::lock_guard lock(mutex_);
  return std::count_if(slots_.begin(), slots_.end(),
                       [](const auto& entry) { return entry.second->index.has_value(); });
}

}  // namespace clserve
