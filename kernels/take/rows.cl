// Copies the rows that `count` indices name, from index `first` on, to their places in `output`.
// ONE_UNIT says that a row is a single unit.

#include "primitives/elements.cl"
#include "primitives/wide_loops.cl"
#include "take/lookup.cl"

// A CPU prefetches the start of each row this many indices ahead.
#define LOOKAHEAD 16

kernel void Take(global const UNIT* restrict table, Lookup lookup,
                 global const INDEX* restrict indices, global UNIT* restrict output, ulong first,
                 ulong count, global Miss* miss) {
  const ulong row_units = ONE_UNIT ? 1 : lookup.row_units;
  indices += first;
  output += first * row_units;
  bool asked = false;
  ulong greatest_row = 0;
#if GPU_SHAPE
  // Neighbouring work-items write neighbouring units.
  FOR_EACH_ELEMENT(i, count * row_units) {
    const ulong row = RowOf(indices[i / row_units]);
    output[i] = ReadUnit(table, &lookup, row, row_units, i % row_units);
    asked = true;
    greatest_row = max(greatest_row, row);
  }
#else
  FOR_EACH_ELEMENT(i, count) {
    const ulong row = RowOf(indices[i]);
    if (!ONE_UNIT && INDEX_BYTES > 1) {
      const ulong later = RowOf(indices[min(i + LOOKAHEAD, count - 1)]);
      const ulong row_bytes = row_units * UNIT_BYTES;
      PrefetchBytes((size_t)table + later * row_bytes,
                    min(row_bytes, 256UL) + CACHE_LINE_BYTES - 1);
    }
    for (ulong unit = 0; unit < row_units; ++unit) {
      output[i * row_units + unit] = ReadUnit(table, &lookup, row, row_units, unit);
    }
    asked = true;
    greatest_row = max(greatest_row, row);
  }
#endif
  ReportMiss(&lookup, asked, greatest_row, miss);
}
