// Runs `count` tasks of a pass (pass.h), from task `first` on. A task is up to kCpuColumns columns
// of one segment. The compiler vectorises the loops over columns.

#include "primitives/elements.cl"
#include "reduce/total.cl"

// Rows that are added at once, which saves loading and storing their columns' totals.
#define ROWS_AT_ONCE 4

// Combines the first `columns` of each row of `segment` into `totals`.
INLINE void CombineColumns(global const T* restrict input, Segment segment, ulong width,
                           ulong columns, TOTAL* restrict totals) {
  for (ulong i = 0; i < columns; ++i) totals[i] = EmptyTotal();
  ulong row = segment.begin;
  for (; row + (ROWS_AT_ONCE - 1) * width + columns <= segment.end; row += ROWS_AT_ONCE * width) {
    for (ulong i = 0; i < columns; ++i) {
      TOTAL total = totals[i];
#pragma unroll
      for (int j = 0; j < ROWS_AT_ONCE; ++j) {
        total = Combine(total, TotalOf(input[row + j * width + i]));
      }
      totals[i] = total;
    }
  }
  for (; row < segment.end; row += width) {
    const ulong present = min(columns, segment.end - row);
    for (ulong i = 0; i < present; ++i) totals[i] = Combine(totals[i], TotalOf(input[row + i]));
  }
}

#if FOLDED_COLUMNS
INLINE TOTAL CombineSegment(global const T* restrict input, Segment segment) {
  if (ORDER_MATTERS && FOLDED_COLUMNS > 1) {
    TOTAL totals[FOLDED_COLUMNS];
    CombineColumns(input, segment, FOLDED_COLUMNS, FOLDED_COLUMNS, totals);
    return Fold(totals, FOLDED_COLUMNS);
  }
  TOTAL total = EmptyTotal();
  for (ulong i = segment.begin; i < segment.end; ++i) total = Combine(total, TotalOf(input[i]));
  return total;
}
#endif

kernel GROUP_OF(1) void Reduce(global const T* restrict input, Pass pass, ulong first, ulong count,
                               global OUT* restrict output) {
  FOR_EACH_ELEMENT(i, count) {
    const ulong task = first + i;
#if FOLDED_COLUMNS
    output[task] = OutputOf(CombineSegment(input, SegmentOf(&pass, task)), &pass);
#else
    const ulong tasks_per_segment = (pass.width + kCpuColumns - 1) / kCpuColumns;
    const ulong number = task / tasks_per_segment;
    const ulong first_column = task % tasks_per_segment * kCpuColumns;
    const ulong columns = min(pass.width - first_column, (ulong)kCpuColumns);
    Segment segment = SegmentOf(&pass, number);
    segment.begin += first_column;
    TOTAL totals[kCpuColumns];
    CombineColumns(input, segment, pass.width, columns, totals);
    for (ulong column = 0; column < columns; ++column) {
      output[number * pass.width + first_column + column] = OutputOf(totals[column], &pass);
    }
#endif
  }
}
