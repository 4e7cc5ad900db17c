#include "server/ops/knn/query_page.h"

#include "server/ops/knn/known_good.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

// The host copies and checks this much in less time than it takes to queue a kernel.
constexpr size_t kMostBytesCheckedOnHost = 32 * kKiB;

}  // namespace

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
  ASSIGN_OR_RETURN(Rows rows, preparer.PreparePage(queue, given, first, count));
  SearchTask task{.queries = std::move(rows), .limit = spec.limit};
  RETURN_IF_ERROR(preparer.MakeCoordinates(queue, given, task));
  return task;
}

absl::StatusOr<std::optional<SearchTask>> TaskOfFewGoodQueries(CommandQueue& queue,
                                                               const SearchSpec& spec,
                                                               Value& queries) {
  const Space& space = spec.space;
  const TensorSpec& given = queries.spec();
  const bool are_measured_as_given = given.dtype == space.type && space.rule().keeps_rows() &&
                                     !space.has_parameters() && spec.query_columns.empty();
  if (!are_measured_as_given || given.bytes() > kMostBytesCheckedOnHost || queries.IsKept()) {
    return std::nullopt;
  }
  const auto place = queries.NearestTo(queue.device());
  const Bytes* on_host = std::get_if<Bytes>(&place);
  if (on_host == nullptr) return std::nullopt;
  // A client could change shared memory after it has been checked.
  const Tensor copy{given, Bytes::Allocate(given.bytes())};
  std::ranges::copy(on_host->span(), copy.data.data());
  if (!AreKnownGood(copy, spec.options)) return std::nullopt;
  ASSIGN_OR_RETURN(Buffer buffer, queue.Allocate(given.bytes()));
  RETURN_IF_ERROR(queue.Write(copy.data, buffer));
  return SearchTask{.queries = Rows(space, given.shape[0], std::move(buffer)), .limit = spec.limit};
}

}  // namespace clserve::knn
