// Chooses the quickest arithmetic that gives exactly the result in docs/reference/multiply.md.
#pragma once

#include "common/tensor.h"
#include "kernels/arithmetic/rule.h"
#include "server/opencl/kernel.h"
#include "server/ops/arithmetic/formula.h"

namespace clserve::arithmetic {

// For a call that ResultType accepts, with `a` the lesser type. Adds to `program` the macros that
// kernels/arithmetic/rule.cl needs.
Rule DefineRule(DataType a, DataType b, const TensorSpec& output, const Formula& formula,
                Program& program);

}  // namespace clserve::arithmetic
