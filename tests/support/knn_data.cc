#include "tests/support/knn_data.h"

#include <algorithm>
#include <cmath>

#include "client/cpp/client.h"
#include "reference/knn.h"

namespace clserve {
namespace {

// Draws the rows of one kind of data, for points and queries alike.
class KnnRowSource {
 public:
  KnnRowSource(Random& random, DataKind kind, int64_t d)
      : random_(random), kind_(kind), d_(d), centres_(kCentres * d) {
    for (double& value : centres_) value = normal_(random_);
  }

  std::vector<double> Draw(int64_t count) {
    std::vector<double> values;
    values.reserve(count * d_);
    for (int64_t row = 0; row < count; ++row) {
      const double* centre = &centres_[RandomInt(random_, 0, kCentres - 1) * d_];
      const bool is_outlier = kind_ == DataKind::kOutlier && row == count / 2;
      for (int64_t j = 0; j < d_; ++j) {
        const double value = Coordinate(j, centre[j], static_cast<double>(row) / count);
        values.push_back(is_outlier ? value * 1e12 : value);
      }
    }
    return values;
  }

 private:
  static constexpr int64_t kCentres = 5;

  double Coordinate(int64_t column, double centre, double progress) {
    switch (kind_) {
      case DataKind::kClustered:
        return 10 * centre + 0.1 * normal_(random_);
      case DataKind::kDuplicated:
        return centre;
      case DataKind::kLattice:
        return static_cast<double>(RandomInt(random_, 1, 4));
      case DataKind::kSorted:
        return 1 + 1000 * progress * centres_[column] + 0.001 * normal_(random_);
      case DataKind::kOffset:
        return 1e6 + normal_(random_);
      case DataKind::kMixedScales:
        return normal_(random_) * std::pow(10.0, 4 - column * 5 % 9);
      case DataKind::kNormal:
      case DataKind::kOutlier:
        break;
    }
    return normal_(random_);
  }

  Random& random_;
  const DataKind kind_;
  const int64_t d_;
  std::normal_distribution<double> normal_;
  std::vector<double> centres_;
};

Tensor KnnRowsAs(DataType type, int64_t d, std::vector<double> values) {
  const Shape shape = {static_cast<int64_t>(values.size()) / d, d};
  if (type == DataType::kFloat64) return Tensor::Of(shape, std::move(values));
  return Tensor::Of(shape, std::vector<float>(values.begin(), values.end()));
}

}  // namespace

const char* NameOf(DataKind kind) {
  constexpr const char* kNames[] = {"normal", "clustered", "duplicated", "lattice",
                                    "sorted", "offset",    "outlier",    "mixed_scales"};
  return kNames[static_cast<int>(kind)];
}

KnnData MakeKnnData(Random& random, DataKind kind, DataType type, int64_t n, int64_t m, int64_t d) {
  KnnRowSource source(random, kind, d);
  std::vector<double> points = source.Draw(n);
  std::vector<double> queries = source.Draw(m);
  for (int64_t query = 3; query < m; query += 7) {
    std::copy_n(&points[RandomInt(random, 0, n - 1) * d], d, &queries[query * d]);
  }
  return {KnnRowsAs(type, d, std::move(points)), KnnRowsAs(type, d, std::move(queries))};
}

Tensor Converted(const Tensor& rows, DataType type, float scale, float offset) {
  return VisitDataType(type, [&]<typename T>(T /*zero*/) {
    std::vector<T> values;
    for (const float value : rows.As<float>()) {
      const float moved = value * scale + offset;
      values.push_back(T(IsFloat(type) ? moved : std::clamp(moved, 0.0F, 255.0F)));
    }
    return Tensor::Of(rows.spec.shape, std::move(values));
  });
}

testing::AssertionResult MatchesNaiveScan(const KnnResult& result, const KnnData& data,
                                          const KnnOptions& options, const IndexOptions& index) {
  const reference::Neighbours expected = reference::Knn(data.points, data.queries, options, index);
  testing::AssertionResult same = SameTensor(result.indices.tensor(), expected.indices);
  if (!same) return same << " (indices)";
  return SameTensor(result.distances.tensor(), expected.distances) << " (distances)";
}

}  // namespace clserve
