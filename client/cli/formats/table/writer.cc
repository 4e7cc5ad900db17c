#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/table.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {

absl::StatusOr<Encoded> EncodeTable(const Tensor& tensor, char delimiter) {
  const TensorSpec& spec = tensor.spec;
  if (spec.rank() > 2) {
    return Invalid("a table has two axes, but this is ", spec.ToString(), "; write .npy");
  }
  const size_t columns = spec.rank() == 2 ? spec.shape[1] : 1;
  const size_t elements = spec.elements();
  // About the most that a number and its delimiter take.
  const size_t cell_bytes = 3 * SizeOf(spec.dtype) + 2;
  Encoded pieces(ThreadsFor(elements * cell_bytes, kTextShare));
  InParallel(pieces.size(), [&](size_t piece) {
    const size_t begin = elements * piece / pieces.size();
    const size_t end = elements * (piece + 1) / pieces.size();
    std::string text;
    text.reserve((end - begin) * cell_bytes);
    VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
      for (size_t i = begin; i < end; ++i) {
        AppendNumber(text, tensor.As<T>()[i]);
        text += (i + 1) % columns == 0 ? '\n' : delimiter;
      }
    });
    pieces[piece] = Bytes::Own(std::move(text));
  });
  return pieces;
}

}  // namespace clserve::cli
