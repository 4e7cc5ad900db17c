// Widens `range` to cover `count` float weights, from number `first` on. With a `spacing`
// above 1 they are a sample: only one in so many batches is read. T is W.

#define SPREAD 0

#include "histogram/tally/addend.cl"
#include "histogram/tally/batch.cl"

kernel GROUP_OF(GROUP) void CoverWeights(global const W* restrict all_weights, ulong first,
                                         ulong count, ulong spacing, global WeightRange* range) {
  // Of the magnitudes. Taking 1 from each wraps 0 around, so that it is never the least.
  Bits least_less_one = ~(Bits)0;
  Bits greatest_finite = 0;
  Bits greatest = 0;
  FOR_EACH_BATCH(batch, count) {
    READ_BATCH(W, weights, all_weights + first + batch.first * (spacing - 1), batch)
    FOR_EACH(i, SIZE_OF(batch)) {
      const Bits magnitude = BitsOf(weights[i]) & ~SIGN_BIT;
      least_less_one = min(least_less_one, magnitude - 1);
      greatest_finite = max(greatest_finite, magnitude < INFINITY_BITS ? magnitude : 0);
      greatest = max(greatest, magnitude);
    }
  }

  local WeightRange of_group;
  if (get_local_id(0) == 0) of_group = (WeightRange){0, 0, 0, 0};
  barrier(CLK_LOCAL_MEM_FENCE);
  if (greatest_finite != 0) {
    atomic_max(&of_group.greatest_exponent, ExponentOf(greatest_finite));
    atomic_max(&of_group.inverted_least_exponent, ~ExponentOf(least_less_one + 1));
  }
  if (greatest >= INFINITY_BITS) atomic_max(&of_group.has_non_finite, 1U);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) != 0) return;
  atomic_max(&range->greatest_exponent, of_group.greatest_exponent);
  atomic_max(&range->inverted_least_exponent, of_group.inverted_least_exponent);
  atomic_max(&range->has_non_finite, of_group.has_non_finite);
}
