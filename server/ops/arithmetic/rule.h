// Chooses the quickest arithmetic that gives exactly the result in docs/reference/multiply.md.
#pragma once

#include "common/tensor.h"
#include "kernels/arithmetic/rule.h"
#include "server/opencl/kernel.h"
#include "server/ops/arithmetic/formula.h"

namespace clserve::arithmetic {

// Makes the rule for a call that ResultType accepts, and adds the macros of
// kernels/arithmetic/rule.cl to `program`. `a` must not come after `b` in the order of DataType.
Rule DefineRule(DataType a, DataType b, const TensorSpec& output, const Formula& formula,
                Program& program);

}  // namespace clserve::arithmetic
