#include "server/ops/knn/spread/device_shares.h"

#include "server/base/id_issuer.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/validate.h"

namespace clserve::knn {
namespace {

// How many rows of such an index the device can search without streaming any.
int64_t RowsThatStay(const DeviceFacts& facts, const SegmentSpec& index) {
  const size_t all = SegmentLayout(facts, index).KeptBytes(index.count);
  const double fraction = static_cast<double>(ResidentBytes(facts)) / static_cast<double>(all + 1);
  return static_cast<int64_t>(std::min(fraction, 1.0) * static_cast<double>(index.count));
}

}  // namespace

Reach ReachOf(const IndexInfo& index, int64_t rows, std::span<const Device* const> devices,
              bool is_in_group) {
  const bool has_group = is_in_group && !index.name.empty() && !IdIssuer::LooksLikeId(index.name);
  if (rows == 0 || (devices.size() == 1 && !has_group)) return Reach::kOneDevice;
  absl::StatusOr<SegmentSpec> spec = CheckPoints(index.points, std::nullopt, index.options);
  if (!spec.ok()) return Reach::kOneDevice;
  spec->count = rows;
  spec->has_ids = index.has_ids;
  int64_t on_one = 0;
  int64_t on_all = 0;
  for (const Device* device : devices) {
    const int64_t staying = index.options.spread ? 0 : RowsThatStay(device->facts(), *spec);
    on_one = std::max(on_one, staying);
    on_all += staying;
  }
  if (has_group && on_all < rows) return Reach::kGroup;
  return devices.size() > 1 && on_one < rows ? Reach::kDevices : Reach::kOneDevice;
}

std::vector<RowShare> DealToDevices(const RowShare& share, std::span<const Device* const> devices) {
  size_t total = 0;
  for (const Device* device : devices) total += device->facts().budget_bytes;
  std::vector<RowShare> shares;
  size_t dealt = 0;
  for (const Device* device : devices) {
    RowShare& own = shares.emplace_back(share);
    own.from = static_cast<double>(dealt) / static_cast<double>(total);
    dealt += device->facts().budget_bytes;
    own.to = static_cast<double>(dealt) / static_cast<double>(total);
  }
  return shares;
}

}  // namespace clserve::knn
