// Fills a tile of the dense `output` by applying the rule to views of `a` and `b`. A work-item
// handles one long range of positions, a block at a time (primitives/view/cpu.cl), in vectors
// of 16.

#define WIDE(type) CONCAT(type, 16)
#include "arithmetic/rule.cl"
#include "primitives/view/cpu.cl"

// Integers take too many instructions for the processor to look this far ahead by itself.
// Measured on Zen 3.
#define PREFETCH_BYTES 1024

typedef WIDE(OUT) Results;

// An input, and the last block read from it.
typedef struct {
  const uchar* data;
  const CpuView* view;
  const uchar* block;
  // Blocks that end by this position have the same elements.
  long good_until;
} Input;

// A block that is not whole is always copied, since its last vector could reach past the input.
INLINE void Advance(Input* input, int bytes, long start, long count, uchar* buffer) {
  if (start + count <= input->good_until) return;
  input->block =
      ReadBlock(input->data, input->view, start * bytes, count * bytes, count == BLOCK, buffer);
  input->good_until = (start / input->view->repeat_length + 1) * input->view->repeat_length;
}

INLINE void CombineVectors(const uchar* a, const uchar* b, Rule rule, long count, bool streams,
                           Results* results) {
#pragma unroll 1
  for (long i = 0; i < count; ++i) {
    WIDE(A) a_vector;
    WIDE(B) b_vector;
    __builtin_memcpy(&a_vector, a + i * sizeof(a_vector), sizeof(a_vector));
    __builtin_memcpy(&b_vector, b + i * sizeof(b_vector), sizeof(b_vector));
    if (!OUT_IS_FLOAT) {
      __builtin_prefetch(a + i * sizeof(a_vector) + PREFETCH_BYTES);
      __builtin_prefetch(b + i * sizeof(b_vector) + PREFETCH_BYTES);
    }
    const Results result = Result(a_vector, b_vector, rule);
    if (streams) {
      __builtin_nontemporal_store(result, &results[i]);
    } else {
      // Without `volatile`, the compiler merges the two stores into a plain one.
      *(volatile Results*)&results[i] = result;
    }
  }
}

// Compiles a separate loop for each rounding and overflow that can matter, and runs the rule's.
INLINE void CombineBlock(const uchar* a, const uchar* b, Rule rule, long count, bool streams,
                         Results* results) {
#pragma unroll
  for (int rounding = kToNearestEven; rounding <= (ROUNDS ? kToZero : kToNearestEven); ++rounding) {
    if (ROUNDS && rounding != rule.rounding) continue;
    if (B_IS_FLOAT || rule.saturates) {
      CombineVectors(a, b, WithModes(rule, rounding, true), count, streams, results);
    } else {
      CombineVectors(a, b, WithModes(rule, rounding, false), count, streams, results);
    }
  }
}

OUT_OF_LINE void CombineRange(Input a, Input b, Rule rule, long first, long last, bool streams,
                              OUT* output) {
  BLOCK_BUFFER(a_buffer, A);
  BLOCK_BUFFER(b_buffer, B);
  Results last_block[BLOCK / 16];
  for (long start = first; start < last; start += BLOCK) {
    const long count = min(last - start, (long)BLOCK);
    Advance(&a, A_BYTES, start, count, a_buffer);
    Advance(&b, B_BYTES, start, count, b_buffer);
    CombineBlock(a.block, b.block, rule, (count + 15) / 16, streams,
                 count == BLOCK ? (Results*)(output + start) : last_block);
    if (count < BLOCK) __builtin_memcpy(output + start, last_block, count * OUT_BYTES);
  }
}

kernel GROUP_OF(1) void Combine(global const uchar* a, CpuView a_view, global const uchar* b,
                                CpuView b_view, Rule rule, global OUT* output, CpuTile tile) {
  CombineRange((Input){PLAIN(a), &a_view}, (Input){PLAIN(b), &b_view}, rule,
               StartOf(&tile, get_global_id(0)), StartOf(&tile, get_global_id(0) + 1), tile.streams,
               (OUT*)PLAIN(output));
  FinishStores(&tile);
}
