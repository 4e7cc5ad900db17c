#pragma once

#include <functional>
#include <optional>

#include "server/base/clock.h"
#include "server/index/storage/outcome_archive.h"
#include "server/index/storage/segment_writer.h"
#include "server/index/storage/stored_index.h"

namespace clserve {

// The conditions of a change, and what identifies its retries. The message Change of index.proto
// describes the first three fields.
struct ChangeTerms {
  // Empty if the change will not be sent again.
  std::string request_id;
  Duration age = {};
  std::optional<uint64_t> if_generation;
  // May refuse the change, in view of the index that it would replace.
  std::function<absl::Status(const IndexInfo& old)> check_old = [](const IndexInfo&) {
    return absl::OkStatus();
  };

  // ABORTED unless `if_generation` allows an index at `generation`, where 0 is no index.
  absl::Status CheckGeneration(uint64_t generation) const;
};

// The creation, replacement or deletion of a whole index.
struct Change {
  enum class Kind { kCreate, kDelete };

  Kind kind = Kind::kCreate;
  ChangeTerms terms;
  // For kCreate: a file that is finished and not yet sealed. A dry run does not need it.
  std::shared_ptr<SegmentWriter> file;
};

// The named indexes of a data directory, which other servers may share. It must not be moved once
// it is in use. Thread-safe. All methods block, take names that are valid, and name the index in
// their errors.
class IndexStore {
 public:
  struct Committed {
    // The index as the change left it. After a deletion, only the name and the last generation.
    IndexInfo info;
    // The change's file, unless that was not used, as when a retry finds that its first try was
    // applied.
    SegmentFilePtr segment;
  };

  static absl::StatusOr<IndexStore> Open(const std::filesystem::path& directory,
                                         ObjectStore::Interceptor interceptor = nullptr);

  // What the name holds now, without reading its rows. An error means that the disk could not be
  // read, and says nothing about the index. `known` is as for IndexLog::ReadHead.
  absl::StatusOr<StoredIndex> Describe(const std::string& name, uint64_t known = 0) const;
  // The same for an index that is about to be used. If the log does not know its file, this adds
  // an entry for it where it can, so that the next restore gets a higher generation again.
  absl::StatusOr<StoredIndex> Read(const std::string& name, uint64_t known = 0) const;
  // The same for a writer whose attempt has begun. It fails unless the last entry can be finished.
  absl::StatusOr<StoredIndex> ReadToChange(const std::string& name, uint64_t known) const;
  IndexLog LogOf(const std::string& name) const { return {objects_, name}; }
  // What a request did, if an entry up to `head` carried it out within the last hour.
  absl::StatusOr<std::optional<StoredOutcome>> FindOutcome(const std::string& name,
                                                           const IndexLog::Head& head,
                                                           const std::string& request_id) const;
  // The sorted names that start with `prefix` and may hold an index.
  absl::StatusOr<std::vector<std::string>> Names(absl::string_view prefix) const;

  // See SegmentWriter::Create. This store must outlive the result.
  absl::StatusOr<std::unique_ptr<SegmentWriter>> NewFile(IndexInfo info) const;
  // What Commit would say now, without changing the index: its refusal, the index as an earlier try
  // of the request left it, or nothing if the change would be made.
  absl::StatusOr<std::optional<IndexInfo>> DryRun(const std::string& name,
                                                  const Change& change) const;
  // Makes the change atomically and durably, unless a request with its id already has. `interrupt`
  // is asked at the last moment before the change becomes certain.
  absl::StatusOr<Committed> Commit(const std::string& name, Change change,
                                   const Interrupt& interrupt) const;

  // Gives up the old generations of a name, and all retired files, because the disk is full.
  void MakeRoom(const std::string& name) const;
  // Removes the files whose time is up, or will be after `time_ahead`.
  void Sweep(std::chrono::seconds time_ahead = {}) const;

 private:
  // The finders of the names that have been changed lately, and when each was last used.
  struct Finders {
    Mutex mutex;
    absl::flat_hash_map<std::string, std::pair<std::shared_ptr<OutcomeFinder>, Clock::time_point>>
        by_name ABSL_GUARDED_BY(mutex);
  };

  explicit IndexStore(ObjectStore objects) : objects_(std::move(objects)) {}

  // Servers of format 1 left the directory and its files open to all users. This takes those
  // permissions away, but only while the directory has no log yet, so that an operator who grants
  // them again is not overruled.
  void CloseFormat1Directory() const;

  ObjectStore objects_;
  std::unique_ptr<Finders> finders_ = std::make_unique<Finders>();
};

}  // namespace clserve
