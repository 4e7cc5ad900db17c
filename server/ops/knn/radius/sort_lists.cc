#include "server/ops/knn/radius/sort_lists.h"

#include "server/ops/knn/tree/walk.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// A GPU sorts lists of up to this mean length with one warp each, and others with a wide group.
constexpr int64_t kShortList = 128;
constexpr int64_t kWarpItems = 32;
constexpr int64_t kWideGroupItems = 256;
// The work-items that a compute unit runs at once.
constexpr int64_t kResidentItems = 2048;
// A list with up to this many entries for each work-item is always sorted by a single group.
constexpr int64_t kEntriesPerItem = 64;
// A longer list gets one group for every so many entries.
constexpr int64_t kEntriesPerShare = kWarpItems * kEntriesPerItem;

// Sorts the lists of over `longest` entries, with a launch for each step of the network.
absl::Status SortLongLists(CommandQueue& queue, const Program& program, const ListPage& page,
                           int64_t longest) {
  if (page.longest <= longest) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<int64_t> offsets,
                   queue.Fetch<int64_t>(page.offsets, page.queries + 1));
  std::vector<SortingShare> shares;
  uint32_t greatest_size = 0;
  for (int64_t query = 0; query < page.queries; ++query) {
    const auto size = static_cast<uint32_t>(offsets[query + 1] - offsets[query]);
    if (size <= longest) continue;
    greatest_size = std::max(greatest_size, size);
    const auto begin = static_cast<uint32_t>(offsets[query] - offsets[0]);
    const uint32_t groups = size / kEntriesPerShare;
    for (uint32_t i = 0; i < groups; ++i) shares.push_back({begin, size, i, groups});
  }
  if (shares.empty()) return absl::OkStatus();
  const Grid grid{shares.size(), kWideGroupItems};
  ASSIGN_OR_RETURN(const Buffer on_device, queue.Upload(std::move(shares)));
  for (uint32_t sorted = 1; sorted < greatest_size; sorted *= 2) {
    RETURN_IF_ERROR(queue.EndTile());
    for (uint32_t gap = sorted; gap > 0; gap /= 2) {
      RETURN_IF_ERROR(
          queue.Launch(program, "SortLongLists", grid, on_device, sorted, gap, page.entries));
    }
  }
  return absl::OkStatus();
}

}  // namespace

size_t SortingBytes(int64_t length) { return length / kEntriesPerShare * sizeof(SortingShare); }

absl::Status SortLists(CommandQueue& queue, const Program& program, const ListPage& page) {
  const DeviceFacts& facts = queue.facts();
  if (!HasGpuShape(facts)) {
    return queue.Launch(program, "SortLists", GridOfQueries(facts, page.queries), page.offsets,
                        static_cast<uint32_t>(page.queries), page.entries);
  }
  const int64_t items = page.length <= kShortList * page.queries ? kWarpItems : kWideGroupItems;
  // With a longer list, one group would still be at work when the device has finished all the rest.
  const int64_t longest =
      items * std::max(kEntriesPerItem, page.length / (kResidentItems * facts.compute_units));
  const Grid grid{static_cast<size_t>(page.queries), static_cast<size_t>(items)};
  RETURN_IF_ERROR(queue.Launch(program, "SortLists", grid, page.offsets,
                               static_cast<uint32_t>(longest), page.entries));
  return SortLongLists(queue, program, page, longest);
}

}  // namespace clserve::knn
