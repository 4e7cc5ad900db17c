#include "server/ops/knn/query_page.h"

#include "server/ops/primitives/gather.h"

namespace clserve::knn {

absl::StatusOr<Buffer> QueriesOnDevice(CommandQueue& queue, Value& queries, int64_t first,
                                       int64_t count) {
  if (count == queries.spec().shape[0]) return queries.On(queue);
  const size_t row_bytes = queries.spec().shape[1] * SizeOf(queries.spec().dtype);
  ASSIGN_OR_RETURN(Buffer given, queue.Allocate(count * row_bytes));
  RETURN_IF_ERROR(queries.CopyTo(queue, first * row_bytes, count * row_bytes, given));
  return given;
}

absl::StatusOr<SearchTask> PrepareQueries(CommandQueue& queue, Preparer& preparer,
                                          const SearchSpec& spec, Buffer given, int64_t first,
                                          int64_t count) {
  if (!spec.query_columns.empty()) {
    ASSIGN_OR_RETURN(given,
                     GatherColumns(queue, given, spec.query_type, count, spec.query_columns));
  }
  ASSIGN_OR_RETURN(Rows rows, preparer.Prepare(queue, given, first, count));
  SearchTask task{.queries = std::move(rows), .limit = spec.limit};
  RETURN_IF_ERROR(preparer.MakeCoordinates(queue, given, task));
  return task;
}

}  // namespace clserve::knn
