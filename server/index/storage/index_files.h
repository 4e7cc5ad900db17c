#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index_info.h"
#include "server/base/budget.h"

namespace clserve {

// INVALID_ARGUMENT unless `name` may name an index.
absl::Status ValidateIndexName(absl::string_view name);

// The named indexes of a data directory, which other servers may share. Every change is atomic
// and synced before it returns. Thread-safe; all methods block on the disk, and validate names.
class IndexFiles {
 public:
  // Fills `target` with the bytes of a tensor from `offset` on.
  using Source = absl::FunctionRef<absl::Status(size_t offset, const Bytes& target)>;

  struct Contents {
    IndexInfo info;
    Tensor points;
    std::optional<Tensor> ids;
  };

  // Makes the directory if need be, and sweeps old temporary files.
  static absl::StatusOr<IndexFiles> Open(std::filesystem::path directory);

  // Stores an index and returns its generation, which exceeds all that the name has had.
  // `info.generation` is ignored, and so is `ids` unless `info.has_ids`. ALREADY_EXISTS unless
  // `replace`; RESOURCE_EXHAUSTED on a full disk.
  absl::StatusOr<uint64_t> Write(const IndexInfo& info, Source points, Source ids,
                                 bool replace) const;

  // What the file now says of itself, without reading the points. NOT_FOUND, DATA_LOSS, or
  // FAILED_PRECONDITION for a later format version or a file that may not be opened.
  absl::StatusOr<IndexInfo> Describe(absl::string_view name) const;
  // The whole index in memory from `budget`, with its checksum verified.
  absl::StatusOr<Contents> Read(absl::string_view name, Budget& budget) const;
  absl::Status Remove(absl::string_view name) const;
  // Sorted.
  absl::StatusOr<std::vector<std::string>> Names() const;

 private:
  explicit IndexFiles(std::filesystem::path directory) : directory_(std::move(directory)) {}

  std::filesystem::path directory_;
};

}  // namespace clserve
