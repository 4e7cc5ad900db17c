#include "server/index/index_listing.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

constexpr size_t kMaxKeptListings = 16;
constexpr size_t kMaxListingIdBytes = 64;
// A page ends once its column names take this much. Even with those of the index that passes the
// limit, it stays under the 4 MiB that a stock client accepts.
constexpr size_t kMaxColumnBytesInPage = 2 * kMiB;
constexpr size_t kFramingOfColumn = 3;

}  // namespace

absl::StatusOr<IndexListing::NamesPtr> IndexListing::NamesFor(const std::string& id,
                                                              const std::string& prefix) {
  {
    const MutexLock lock(mutex_);
    for (const Listing& listing : listings_) {
      if (listing.id == id && listing.prefix == prefix) return listing.names;
    }
  }
  ASSIGN_OR_RETURN(std::vector<std::string> names, store_.Names(prefix));
  return std::make_shared<const std::vector<std::string>>(std::move(names));
}

absl::StatusOr<IndexPage> IndexListing::Page(const std::string& prefix, const std::string& token,
                                             size_t size) {
  // A token is the last name of its page, a slash, and the id of the listing.
  auto [last, id] = std::pair<std::string, std::string>(absl::StrSplit(token, '/'));
  if (id.empty() || id.size() > kMaxListingIdBytes) id = UniqueKeyPart();
  ASSIGN_OR_RETURN(const NamesPtr names, NamesFor(id, prefix));

  IndexPage page;
  size_t column_bytes = 0;
  for (auto name = std::upper_bound(names->begin(), names->end(), last); name != names->end();
       ++name) {
    absl::StatusOr<StoredIndex> stored = store_.Describe(*name);
    if (stored.ok() && !stored->exists()) continue;
    if (page.indexes.size() == size || column_bytes > kMaxColumnBytesInPage) {
      page.next_token = absl::StrCat(page.indexes.back().name, "/", id);
      break;
    }
    const absl::Status usable = stored.ok() ? stored->usable : stored.status();
    page.indexes.push_back(usable.ok() ? std::move(stored->info)
                                       : IndexInfo{.name = *name, .error = usable.ToString()});
    for (const std::string& column : page.indexes.back().columns) {
      column_bytes += column.size() + kFramingOfColumn;
    }
  }

  const MutexLock lock(mutex_);
  std::erase_if(listings_, [&](const Listing& listing) { return listing.names == names; });
  if (!page.next_token.empty()) listings_.push_back({id, prefix, names});
  if (listings_.size() > kMaxKeptListings) listings_.pop_front();
  return page;
}

}  // namespace clserve
