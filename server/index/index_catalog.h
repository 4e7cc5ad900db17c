#pragma once

#include "absl/container/flat_hash_map.h"
#include "server/base/periodic.h"
#include "server/index/index_listing.h"
#include "server/index/named_index.h"
#include "server/index/recent_outcomes.h"

namespace clserve {

// The named indexes that this server has loaded or is working on, and all that indexes share: the
// data directory and its threads. Thread-safe. Nothing blocks unless it says so.
class IndexCatalog {
 public:
  // Each loaded index holds a mapping and a descriptor. They may take half of the mappings, and a
  // quarter of the process's limit on open files.
  static size_t MaxLoadedIndexes();

  IndexCatalog(IndexStore store, Scheduler& scheduler, size_t max_loaded = MaxLoadedIndexes())
      : store_(std::move(store)), scheduler_(scheduler), max_loaded_(max_loaded) {}

  // The object for a name, whether or not an index has that name. INVALID_ARGUMENT if none could.
  absl::StatusOr<std::shared_ptr<NamedIndex>> Find(const std::string& name);
  // Loads an index. Blocks.
  absl::StatusOr<LoadedSnapshotPtr> Load(const std::string& name);
  // See IndexListing::Page.
  Task<absl::StatusOr<IndexPage>> List(std::string prefix, std::string token, size_t size,
                                       Interrupt interrupt);
  // See SegmentWriter::Create. Use the result through `workers`; any thread may let go of it.
  Task<absl::StatusOr<std::shared_ptr<SegmentWriter>>> NewFile(IndexInfo info, Interrupt interrupt);

  DiskWorkers& workers() { return workers_; }
  RecentOutcomes& unnamed_outcomes() { return unnamed_outcomes_; }

  // Unloads the least recently used index that holds some of the host budget and that no call is
  // using. False if there is none.
  bool UnloadForHostMemory();
  size_t loaded() const;

 private:
  // All of them, least recently used first.
  std::vector<std::shared_ptr<NamedIndex>> ByLastUse() const;
  // Ends the waits of calls that have expired, forgets the names that hold nothing, and keeps the
  // number of loaded indexes within its limit.
  void KeepUp();
  // Frees the disk of old files. Blocks.
  void Sweep();

  const IndexStore store_;
  Scheduler& scheduler_;
  const size_t max_loaded_;
  IndexListing listing_{store_};
  RecentOutcomes unnamed_outcomes_;

  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<NamedIndex>> indexes_ ABSL_GUARDED_BY(mutex_);
  // Last, since their threads use all the rest.
  DiskWorkers workers_;
  Periodic upkeep_{std::chrono::milliseconds(500), [this] { KeepUp(); }};
  Periodic sweeper_{std::chrono::seconds(30), [this] { Sweep(); }};
};

}  // namespace clserve
