// Adds a piece of the input to the tables. It takes the last COORDINATES coordinates, which have
// one type and one kind of rule. MASKED, WEIGHTED and HAS_CELLS say which of the other arrays there
// are. A cell is the number of an element's histogram, or what locate.cl made of its earlier
// coordinates.

#include "histogram/tally/additions.cl"
#if GPU_SHAPE
#include "histogram/tally/add_gpu.cl"
#else
#include "histogram/tally/add_cpu.cl"
#endif

// With DECLARED_WORDS, the kernel's own array takes the place of `counters`.
kernel GROUP_OF(GROUP) void Tally(
    global const Stored* restrict x, Rule x_rule, global const Comparable* restrict x_tree,
    global const Stored* restrict y, Rule y_rule, global const Comparable* restrict y_tree,
    global const Stored* restrict z, Rule z_rule, global const Comparable* restrict z_tree,
    Piece piece, global const uint* restrict cells, global const uchar* restrict mask,
    global const W* restrict weights, Tables tables, global ulong* restrict all_tables,
    global WeightRange* restrict guess, local uint* counters) {
  const Sources sources = {
      .values = {x + piece.first_value, y + piece.first_value, z + piece.first_value},
      .rules = {&x_rule, &y_rule, &z_rule},
      .trees = {x_tree, y_tree, z_tree},
      .cells = cells,
      .mask = mask + piece.first_mask,
      .weights = weights + piece.first_weight,
      .tables = &tables,
      .guess = guess};
#if GPU_SHAPE
#if DECLARED_WORDS
  local uint declared_words[DECLARED_WORDS];
  counters = declared_words;
#endif
  local Handed handed[HANDS_OVER ? GROUP * BATCH : 1];
  AddPiece(&sources, piece.count, all_tables, counters, handed);
#else
  AddPiece(&sources, piece.count, all_tables);
#endif
}
