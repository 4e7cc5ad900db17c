#include "server/ops/knn/listed_queries.h"

#include <algorithm>

#include "server/ops/knn/memory_budget.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {

absl::Status SearchListedQueries(CommandQueue& queue, const SearchTask& task, const Buffer& which,
                                 int64_t count,
                                 absl::FunctionRef<absl::Status(SearchTask&)> search) {
  const Space& space = task.queries.space;
  const size_t exact_bytes = space.d * space.CoordinateBytes(task.residuals);
  const size_t sums_bytes = task.k * space.real_bytes();
  const size_t rows_bytes = task.k * sizeof(uint32_t);
  const size_t per_query =
      space.row_bytes() + exact_bytes + space.real_bytes() + sums_bytes + rows_bytes;
  // Each search within another gets half as much room, so all of them stay within ScratchBytes.
  const size_t room = ScratchBytes(queue.facts()) >> (task.depth + 1);
  const int64_t most = std::max<int64_t>(room / per_query, 1);
  for (RowList list{which}; list.first < count; list.first += most) {
    list.count = std::min(most, count - list.first);
    const auto gather = [&](const Buffer& all, size_t row_bytes) -> absl::StatusOr<Buffer> {
      return all ? GatherRows(queue, all, row_bytes, list) : Buffer();
    };
    SearchTask some = task;
    ++some.depth;
    some.queries.count = list.count;
    ASSIGN_OR_RETURN(some.queries.values, gather(task.queries.values, space.row_bytes()));
    ASSIGN_OR_RETURN(some.exact_queries, gather(task.exact_queries, exact_bytes));
    ASSIGN_OR_RETURN(some.limits, gather(task.limits, space.real_bytes()));
    RETURN_IF_ERROR(some.AllocateResults(queue));
    RETURN_IF_ERROR(search(some));
    RETURN_IF_ERROR(ScatterRows(queue, some.sums, sums_bytes, list, task.sums));
    RETURN_IF_ERROR(ScatterRows(queue, some.rows, rows_bytes, list, task.rows));
  }
  return absl::OkStatus();
}

}  // namespace clserve::knn
