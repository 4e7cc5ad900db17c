#pragma once

#include <list>

#include "absl/container/flat_hash_map.h"
#include "server/base/periodic.h"
#include "server/index/index_listing.h"
#include "server/index/named_index.h"

namespace clserve {

// The named indexes that this server has loaded or is working on, and all that indexes share: the
// data directory and its threads. Thread-safe. Nothing blocks unless it says so.
class IndexCatalog {
 public:
  // How many indexes may stay loaded. Each holds a mapping and a descriptor, and together they may
  // take half of the mappings and a quarter of the process's limit on open files.
  static size_t MaxLoadedIndexes();

  IndexCatalog(IndexStore store, Scheduler& scheduler, Budget& host_budget,
               size_t max_loaded = MaxLoadedIndexes());

  // The object for a name, whether or not an index has that name. INVALID_ARGUMENT if it is not a
  // valid name.
  absl::StatusOr<std::shared_ptr<NamedIndex>> Find(const std::string& name);
  // Loads an index. Blocks.
  absl::StatusOr<LoadedSnapshotPtr> Load(const std::string& name);
  // See IndexListing::Page.
  Task<absl::StatusOr<IndexPage>> List(std::string prefix, std::string token, size_t size,
                                       Interrupt interrupt);
  // Starts a segment file, as SegmentWriter::Create does. Its methods block, so call them through
  // `workers`. Any thread may let go of it, since it is destroyed on one of the workers' threads.
  Task<absl::StatusOr<std::shared_ptr<SegmentWriter>>> NewFile(IndexInfo info, Interrupt interrupt);

  DiskWorkers& workers() { return workers_; }
  IndexContext& context() { return context_; }

  // Unloads the least recently used index that holds some of the host budget and that no call is
  // using, or else forgets the old generations of one. False if there is nothing of either kind.
  bool UnloadForHostMemory();
  size_t loaded() const;
  // The newest generations of the loaded named indexes, and of unnamed ones that have changed
  // lately.
  std::vector<LoadedSnapshotPtr> Snapshots() const;

 private:
  // All the named indexes, least recently used first.
  std::vector<std::shared_ptr<NamedIndex>> ByLastUse() const;
  // The indexes, named or not, that have changed lately.
  std::vector<std::shared_ptr<ServedIndex>> Watched() const;
  // Ends the waits of calls that have expired, lets changed indexes do their upkeep, forgets the
  // names that hold nothing, and keeps the number of loaded indexes within its limit.
  void KeepUp();
  // Frees the disk of old files. Blocks.
  void Sweep();

  const IndexStore store_;
  const size_t max_loaded_;
  IndexListing listing_{store_};
  IndexContext context_;

  // Indexes take this while they hold their own mutexes.
  mutable Mutex watch_mutex_;
  std::list<std::weak_ptr<ServedIndex>> watched_ ABSL_GUARDED_BY(watch_mutex_);

  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<NamedIndex>> indexes_ ABSL_GUARDED_BY(mutex_);
  // Last, since their threads use all the rest.
  DiskWorkers workers_;
  Periodic upkeep_{std::chrono::milliseconds(500), [this] { KeepUp(); }};
  Periodic sweeper_{std::chrono::seconds(30), [this] { Sweep(); }};
};

}  // namespace clserve
