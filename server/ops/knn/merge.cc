#include "server/ops/knn/merge.h"

namespace clserve::knn {
namespace {

MergeArguments MergeArgumentsOf(const SearchTask& task, int64_t k, const RowNumbering& numbering,
                                const Ranking& merged, Report report) {
  return {.first_row = numbering.first_row,
          .indices_offset = merged.indices_offset,
          .values_offset = merged.values_offset,
          .limit = task.limit,
          .places = static_cast<uint32_t>(task.queries.count * k),
          .k = static_cast<uint32_t>(k),
          .new_k = static_cast<uint32_t>(task.k),
          .report = report};
}

Program MergeProgram(const char* file, const SearchTask& task, DataType index_type) {
  Program program = task.queries.space.Reporting(Program(file));
  program.DefineType("REAL", task.queries.space.type).DefineType("INDEX", index_type);
  return program;
}

}  // namespace

MergeArguments FinalResults::ArgumentsFor(const SearchTask& task) const {
  return MergeArgumentsOf(task, task.k, numbering, ranking, report);
}

absl::Status FinalResults::ReportListed(CommandQueue& queue, const SearchTask& task,
                                        const Buffer& which, int64_t count) const {
  MergeArguments arguments = ArgumentsFor(task);
  arguments.places = count * task.k;
  return queue.Launch(MergeProgram("knn/merge.cl", task, DataType::kInt64), "ReportListed",
                      ElementGrid(queue.facts(), arguments.places), arguments, task.sums, task.rows,
                      numbering.origins, numbering.ids, ranking.values, ranking.indices, which);
}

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
  const MergeArguments arguments = MergeArgumentsOf(task, k_, numbering, merged, report);
  const auto launch = [&](const char* file, const char* kernel, size_t elements,
                          const auto&... rest) {
    return queue_.Launch(MergeProgram(file, task, index_type_), kernel,
                         ElementGrid(queue_.facts(), elements), arguments, task.sums, task.rows,
                         numbering.origins, numbering.ids, merged.values, merged.indices, rest...);
  };
  if (!earlier.values && !merged.limits && task.k == k_) {
    return launch("knn/report.cl", "ReportAlone", CeilDiv(places, 2));
  }
  return launch("knn/merge.cl", "Merge", places, earlier.values, earlier.indices, merged.limits);
}

}  // namespace clserve::knn
