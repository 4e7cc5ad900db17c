// Reads a table by indices of type INDEX, in units of type UNIT. With REFUSES_MISSES, an index
// outside the table is reported to the host.
//
// COPIES_TABLE is set for 8-bit indices if rows are one unit and there is nothing to report. A copy
// of the table with an entry for every possible index then makes the test of each index needless.

#include "kernels/take/lookup.h"

// A negative index becomes a row beyond any table.
INLINE ulong RowOf(INDEX index) { return (ulong)index; }

INLINE UNIT ReadUnit(global const UNIT* table, const Lookup* lookup, ulong row, ulong row_units,
                     ulong unit) {
  return row < lookup->rows ? table[row * row_units + unit] : (UNIT)lookup->fill;
}

// `greatest_row` is the greatest that this work-item was asked for, if it was `asked` for any.
INLINE void ReportMiss(const Lookup* lookup, bool asked, ulong greatest_row, global Miss* miss) {
  if (!REFUSES_MISSES || !asked || greatest_row < lookup->rows) return;
  atom_xchg(&miss->happened, (ulong)1);
  atom_xchg(&miss->index, greatest_row);
}
