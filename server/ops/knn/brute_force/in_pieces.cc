#include "server/ops/knn/brute_force/in_pieces.h"

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/cost_profile.h"

namespace clserve::knn {

absl::Status PieceByPiece::Add(const Points& piece, Searcher& searcher, const Eligible* eligible,
                               int64_t& rescanned) {
  SearchTask part = task_;
  part.k = std::min(task_.k, eligible != nullptr ? eligible->count : piece.count());
  part.eligible = eligible;
  part.rescanned = &rescanned;
  if (best_.limits) part.limits = best_.limits;
  if (part.k > 0) {
    RETURN_IF_ERROR(part.AllocateResults(queue_));
    RETURN_IF_ERROR(searcher.Search(queue_, piece, part));
  }

  const int64_t first = std::exchange(added_, added_ + piece.count());
  const bool is_last = added_ == count_;
  Ranking merged = is_last ? Ranking{task_.sums, task_.rows} : Ranking{};
  RETURN_IF_ERROR(merger_.Allocate(task_.queries, is_last, merged));
  RETURN_IF_ERROR(merger_.Merge(best_, part, {first}, merged));
  best_ = merged;
  return absl::OkStatus();
}

absl::Status SearchInPieces(CommandQueue& queue, const Points& points, const SearchTask& task) {
  PieceByPiece search(queue, task, points.count());
  int64_t counted_already = 0;
  return points.ForEachPiece(queue, [&](int64_t first, const Rows& piece) {
    std::optional<Eligible> eligible;
    if (task.eligible != nullptr) {
      ASSIGN_OR_RETURN(eligible, task.eligible->Piece(queue, first, piece.count));
    }
    return search.Add(Points(piece), *MakeBruteForce({}), eligible ? &*eligible : nullptr,
                      counted_already);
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
