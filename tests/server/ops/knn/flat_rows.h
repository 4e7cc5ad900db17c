// Rows that lie near a flat of few dimensions, as real data does.
#pragma once

#include <cmath>

#include "server/opencl/device.h"
#include "tests/support/tensors.h"

namespace clserve {

// The size of an index of FlatRows that gets short rows as soon as it is made. A GPU screens so
// fast that they pay only with three times the points and coordinates that a CPU needs.
struct ShortenedSize {
  // A budget for this size, given one for a CPU's.
  size_t Budget(size_t on_cpu) const { return on_cpu * scale * scale; }

  bool on_gpu = SelectDevices("").value().front().kind.type == "gpu";
  int64_t scale = on_gpu ? 3 : 1;
  int64_t count = (1 << 17) * scale;
  int64_t d = 64 * scale;
};

struct Flat {
  // Flats with different numbers lie in different directions.
  int number = 0;
  int64_t dimensions = 6;
  // The deviation of each coordinate from the flat. Along it, that is about 1.
  double noise = 0.02;
  // Each value is then multiplied by the first, and moved by the second.
  double scale = 1;
  double offset = 0;
};

template <typename Real>
Tensor FlatRows(Random& random, int64_t count, int64_t d, const Flat& flat = {}) {
  Random directing(flat.number);
  const Tensor directions = RandomNormal(directing, {DataType::kFloat64, {flat.dimensions, d}});
  std::normal_distribution<double> normal(0, 1 / std::sqrt(flat.dimensions));
  std::uniform_real_distribution<double> noise(-1.7 * flat.noise, 1.7 * flat.noise);
  std::vector<Real> values;
  std::vector<double> row(d);
  for (int64_t i = 0; i < count; ++i) {
    for (double& value : row) value = noise(random);
    for (const double* direction = directions.As<double>().data();
         direction != std::to_address(directions.As<double>().end()); direction += d) {
      const double along = normal(random);
      for (int64_t j = 0; j < d; ++j) row[j] += along * direction[j];
    }
    for (const double value : row) values.push_back(value * flat.scale + flat.offset);
  }
  return Tensor::Of({count, d}, std::move(values));
}

// The values of float32 or float64 rows, as PrincipalAxes takes them.
inline std::vector<double> InFloat64(const Tensor& rows) {
  if (rows.spec.dtype == DataType::kFloat64) return ValuesOf<double>(rows);
  return {rows.As<float>().begin(), rows.As<float>().end()};
}

}  // namespace clserve
