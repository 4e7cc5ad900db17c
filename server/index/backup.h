#pragma once

#include <filesystem>

#include "server/index/storage/index_store.h"

namespace clserve {

// Writes each index of `store` to `folder` as one NAME.npy, which has one generation of it whole
// and is restored like any other. Servers may be changing the indexes meanwhile. It needs no
// device, and blocks. It goes on after an index that fails, calls `report` for each, and returns
// the first error.
absl::Status BackUpIndexes(const IndexStore& store, const std::filesystem::path& folder,
                           absl::FunctionRef<void(const absl::StatusOr<IndexInfo>&)> report);

}  // namespace clserve
