// The best neighbours of one work-item's query, in registers.
//
// `best` has KEPT entries, the worst first. Its k neighbours are followed by entries that nothing
// precedes. Every index is a constant once the loops are unrolled.

#include "knn/neighbour.cl"

#if defined(NVIDIA_PTX) && REAL_BYTES == 4
#define NEIGHBOURS_IN_PTX 1
#endif

// A neighbour of float32 has the bits of a finite double that is not negative, and in the same
// order. With FAST_FLOAT64, comparing those takes one instruction and leaves the integer unit free.
#if NEIGHBOURS_IN_PTX && FAST_FLOAT64
#define COMPARED_AS "f64"
INLINE bool Beats(Neighbour a, Neighbour b) { return as_double(a) < as_double(b); }
#else
#define COMPARED_AS "s64"
INLINE bool Beats(Neighbour a, Neighbour b) { return Precedes(a, b); }
#endif

// `changes` ? (`first` ? a : b) : `old`.
INLINE Neighbour ChooseIf(uint changes, uint first, Neighbour a, Neighbour b, Neighbour old) {
#if NEIGHBOURS_IN_PTX
  // One predicated selection, where the compiler makes two.
  __asm__(
      "{ .reg .pred p, q; setp.ne.u32 p, %1, 0; setp.ne.u32 q, %2, 0; @p selp.b64 %0, %3, %4, q; }"
      : "+l"(old)
      : "r"(changes), "r"(first), "l"(a), "l"(b));
  return old;
#else
  return changes ? (first ? a : b) : old;
#endif
}

// Inserts `candidate` if it is among the best.
INLINE void Insert(Neighbour* best, Neighbour candidate) {
  bool displaces = Beats(candidate, best[0]);
#pragma unroll
  for (uint i = 0; i + 1 < KEPT; ++i) {
    const bool displaces_next = Beats(candidate, best[i + 1]);
    best[i] = ChooseIf(displaces, displaces_next, best[i + 1], candidate, best[i]);
    displaces = displaces_next;
  }
  if (displaces) best[KEPT - 1] = candidate;
}

INLINE void PutInOrder(Neighbour* earlier, Neighbour* later) {
  const Neighbour a = *earlier;
  const Neighbour b = *later;
#if NEIGHBOURS_IN_PTX
  // One comparison serves both selections, where the compiler would take a minimum and a maximum.
  __asm__("{ .reg .pred p; setp.lt." COMPARED_AS
          " p, %3, %2;"
          "selp.b64 %0, %3, %2, p; selp.b64 %1, %2, %3, p; }"
          : "=&l"(*earlier), "=&l"(*later)
          : "l"(a), "l"(b));
#else
  const bool swaps = Beats(b, a);
  *earlier = Choose(swaps, b, a);
  *later = Choose(swaps, a, b);
#endif
}

// Batcher's odd-even merge sort of BATCH <= 16 entries, nearest first. It merges runs of 1, 2, 4
// and so on.
INLINE void SortBatch(Neighbour* batch) {
#pragma unroll
  for (uint stage = 0; stage < 4; ++stage) {
#pragma unroll
    for (uint step = 0; step < 4; ++step) {
      const uint run = 1u << stage;
      const uint gap = run < BATCH ? run >> step : 0;
#pragma unroll
      for (uint i = 0; i < BATCH; ++i) {
        const bool in_one_merge = i + gap < BATCH && (i ^ (i + gap)) < 2 * run;
        const bool leads = ((i & gap) == 0) == (gap == run);
        if (gap > 0 && in_one_merge && leads) PutInOrder(&batch[i], &batch[i + gap]);
      }
    }
  }
}

// A bitonic merge, which sorts `best` if it rises and then falls.
INLINE void MergeBitonic(Neighbour* best) {
#pragma unroll
  for (int step = 5; step >= 0; --step) {
    const uint gap = 1u << step;
#pragma unroll
    for (uint i = 0; i < KEPT; ++i) {
      if ((i & gap) == 0 && i + gap < KEPT) PutInOrder(&best[i + gap], &best[i]);
    }
  }
}

// Inserts those of BATCH <= KEPT candidates that are among the best, for the cost of a few
// insertions.
INLINE void InsertBatch(Neighbour* best, Neighbour* batch) {
  SortBatch(batch);
#pragma unroll
  for (uint i = 0; i < BATCH; ++i) best[i] = Choose(Beats(batch[i], best[i]), batch[i], best[i]);
  MergeBitonic(best);
}
