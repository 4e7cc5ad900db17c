#pragma once

#include "tests/support/tensors.h"

namespace clserve {

// Three quarters of the elements lie between -5 and 105; the rest are any bits, if `wild`.
inline Tensor Sample(Random& random, const TensorSpec& spec, bool wild = true) {
  Tensor tensor = RandomBits(random, spec);
  std::uniform_real_distribution<double> near(IsSigned(spec.dtype) ? -5 : 0, 105);
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    for (T& element : tensor.As<T>()) {
      if (!wild || random() % 4 != 0) element = static_cast<T>(near(random));
    }
  });
  return tensor;
}

}  // namespace clserve
