#pragma once

#include "common/options.h"
#include "common/tensor.h"

namespace clserve::reference {

struct Neighbours {
  Tensor indices;
  Tensor distances;
};

// Measures every point from each query as docs/reference/knn.md defines it, and sorts. The request
// must be one that the server accepts. Indices are rows of `points`.
Neighbours Knn(const Tensor& points, const Tensor& queries, const KnnOptions& options,
               const IndexOptions& index = {});
inline Neighbours Knn(const Tensor& points, const Tensor& queries, const KnnOptions& options,
                      Metric metric) {
  return Knn(points, queries, options, IndexOptions{metric});
}

}  // namespace clserve::reference
