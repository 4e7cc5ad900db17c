// Fills positions [begin, end) of the dense `output` with the products of views of `a` and `b`.
// A work-item handles RUN consecutive positions, a block at a time, in vectors of 16. An input
// that is not laid out as the output is first copied to a block of private memory.

#define WIDE(type) CONCAT(type, 16)
#define TARGET_SPACE private
#include "multiply/rule.cl"
#include "view/cpu.cl"

// A whole number of vectors, and of pixels of 1 to 6 channels. It divides RUN.
#define BLOCK 1920

INLINE bool IsDense(const View* view) { return view->carries == 0 && view->step == 1; }

// Whether every block of a broadcast input is the same, as with a scalar or a gain per channel.
INLINE bool BlocksRepeat(const View* view) {
  const Index period = view->carries == 0 ? 1 : view->carry[view->carries - 1].period;
  return BLOCK % period == 0 && OffsetOf(view, period) == OffsetOf(view, 0);
}

kernel GROUP_OF(1) void Multiply(global const uchar* a, View a_view, global const uchar* b,
                                 View b_view, Rule rule, global OUT* restrict output, ulong begin,
                                 ulong end) {
  const Index first = RunBegin(begin);
  const Index last = min(first + RUN, end);
  Pattern a_pattern;
  Pattern b_pattern;
  FindPattern(&a_view, last - first, &a_pattern);
  FindPattern(&b_view, last - first, &b_pattern);
  const bool a_repeats = BlocksRepeat(&a_view);
  const bool b_repeats = BlocksRepeat(&b_view);

  WIDE(A) a_block[BLOCK / 16];
  WIDE(B) b_block[BLOCK / 16];
  WIDE(OUT) output_block[BLOCK / 16];
  for (Index start = first; start < last; start += BLOCK) {
    const Index stop = min(start + BLOCK, last);
    // A last vector that is not whole would reach past the buffers.
    const bool whole = stop % 16 == 0;
    const bool a_in_place = whole && IsDense(&a_view);
    const bool b_in_place = whole && IsDense(&b_view);
    if (!a_in_place && (start == first || !a_repeats)) {
      CopyView(a, A_BYTES, &a_view, &a_pattern, start, stop, (uchar*)a_block);
    }
    if (!b_in_place && (start == first || !b_repeats)) {
      CopyView(b, B_BYTES, &b_view, &b_pattern, start, stop, (uchar*)b_block);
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
