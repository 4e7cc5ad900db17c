#pragma once

#include <functional>
#include <optional>

#include "server/base/clock.h"
#include "server/index/storage/segment_writer.h"
#include "server/index/storage/stored_index.h"

namespace clserve {

// The terms on which an index is changed. index.proto describes the first three.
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

struct Change {
  enum class Kind { kCreate, kDelete };

  Kind kind = Kind::kCreate;
  ChangeTerms terms;
  // For kCreate: a file that is finished and not yet sealed. Only Commit needs it.
  std::shared_ptr<SegmentWriter> file;
};

// The named indexes of a data directory, which other servers may share. Thread-safe. All methods
// block, take names that are valid, and name the index in their errors.
class IndexStore {
 public:
  struct Committed {
    // The index as the change left it. After a deletion, only the name and the last generation.
    IndexInfo info;
    // The stamp of the change's file, or 0 if that file was not used, as when a retry finds that
    // its first try was applied.
    uint64_t stamp = 0;
    // That file, if it was used.
    SegmentFilePtr segment;
  };

  static absl::StatusOr<IndexStore> Open(const std::filesystem::path& directory,
                                         ObjectStore::Interceptor interceptor = nullptr);

  // What the name holds now, without reading its rows. An error means that the disk could not be
  // read, and says nothing about the index.
  absl::StatusOr<StoredIndex> Describe(const std::string& name) const;
  // The same for an index that is about to be used. If the log does not know its file, this adds
  // an entry for it where it can, so that the next restore gets a higher generation again.
  absl::StatusOr<StoredIndex> Read(const std::string& name) const;
  // The sorted names that start with `prefix` and may hold an index.
  absl::StatusOr<std::vector<std::string>> Names(absl::string_view prefix) const;

  // See SegmentWriter::Create. This store must outlive the result.
  absl::StatusOr<std::unique_ptr<SegmentWriter>> NewFile(IndexInfo info) const;
  // What Commit would say now, without changing the index: its refusal, the outcome of an earlier
  // try, or nothing if the change would be made.
  absl::StatusOr<std::optional<IndexInfo>> Foresee(const std::string& name,
                                                   const Change& change) const;
  // Makes the change atomically and durably, unless a request with its id already has. `interrupt`
  // is asked at the last moment before the change becomes certain.
  absl::StatusOr<Committed> Commit(const std::string& name, Change change,
                                   const Interrupt& interrupt) const;

  // Removes the files whose time is up, or will be after `time_ahead`.
  void Sweep(std::chrono::seconds time_ahead = {}) const;

 private:
  explicit IndexStore(ObjectStore objects) : objects_(std::move(objects)) {}

  // Servers of format 1 left the directory and its files open to everyone. The directory is closed
  // once, before it has a log, so that whoever opens it again is not overruled.
  void CloseFormat1Directory() const;

  ObjectStore objects_;
};

}  // namespace clserve
