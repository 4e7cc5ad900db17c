#pragma once

#include <deque>
#include <memory>

#include "common/mutex.h"
#include "server/index/storage/index_store.h"

namespace clserve {

struct IndexPage {
  // Sorted by name. An index that cannot be read has only `name` and `error`.
  std::vector<IndexInfo> indexes;
  // Empty on the last page.
  std::string next_token;
};

// Lists the named indexes page by page. The directory is read for a listing's first page, and its
// names are kept for the others, so that a whole listing takes linear time. Thread-safe.
class IndexListing {
 public:
  explicit IndexListing(const IndexStore& store) : store_(store) {}

  // Up to `size` indexes whose names start with `prefix`. `token` is empty, or from the page
  // before, which any server may have given. Blocks.
  absl::StatusOr<IndexPage> Page(const std::string& prefix, const std::string& token, size_t size);

 private:
  using NamesPtr = std::shared_ptr<const std::vector<std::string>>;

  struct Listing {
    std::string id;
    std::string prefix;
    NamesPtr names;
  };

  absl::StatusOr<NamesPtr> NamesFor(const std::string& id, const std::string& prefix);

  const IndexStore& store_;
  Mutex mutex_;
  // The latest listings that have more pages to come.
  std::deque<Listing> listings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
