#pragma once

#include "common/options.h"
#include "tests/support/tensors.h"

namespace clserve {

struct KnnResult;

// Data that has broken nearest-neighbour searches.
enum class DataKind {
  kNormal,
  // Tight clumps far apart.
  kClustered,
  // Many copies of a few rows.
  kDuplicated,
  // Small whole numbers, so that most distances tie.
  kLattice,
  // Along a line, in order.
  kSorted,
  // A million from the origin.
  kOffset,
  // One point and one query 10^12 times farther out than the rest.
  kOutlier,
  // Columns whose sizes differ by up to 10^8.
  kMixedScales,
};

inline constexpr DataKind kAllDataKinds[] = {
    DataKind::kNormal, DataKind::kClustered, DataKind::kDuplicated, DataKind::kLattice,
    DataKind::kSorted, DataKind::kOffset,    DataKind::kOutlier,    DataKind::kMixedScales,
};

const char* NameOf(DataKind kind);

struct KnnData {
  Tensor points;
  Tensor queries;
};

// `n` points and `m` queries of float32 or float64, none all zeros. Some queries equal a point.
KnnData MakeKnnData(Random& random, DataKind kind, DataType type, int64_t n, int64_t m, int64_t d);

// Float32 `rows` times `scale` plus `offset`, in another type. Integers are clamped to 0 to 255.
Tensor Converted(const Tensor& rows, DataType type, float scale, float offset);

// Whether `result` has the indices and the very bits of the naive reference.
testing::AssertionResult MatchesNaiveScan(const KnnResult& result, const KnnData& data,
                                          const KnnOptions& options,
                                          const IndexOptions& index = {});
inline testing::AssertionResult MatchesNaiveScan(const KnnResult& result, const KnnData& data,
                                                 const KnnOptions& options, Metric metric) {
  return MatchesNaiveScan(result, data, options, IndexOptions{metric});
}

}  // namespace clserve
