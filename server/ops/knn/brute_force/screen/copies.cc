#include "server/ops/knn/brute_force/screen/copies.h"

#include <map>
#include <string_view>

#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

// A row is common if it occurs kCommonSightings times in the sample. That finds the rows that make
// up more than about a hundredth of the points.
constexpr int64_t kMaxSample = 512;
constexpr int kCommonSightings = 4;

// The common rows, end to end.
template <typename Real>
absl::StatusOr<std::vector<Real>> CommonRows(CommandQueue& queue, const Points& points) {
  const int64_t d = points.space().d;
  const int64_t fitting = ScratchBytes(queue.facts()) / 2 / points.space().row_bytes();
  const int64_t count = std::clamp<int64_t>(fitting, 1, std::min(points.count(), kMaxSample));
  ASSIGN_OR_RETURN(std::vector<Real> sample, points.ReadSample<Real>(queue, count));
  // Rows are compared by their bytes, since words of bits are not numbers. In rows that are, -0
  // first becomes 0.
  if (points.space().rule().screen != kProofOfBits) std::ranges::replace(sample, Real{0}, Real{0});
  std::map<std::string_view, int> sightings;
  std::vector<Real> common;
  for (auto row = sample.begin(); row != sample.end(); row += d) {
    const std::string_view bytes(reinterpret_cast<const char*>(&*row), d * sizeof(Real));
    if (++sightings[bytes] == kCommonSightings) {
      common.insert(common.end(), row, row + d);
    }
  }
  return common;
}

template <typename Real>
absl::StatusOr<Copies> FindCopiesOf(CommandQueue& queue, const Points& points) {
  ASSIGN_OR_RETURN(std::vector<Real> rows, CommonRows<Real>(queue, points));
  if (rows.empty()) return Copies{};
  const auto d = static_cast<uint32_t>(points.space().d);
  const auto common_count = static_cast<uint32_t>(rows.size() / d);
  ASSIGN_OR_RETURN(const Buffer common, queue.Upload(std::move(rows)));
  Copies found;
  ASSIGN_OR_RETURN(found.earlier, queue.Allocate(points.count() * sizeof(uint32_t)));
  const auto label_rows = [&](int64_t first, const Rows& piece) {
    return queue.Launch(piece.MakeProgram("knn/brute_force/screen/copies.cl"), "LabelCopies",
                        ElementGrid(queue.facts(), piece.count), piece.values,
                        static_cast<uint32_t>(first), static_cast<uint32_t>(piece.count), d, common,
                        common_count, found.earlier);
  };
  RETURN_IF_ERROR(points.on_device() ? label_rows(0, *points.on_device())
                                     : points.ForEachPiece(queue, label_rows));

  // Replaces each row's label by the number of earlier rows that have the same one.
  ASSIGN_OR_RETURN(std::vector<uint32_t> labels,
                   queue.Fetch<uint32_t>(found.earlier, points.count()));
  std::vector<uint32_t> seen(common_count);
  for (uint32_t& label : labels) label = label < common_count ? seen[label]++ : 0;
  found.most = std::ranges::max(labels);
  RETURN_IF_ERROR(queue.Write(Bytes::Own(std::move(labels)), found.earlier));
  return found;
}

}  // namespace

absl::StatusOr<Copies> FindCopies(CommandQueue& queue, const Points& points) {
  return points.space().type == DataType::kFloat32 ? FindCopiesOf<float>(queue, points)
                                                   : FindCopiesOf<double>(queue, points);
}

}  // namespace clserve::knn
