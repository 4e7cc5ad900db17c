// Keeps a device busy with one kind of work, so that the host can time it.

#define CHAINS 8

// Each work-item does CHAINS * `steps` multiplications and additions of REAL.
kernel void MultiplyAndAdd(uint steps, float factor, global uint* never_written) {
  REAL chains[CHAINS];
#pragma unroll
  for (uint i = 0; i < CHAINS; ++i) chains[i] = get_global_id(0) + i;
#pragma unroll 16
  for (uint step = 0; step < steps; ++step) {
#pragma unroll
    for (uint i = 0; i < CHAINS; ++i) chains[i] = fma(chains[i], (REAL)factor, (REAL)factor);
  }
  REAL sum = 0;
#pragma unroll
  for (uint i = 0; i < CHAINS; ++i) sum += chains[i];
  // The compiler cannot know that the sum is positive, so it has to compute it.
  if (sum < 0) *never_written = 1;
}
