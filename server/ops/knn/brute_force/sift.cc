#include "server/ops/knn/brute_force/sift.h"

#include "kernels/knn/brute_force/sift.h"

namespace clserve::knn {
namespace {

// Bounds how far a rough sum may be above the exact rule's, as a share of it. Each term of a rough
// sum is rounded up to d times. A step of the Minkowski metric is within 16 roundings.
double RoughExcess(const Space& space) {
  if (space.rule().term == P_NORM) return 32 * space.sum_rounding();
  return 2 * (static_cast<double>(space.d) * space.roundoff() + space.sum_rounding());
}

}  // namespace

absl::Status Sift(CommandQueue& queue, const Rows& points, const SearchTask& task, const Pass& pass,
                  int64_t begin, int64_t end, int64_t capacity) {
  const Space& space = points.space;
  const SiftArguments arguments{
      .widening = 1 + RoughExcess(space),
      .underflow = 2 * static_cast<double>(space.d + 16) * space.smallest_real(),
      .first_query = static_cast<uint32_t>(pass.first),
      .queries = static_cast<uint32_t>(pass.count),
      .begin = static_cast<uint32_t>(begin),
      .end = static_cast<uint32_t>(end),
      .point_count = static_cast<uint32_t>(points.count),
      .d = static_cast<uint32_t>(space.d),
      .capacity = static_cast<uint32_t>(capacity)};
  const size_t points_of_item = HasGpuShape(queue.facts()) ? 4 : 16;
  const Grid grid{
      CeilDiv<size_t>(pass.count, kSiftedQueries) * CeilDiv<size_t>(end - begin, kSiftedPoints),
      kSiftedPoints / points_of_item * kSiftedQueries / kQueriesOfSiftingItem};
  Program program = task.ReadingQueries(points.MakeProgram("knn/brute_force/sift.cl"));
  return queue.Launch(program.Define("WIDTH", points_of_item), "Sift", grid, arguments,
                      task.coordinates(), points.values, task.eligible_bits(), pass.progress,
                      pass.lists);
}

}  // namespace clserve::knn
