#pragma once

#include <span>

#include "client/load/operation.h"
#include "reference/knn.h"

namespace clserve::load {

// What is wrong with the types and shapes of a search's results; empty if nothing.
std::string CheckShapes(const reference::Neighbours& found, const Shape& shape);

// Searches an index of random points. A scan of a large index for every query would take hours, so
// a check has two parts. A few queries of each case are scanned once, in Solve, and show that no
// nearer point was missed. Others, new at each check, are measured against only the points that
// came back, and show that those have the right distances and order.
class KnnOperation : public Operation {
 public:
  KnnOperation(const WorkloadOptions& options, Random& random);

  const Tensor* points() const override { return &points_; }
  absl::StatusOr<Answer> Call(const Request& request) const override;
  void Solve() override;

 private:
  std::string FindMistake(size_t which_case, const std::vector<Tensor>& outputs,
                          Random& random) const;
  std::string RemeasureRow(const Tensor& query, const reference::Neighbours& found) const;

  const Tensor points_;
  const KnnOptions options_;
  const Metric metric_;
  // Which queries of each case were scanned, and their answers, case after case.
  std::vector<int64_t> scanned_;
  reference::Neighbours expected_;
};

}  // namespace clserve::load
