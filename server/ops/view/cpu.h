#pragma once

#include <cstdint>

#include "server/ops/view/view.h"

namespace clserve {

// Mirrors View in kernels/view/cpu.cl. Offsets and strides are in bytes.
struct CpuView {
  static constexpr int kWindow = 16;

  enum class Rows : int64_t {
    kPicked,
    // They lie in the input as they do in the output.
    kLongRuns,
    // Each piece is 1, 2, 4 or 8 consecutive bytes in a cache line of its own. A whole window would
    // often fetch the next line too.
    kSparse,
  };

  // Which byte of its window each byte of a piece is.
  uint8_t picks[kWindow];
  // The window of the first piece, and the last one that lies within the input's buffer.
  int64_t origin;
  int64_t last_window;
  int64_t piece_bytes;
  int64_t piece_stride;
  // The last piece of a row may be cut short.
  int64_t row_bytes;
  // From a window to one that is worth prefetching.
  int64_t lookahead;
  Rows rows;
  // RepeatLength for blocks, in positions.
  int64_t repeat_length;
  // The axes along which the rows lie, innermost first.
  int64_t rank;
  Axis axes[kMaxRank];
};

// Mirrors Tile in kernels/view/cpu.cl, which describes the fields.
struct CpuTile {
  int64_t begin;
  int64_t end;
  int64_t length;
  int64_t streams;
};

// How a kernel of the CPU shape covers an output of `positions`, each of `bytes`.
class CpuLaunch {
 public:
  CpuLaunch(int64_t positions, int bytes) : positions_(positions), bytes_(bytes) {}

  // `file`, with the macros that kernels/view/cpu.cl needs.
  Program MakeProgram(std::string file) const;

  // `view` is not empty.
  CpuView MakeView(const View& view, const TensorSpec& input) const;

  absl::Status Run(CommandQueue& queue,
                   absl::FunctionRef<absl::Status(Grid, const CpuTile&)> launch) const;

 private:
  int64_t positions_;
  int bytes_;
};

}  // namespace clserve
