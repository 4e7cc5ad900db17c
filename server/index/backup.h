#pragma once

#include <filesystem>

#include "server/index/storage/index_store.h"

namespace clserve {

// Writes the newest generation of each index of `store` to `folder`, as a single NAME.npy that can
// be restored like any other. Servers may be changing the indexes meanwhile. It needs no device,
// and blocks. It calls `report` for each index, goes on after one that fails, and returns the first
// error.
absl::Status BackUpIndexes(const IndexStore& store, const std::filesystem::path& folder,
                           absl::FunctionRef<void(const absl::StatusOr<IndexInfo>&)> report);

}  // namespace clserve
