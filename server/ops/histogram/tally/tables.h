// How large the tables of kernels/histogram/tally/tally.h are, and who adds to them.
#pragma once

#include <optional>

#include "common/tensor.h"
#include "kernels/histogram/tally/tally.h"
#include "server/opencl/command_queue.h"

namespace clserve::histogram {

// Words have room for the carries of this many float weights.
inline constexpr int64_t kMaxFloatWeights = int64_t{1} << (62 - kDigitBits);

struct TallySize {
  int64_t elements;
  int64_t keys;
  // Of the weights, if there are any.
  std::optional<DataType> weight_type;
};

// What the tables may take, whatever the weights are.
size_t MostTableBytes(const DeviceFacts& facts, const TallySize& size);

// Sets the fields of `tables` that say what a key's words are. For floats it reads all the
// weights, and waits for the queue.
absl::Status ChooseWords(CommandQueue& queue, const TensorSpec& spec, const Buffer& weights,
                         Tables& tables);

// Sets the remaining fields, except `first_key`, so that the tables hold as many keys as fit.
void ChooseTables(const DeviceFacts& facts, const TallySize& size, Tables& tables);

// The size of a group's copies in local memory. 0 on a CPU.
size_t LocalTableBytes(const DeviceFacts& facts, const TallySize& size, const Tables& tables);

// For a kernel that goes through `elements` in batches, and shares no table.
Grid BatchGrid(const DeviceFacts& facts, int64_t elements);
Grid TallyGrid(const DeviceFacts& facts, const Tables& tables, int64_t elements);

}  // namespace clserve::histogram
