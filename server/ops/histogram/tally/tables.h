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

// The same from a sample of float weights, with room to spare. Returns the sample's WeightRange, in
// which the kernel notes if a weight does not fit after all. Where reading all the weights is the
// better way, it sets nothing and returns null.
absl::StatusOr<Buffer> GuessWords(CommandQueue& queue, const TallySize& size,
                                  const TensorSpec& spec, const Buffer& weights, Tables& tables);

// The work-groups that add to the tables.
struct Groups {
  size_t size = 1;
  size_t most = 1;
  // A GPU's group has its counters in an array that the kernel declares, or else in an argument.
  int64_t declared_words = 0;
  // That cannot be empty.
  LocalBytes argument = {sizeof(uint32_t)};
};

// Sets the remaining fields, except `first_key`, so that the tables hold as many keys as fit.
Groups ChooseTables(const DeviceFacts& facts, const TallySize& size, Tables& tables);

// For a kernel that goes through `elements` in batches, and shares no table.
Grid BatchGrid(const DeviceFacts& facts, int64_t elements);
Grid TallyGrid(const DeviceFacts& facts, const Groups& groups, int64_t elements);

}  // namespace clserve::histogram
