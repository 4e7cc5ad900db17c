#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "server/base/clock.h"
#include "server/index/built_index.h"
#include "server/index/storage/index_files.h"
#include "server/scheduler/scheduler.h"

namespace clserve {

// The named indexes: their files, and those of them that are loaded. Other servers may change the
// files, so a loaded index is trusted for half a second and then compared with its file again.
// Thread-safe. Methods block on the disk and the device unless they say otherwise.
class IndexCatalog {
 public:
  IndexCatalog(IndexFiles files, Scheduler& scheduler, Budget& host_budget)
      : files_(std::move(files)), scheduler_(scheduler), host_budget_(host_budget) {}

  const IndexFiles& files() const { return files_; }

  // The index, if it is loaded and still trusted. Never blocks.
  std::optional<BuiltIndex> FindLoaded(absl::string_view name);
  absl::StatusOr<BuiltIndex> Load(absl::string_view name);
  // Stores `index` under `index.info.name`, and returns its info with the new generation.
  absl::StatusOr<IndexInfo> Store(BuiltIndex index, bool replace);
  absl::Status Remove(absl::string_view name);

  // Unloads the least recently used index that no call is using. False if there is none. Never
  // blocks.
  bool UnloadOne();
  size_t loaded() const;

 private:
  struct Slot {
    // Held while the name's file is read or changed.
    std::mutex file_mutex;
    // The rest is guarded by the catalog's mutex.
    std::optional<BuiltIndex> index;
    Clock::time_point compared;
  };

  // Runs `change(slot)` with the name's file to itself in this server.
  template <typename Change>
  auto WithFile(absl::string_view name, Change change);
  absl::StatusOr<BuiltIndex> ReadAndBuild(absl::string_view name);
  // Returns what the slot held.
  std::optional<BuiltIndex> Set(Slot& slot, std::optional<BuiltIndex> index,
                                Clock::time_point compared = {});

  const IndexFiles files_;
  Scheduler& scheduler_;
  Budget& host_budget_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Slot>, std::less<>> slots_;
};

}  // namespace clserve
