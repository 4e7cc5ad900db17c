#include "reference/take.h"

#include "reference/elements.h"

namespace clserve::reference {

Tensor Take(const Tensor& table, const Tensor& indices, const TakeOptions& options) {
  const Shape entry(table.spec.shape.begin() + 1, table.spec.shape.end());
  const int64_t width = TensorSpec{.shape = entry}.elements();
  TensorSpec spec{table.spec.dtype, indices.spec.shape, table.spec.fraction_bits};
  spec.shape.insert(spec.shape.end(), entry.begin(), entry.end());
  Tensor output = Tensor::Allocate(spec);
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    for (int64_t i = 0; i < spec.elements(); ++i) {
      const ExactNumber index = ExactElement(indices, i / width);
      const bool is_inside = index >= 0 && index < table.spec.shape[0];
      output.As<T>()[i] = is_inside ? table.As<T>()[static_cast<int64_t>(index) * width + i % width]
                                    : static_cast<T>(options.fill.value());
    }
  });
  return output;
}

}  // namespace clserve::reference
