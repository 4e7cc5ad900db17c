// Copies listed rows between a full array and a packed one, in units of UNIT.

#include "primitives/elements.cl"

// Row i of `packed` is row which[first + i] of `full`. `units` counts those of `packed`.
kernel void MoveRows(global UNIT* full, global UNIT* packed, global const uint* which, uint first,
                     ulong first_row, ulong row_units, ulong units, uint scatters) {
  FOR_EACH_ELEMENT(i, units) {
    const ulong at = (first_row + which[first + i / row_units]) * row_units + i % row_units;
    if (scatters) {
      full[at] = packed[i];
    } else {
      packed[i] = full[at];
    }
  }
}

// Column j of `target` is column which[j] of `source`. Both are [rows, d], with `units` in all.
kernel void GatherColumns(global const UNIT* source, global UNIT* target, global const uint* which,
                          uint d, ulong units) {
  FOR_EACH_ELEMENT(i, units) target[i] = source[i - i % d + which[i % d]];
}
