#include "server/ops/knn/brute_force/in_pieces.h"

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/merge.h"

namespace clserve::knn {

absl::Status SearchInPieces(CommandQueue& queue, const Points& points, const SearchTask& task) {
  const Merger merger(queue, task.k, DataType::kUint32);
  Ranking best;
  return points.ForEachPiece(queue, [&](int64_t first, const Rows& piece) {
    int64_t counted_already = 0;
    SearchTask part = task;
    part.k = std::min(task.k, piece.count);
    part.rescanned = &counted_already;
    std::optional<Eligible> eligible;
    if (task.eligible != nullptr) {
      ASSIGN_OR_RETURN(eligible, task.eligible->Piece(queue, first, piece.count));
      part.eligible = &*eligible;
      part.k = std::min(task.k, eligible->count);
    }
    if (best.limits) part.limits = best.limits;
    if (part.k > 0) {
      RETURN_IF_ERROR(part.AllocateResults(queue));
      RETURN_IF_ERROR(MakeBruteForce({})->Search(queue, Points(piece), part));
    }

    const bool is_last = first + piece.count == points.count();
    Ranking merged = is_last ? Ranking{task.sums, task.rows} : Ranking{};
    RETURN_IF_ERROR(merger.Allocate(task.queries, is_last, merged));
    RETURN_IF_ERROR(merger.Merge(best, part, {first}, merged));
    best = merged;
    return absl::OkStatus();
  });
}

double StreamingSeconds(const DeviceFacts& facts, const Problem& problem, int64_t piece_rows) {
  const int64_t rows = std::min(piece_rows, problem.n);
  const double copying =
      static_cast<double>(rows * problem.fetched_row_bytes) * HostCostsOf(facts).streamed_byte;
  const double searching =
      BruteForceSeconds(facts, problem.space, rows, problem.m, std::min(problem.k, rows), false);
  return static_cast<double>(CeilDiv(problem.n, rows)) *
         (facts.is_cpu ? copying + searching : std::max(copying, searching));
}

}  // namespace clserve::knn
