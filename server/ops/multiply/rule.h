// Chooses the quickest arithmetic that gives a product exactly as docs/multiply.md defines it.
#pragma once

#include "common/array_options.h"
#include "common/tensor.h"
#include "kernels/multiply/rule.h"
#include "server/opencl/kernel.h"

namespace clserve::multiply {

// For a call that ProductType accepts, with `a` the lesser type. Adds to `program` the macros that
// kernels/multiply/rule.cl needs.
Rule DefineRule(DataType a, DataType b, const TensorSpec& output, const MultiplyOptions& options,
                Program& program);

}  // namespace clserve::multiply
