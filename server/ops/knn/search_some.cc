#include "server/ops/knn/search_some.h"

#include <algorithm>

#include "server/ops/knn/move_rows.h"

namespace clserve::knn {

absl::Status SearchSome(CommandQueue& queue, const SearchTask& task, const Buffer& which,
                        int64_t count, absl::FunctionRef<absl::Status(SearchTask&)> search) {
  const Space& space = task.queries.space;
  const size_t sums_bytes = task.k * space.real_bytes();
  const size_t rows_bytes = task.k * sizeof(uint32_t);
  const size_t per_query = space.row_bytes() + space.real_bytes() + sums_bytes + rows_bytes;
  const int64_t most = std::max<int64_t>(ScratchBytes(queue.facts()) / 2 / per_query, 1);
  for (RowList list{which}; list.first < count; list.first += most) {
    list.count = std::min(most, count - list.first);
    SearchTask some{.queries = {space, list.count},
                    .k = task.k,
                    .limit = task.limit,
                    .rescanned = task.rescanned};
    ASSIGN_OR_RETURN(some.queries.values,
                     PackRows(queue, task.queries.values, space.row_bytes(), list));
    if (task.limits) {
      ASSIGN_OR_RETURN(some.limits, PackRows(queue, task.limits, space.real_bytes(), list));
    }
    RETURN_IF_ERROR(some.AllocateResults(queue));
    RETURN_IF_ERROR(search(some));
    RETURN_IF_ERROR(MoveRows(queue, Move::kUnpack, task.sums, some.sums, sums_bytes, list));
    RETURN_IF_ERROR(MoveRows(queue, Move::kUnpack, task.rows, some.rows, rows_bytes, list));
  }
  return absl::OkStatus();
}

}  // namespace clserve::knn
