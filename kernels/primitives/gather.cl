// Copies listed rows between a full array and a packed one, in units of UNIT.

#include "primitives/elements.cl"
#include "primitives/wide_loops.cl"

// The listed rows are scattered over memory, so a CPU asks for each this many rows early.
#define ROWS_AHEAD 8

// Row i of `packed` is row which[first + i] of `full`. `units` counts those of `packed`.
kernel void MoveRows(global UNIT* full, global UNIT* packed, global const uint* which, uint first,
                     ulong first_row, ulong row_units, ulong units, uint scatters) {
  // A GPU's work-item takes one unit at a time, and a CPU's a whole row.
  const ulong length = GPU_SHAPE ? 1 : row_units;
  FOR_EACH_ELEMENT(i, units / length) {
    const ulong row = GPU_SHAPE ? i / row_units : i;
    if (CPU_SHAPE && i + ROWS_AHEAD < units / length) {
      PrefetchBytes((size_t)(full + (first_row + which[first + i + ROWS_AHEAD]) * row_units),
                    min(row_units * sizeof(UNIT), 512UL));
    }
    global UNIT* in_packed = packed + i * length;
    global UNIT* in_full =
        full + (first_row + which[first + row]) * row_units + (i * length - row * row_units);
    global const UNIT* source = scatters ? in_packed : in_full;
    global UNIT* target = scatters ? in_full : in_packed;
    for (ulong unit = 0; unit < length; ++unit) target[unit] = source[unit];
  }
}

// Column j of `target` is column which[j] of `source`. Both are [rows, d], with `units` in all.
kernel void GatherColumns(global const UNIT* source, global UNIT* target, global const uint* which,
                          uint d, ulong units) {
  FOR_EACH_ELEMENT(i, units) target[i] = source[i - i % d + which[i % d]];
}
