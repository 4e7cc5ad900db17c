#include "tests/support/tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <limits>

namespace clserve {

int64_t RandomInt(Random& random, int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

Shape RandomShape(Random& random, int64_t elements) {
  Shape shape(RandomInt(random, 0, kMaxRank));
  for (int64_t& size : shape) {
    const int64_t most = RandomInt(random, 0, 2) == 0 ? 300 : 4;
    size = RandomInt(random, 1, std::min(most, elements));
    elements /= size;
  }
  std::shuffle(shape.begin(), shape.end(), random);
  return shape;
}

Shape RandomBroadcast(Random& random, Shape shape) {
  for (int64_t& size : shape) size = RandomInt(random, 0, 2) == 0 ? 1 : size;
  while (!shape.empty() && RandomInt(random, 0, 5) == 0) shape.erase(shape.begin());
  return shape;
}

Tensor RandomBits(Random& random, TensorSpec spec) {
  Tensor tensor = Tensor::Allocate(std::move(spec));
  for (size_t at = 0; at < tensor.data.size(); at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(tensor.data.data() + at, &word, std::min(sizeof(word), tensor.data.size() - at));
  }
  return tensor;
}

Tensor RandomAwkward(Random& random, const TensorSpec& spec) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tensor tensor = RandomBits(random, spec);
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    for (T& element : tensor.As<T>()) {
      const int64_t kind = RandomInt(random, 0, 7);
      if constexpr (std::is_integral_v<T>) {
        const int64_t bit = RandomInt(random, 0, 8 * sizeof(T) - 1);
        if (kind == 0) element = std::numeric_limits<T>::min();
        if (kind == 1) element = std::numeric_limits<T>::max();
        if (kind == 2) element = static_cast<T>(uint64_t{1} << bit);
        if (kind >= 5) element = static_cast<T>(element >> bit);
      } else {
        const double special[] = {kInfinity, -kInfinity, std::nan(""), 0.0, -0.0, 1e-40, 1e-7};
        if (kind == 0) element = static_cast<T>(special[RandomInt(random, 0, 6)]);
        if (kind >= 4) element = static_cast<T>(std::ldexp(RandomInt(random, -99, 99), -kind + 3));
      }
    }
  });
  return tensor;
}

Tensor RandomNormal(Random& random, TensorSpec spec) {
  Tensor tensor = Tensor::Allocate(std::move(spec));
  std::normal_distribution<double> normal;
  VisitDataType(tensor.spec.dtype, [&]<typename T>(T /*zero*/) {
    for (T& element : tensor.As<T>()) element = static_cast<T>(normal(random));
  });
  return tensor;
}

testing::AssertionResult SameTensor(const Tensor& actual, const Tensor& expected) {
  if (actual.spec != expected.spec) {
    return testing::AssertionFailure()
           << "got " << actual.spec.ToString() << "; expected " << expected.spec.ToString();
  }
  if (actual.data.view() == expected.data.view()) return testing::AssertionSuccess();
  const size_t width = SizeOf(actual.spec.dtype);
  for (int64_t i = 0; i < actual.spec.elements(); ++i) {
    if (std::memcmp(actual.data.data() + i * width, expected.data.data() + i * width, width) != 0 &&
        !(std::isnan(actual.At(i)) && std::isnan(expected.At(i)))) {
      return testing::AssertionFailure()
             << "element " << i << " of " << actual.spec.ToString() << " is "
             << std::setprecision(17) << actual.At(i) << "; expected " << expected.At(i);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace clserve
