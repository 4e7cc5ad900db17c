// Runs `count` tasks of a pass (pass.h), from task `first` on. A task is up to kCpuColumns columns
// of one segment. The compiler vectorises the loops over columns.

#include "primitives/wide_loops.cl"
#include "reduce/total.cl"

// Columns that are combined at once: a cache line of the input, or a vector of 16.
#define STRIP (T_BYTES == 1 ? 64 : T_BYTES == 2 ? 32 : 16)
// Combining this many rows at once saves loading and storing their columns' totals. But memory is
// quickest when it is read from front to back, so rows go one at a time where that saves little.
#define ROWS_AT_ONCE (T_BYTES == 1 ? 8 : 4)
#define LONG_ROW (8 * STRIP)
// How far ahead of the reading it prefetches, at least. Measured on Zen 5.
#define PREFETCH_BYTES 4096

// Combines `total` with `rows` elements of a column.
INLINE TOTAL CombineRows(TOTAL total, global const T* column, ulong width, int rows) {
  if (REDUCTION == SUM && T_BYTES == 1 && !ORDER_MATTERS) {
    // A vector holds twice as many of these as of totals.
    short sum = 0;
#pragma unroll
    for (int row = 0; row < rows; ++row) sum += column[row * width];
    return total + sum;
  }
#pragma unroll
  for (int row = 0; row < rows; ++row) total = Combine(total, TotalOf(column[row * width]));
  return total;
}

// Combines the first `columns` of each row of `segment` into `totals`, `rows` rows at a time.
INLINE void CombineColumns(global const T* restrict input, Segment segment, ulong width,
                           ulong columns, int rows, TOTAL* restrict totals) {
  for (ulong i = 0; i < columns; ++i) totals[i] = EmptyTotal();
  const ulong ahead = max(rows * width, (ulong)PREFETCH_BYTES / T_BYTES);
  ulong row = segment.begin;
  for (; row + (rows - 1) * width + columns <= segment.end; row += rows * width) {
    ulong first = 0;
    for (; first + STRIP <= columns; first += STRIP) {
      global const T* strip = input + row + first;
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        PrefetchBytes((size_t)(strip + i * width + ahead), STRIP * T_BYTES);
      }
      IN_VECTORS_OF(STRIP)
      for (int i = 0; i < STRIP; ++i) {
        totals[first + i] = CombineRows(totals[first + i], strip + i, width, rows);
      }
    }
    for (ulong i = first; i < columns; ++i)
      totals[i] = CombineRows(totals[i], input + row + i, width, rows);
  }
  for (; row < segment.end; row += width) {
    const ulong present = min(columns, segment.end - row);
    for (ulong i = 0; i < present; ++i) totals[i] = Combine(totals[i], TotalOf(input[row + i]));
  }
}

#if FOLDED_COLUMNS
INLINE void RunTask(global const T* restrict input, const Pass* pass, ulong task,
                    global OUT* restrict output) {
  const Segment segment = SegmentOf(pass, task);
  TOTAL total = EmptyTotal();
  if (FOLDED_COLUMNS >= (ORDER_MATTERS ? 2 : STRIP)) {
    TOTAL totals[2 * FOLDED_COLUMNS];
    // These totals stay in registers.
    CombineColumns(input, segment, FOLDED_COLUMNS, FOLDED_COLUMNS, 1, totals);
    if (ORDER_MATTERS) {
      total = Fold(totals, FOLDED_COLUMNS);
    } else {
      for (int i = 0; i < FOLDED_COLUMNS; ++i) total = Combine(total, totals[i]);
    }
  } else {
    for (ulong i = segment.begin; i < segment.end; ++i) total = Combine(total, TotalOf(input[i]));
  }
  output[task] = OutputOf(total, pass);
}
#else
INLINE void RunTask(global const T* restrict input, const Pass* pass, ulong task,
                    global OUT* restrict output) {
  const ulong tasks_per_segment = (pass->width + kCpuColumns - 1) / kCpuColumns;
  const ulong number = task / tasks_per_segment;
  const ulong first_column = task % tasks_per_segment * kCpuColumns;
  const ulong columns = min(pass->width - first_column, (ulong)kCpuColumns);
  Segment segment = SegmentOf(pass, number);
  segment.begin += first_column;
  TOTAL totals[kCpuColumns];
  // Only the totals of a sum are wider than its elements.
  if (REDUCTION != SUM && columns >= LONG_ROW) {
    CombineColumns(input, segment, pass->width, columns, 1, totals);
  } else {
    CombineColumns(input, segment, pass->width, columns, ROWS_AT_ONCE, totals);
  }
  output += number * pass->width + first_column;
  for (ulong i = 0; i < columns; ++i) output[i] = OutputOf(totals[i], pass);
}
#endif

WIDE_FUNCTION void RunTasks(global const T* restrict input, Pass pass, Run tasks,
                            global OUT* restrict output) {
  for (ulong task = tasks.begin; task < tasks.end; ++task) RunTask(input, &pass, task, output);
}

kernel GROUP_OF(1) void Reduce(global const T* restrict input, Pass pass, ulong first, ulong count,
                               global OUT* restrict output) {
  RunTasks(input, pass, OwnRun(first, count, 1), output);
}
