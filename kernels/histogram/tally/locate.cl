// Extends the cells of a histogram of several inputs by one input. A cell is the row-major number
// of a point's bins in the inputs so far, or OUTSIDE if it has missed the bins of any.
// HAS_CELLS is 0 for the first input.

#include "histogram/tally/batch.cl"

#define OUTSIDE UINT_MAX

INLINE uint NextCell(const Rule* rule, uint cell, uint slot) {
  return cell == OUTSIDE || slot >= rule->bins ? OUTSIDE : cell * rule->bins + slot;
}

BATCH_FUNCTION void LocatePiece(global const Stored* input, Piece piece, Rule rule,
                                global const Comparable* tree, global const uint* all_cells,
                                global uint* next_cells) {
  FOR_EACH_BATCH(batch, piece.count) {
    READ_BATCH(STORED, values, input + piece.first_value, batch)
    PrefetchBytes((size_t)(input + piece.first_value + batch.first + 2 * BATCH), BATCH * T_BYTES);
    uint slots[BATCH];
    FindSlots(RULE, &rule, tree, values, SIZE_OF(batch), slots);
#if HAS_CELLS
    READ_BATCH(uint, cells, all_cells, batch)
    FOR_EACH(i, SIZE_OF(batch)) slots[i] = NextCell(&rule, cells[i], slots[i]);
#else
    FOR_EACH(i, SIZE_OF(batch)) slots[i] = NextCell(&rule, 0, slots[i]);
#endif
#if GPU_SHAPE
    *(global CONCAT(uint, BATCH)*)(next_cells + batch.first) = CONCAT(vload, BATCH)(0, slots);
#else
    FOR_EACH(i, batch.count) next_cells[batch.first + i] = slots[i];
#endif
  }
}

// `next_cells` has room for whole batches.
kernel void Locate(global const Stored* restrict input, Piece piece, Rule rule,
                   global const Comparable* restrict tree, global const uint* restrict cells,
                   global uint* restrict next_cells) {
  LocatePiece(input, piece, rule, tree, cells, next_cells);
}
