// Fills a tile of the dense `output` with the products of views of `a` and `b`. A work-item handles
// one long range of positions, a BLOCK at a time, in vectors of 16. An input that is not laid out
// as the output is first copied to a block of private memory.

#define WIDE(type) CONCAT(type, 16)
#define TARGET_SPACE private
#include "multiply/rule.cl"
#include "view/cpu.cl"

INLINE bool IsDense(const View* view) { return view->carries == 0 && view->step == 1; }

kernel GROUP_OF(1) void Multiply(global const uchar* a, View a_view, global const uchar* b,
                                 View b_view, Rule rule, global OUT* restrict output, Tile tile) {
  const Index first = StartOf(&tile, get_global_id(0));
  const Index last = StartOf(&tile, get_global_id(0) + 1);
  Pattern a_pattern;
  Pattern b_pattern;
  FindPattern(&a_view, last - first, &a_pattern);
  FindPattern(&b_view, last - first, &b_pattern);

  WIDE(A) a_block[BLOCK / 16];
  WIDE(B) b_block[BLOCK / 16];
  WIDE(OUT) output_block[BLOCK / 16];
  Index a_good_until = 0;
  Index b_good_until = 0;
  for (Index start = first; start < last; start += BLOCK) {
    const Index stop = min(start + BLOCK, last);
    // A last vector that is not whole would reach past the buffers.
    const bool whole = stop % 16 == 0;
    const bool a_in_place = whole && IsDense(&a_view);
    const bool b_in_place = whole && IsDense(&b_view);
    if (!a_in_place && stop > a_good_until) {
      CopyView(a, A_BYTES, &a_view, &a_pattern, start, stop, (uchar*)a_block);
      a_good_until = RepeatsUntil(&a_view, start);
    }
    if (!b_in_place && stop > b_good_until) {
      CopyView(b, B_BYTES, &b_view, &b_pattern, start, stop, (uchar*)b_block);
      b_good_until = RepeatsUntil(&b_view, start);
    }

    for (Index i = 0; i < (stop - start + 15) / 16; ++i) {
      const Index vector = start / 16 + i;
      const WIDE(OUT) product = Product(
          a_in_place ? ((global const WIDE(A)*)a)[vector] : a_block[i],
          b_in_place ? ((global const WIDE(B)*)b)[vector] : b_block[i], &rule, rule.rounding);
      if (whole) {
        ((global WIDE(OUT)*)output)[vector] = product;
      } else {
        output_block[i] = product;
      }
    }
    if (!whole) {
      for (Index i = start; i < stop; ++i) output[i] = ((OUT*)output_block)[i - start];
    }
  }
}
