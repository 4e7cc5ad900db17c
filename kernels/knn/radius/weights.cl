// The weights of pair counts, and the totals over all queries. Every sum is of integers, so the
// order of the additions changes nothing.

#include "knn/radius/limbs.cl"
#include "primitives/elements.cl"

// Widens `span` to cover the weights.
kernel void SpanWeights(global const ulong* weights, ulong count, global WeightSpan* span) {
  int high = INT_MIN;
  int low = INT_MAX;
  FOR_EACH_ELEMENT(i, count) {
    // The weight's size is `digits` times 2^`exponent`.
    const ulong bits = weights[i] & LONG_MAX;
    const int biased = max((int)(bits >> 52), 1);
    const ulong digits = bits - ((ulong)(biased - 1) << 52);
    const int exponent = biased - 1075;
    if (digits == 0) continue;
    high = max(high, exponent + 64 - (int)clz(digits));
    low = min(low, exponent + 63 - (int)clz(digits & -digits));
  }
  atomic_max(&span->high, high);
  atomic_min(&span->low, low);
}

// Adds each of the [rows, width] `tallies`, times each limb of its query's weight, to `totals`.
// That is [width, limbs] sums of 128 bits, each in four words that stand for 32 bits and their
// carries. Row i has weights[own[i]], or if `own` is null weights[first + i]. Without weights it
// has 1.
kernel void AddUpTallies(global const long* tallies, uint rows, uint width, uint rows_of_item,
                         global const double* weights, global const uint* own, ulong first,
                         double scale, uint limbs, global ulong* totals) {
  const uint column = get_global_id(0) % width;
  const ulong begin = get_global_id(0) / width * rows_of_item;
  if (begin >= rows) return;
  ulong low[MAX_LIMBS] = {0};
  ulong high[MAX_LIMBS] = {0};
  for (ulong row = begin; row < min(begin + rows_of_item, (ulong)rows); ++row) {
    const long tally = tallies[row * width + column];
    if (tally == 0) continue;
    double rest = weights ? weights[own ? own[row] : first + row] * scale : 1;
#pragma unroll
    for (uint limb = 0; limb < MAX_LIMBS; ++limb) {
      if (limb == limbs) break;
      const long factor = TakeLimb(&rest);
      const ulong product = (ulong)tally * (ulong)factor;
      low[limb] += product;
      high[limb] += (ulong)mul_hi(tally, factor) + (low[limb] < product);
    }
  }
#pragma unroll
  for (uint i = 0; i < 4 * MAX_LIMBS; ++i) {
    const uint word = (i % 4 < 2 ? low[i / 4] : high[i / 4]) >> i % 2 * 32;
    if (word != 0) atom_add(totals + 4 * column * limbs + i, (ulong)word);
  }
}
