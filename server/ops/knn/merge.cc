#include "server/ops/knn/merge.h"

#include "kernels/knn/merge.h"

namespace clserve::knn {

absl::Status Merger::Allocate(const Rows& queries, bool is_last, Ranking& ranking) const {
  const size_t real_bytes = queries.space.real_bytes();
  if (!ranking.indices) {
    ASSIGN_OR_RETURN(ranking.indices, queue_.Allocate(queries.count * k_ * SizeOf(index_type_)));
  }
  if (!ranking.values) {
    ASSIGN_OR_RETURN(ranking.values, queue_.Allocate(queries.count * k_ * real_bytes));
  }
  if (!is_last) {
    ASSIGN_OR_RETURN(ranking.limits, queue_.Allocate(queries.count * real_bytes));
  }
  return absl::OkStatus();
}

absl::Status Merger::Merge(const Ranking& earlier, const SearchTask& task,
                           const RowNumbering& numbering, const Ranking& merged,
                           Report report) const {
  const size_t places = task.queries.count * k_;
  const MergeArguments arguments{.first_row = numbering.first_row,
                                 .indices_offset = merged.indices_offset,
                                 .values_offset = merged.values_offset,
                                 .limit = task.limit,
                                 .places = static_cast<uint32_t>(places),
                                 .k = static_cast<uint32_t>(k_),
                                 .new_k = static_cast<uint32_t>(task.k),
                                 .report = report};
  Program program = task.queries.space.Reporting(Program("knn/merge.cl"));
  program.DefineType("REAL", task.queries.space.type).DefineType("INDEX", index_type_);
  const auto launch = [&](const char* kernel, size_t elements, const auto&... rest) {
    return queue_.Launch(program, kernel, ElementGrid(queue_.facts(), elements), arguments,
                         task.sums, task.rows, numbering.origins, numbering.ids, merged.values,
                         merged.indices, rest...);
  };
  if (!earlier.values && !merged.limits && task.k == k_) {
    return launch("ReportAlone", CeilDiv(places, 4));
  }
  return launch("Merge", places, earlier.values, earlier.indices, merged.limits);
}

}  // namespace clserve::knn
