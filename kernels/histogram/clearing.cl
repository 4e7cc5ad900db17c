// Lets the launch that counts also set the outputs to zero, which saves two fills and leaves the
// outputs in the cache.
//
// The first group of each band clears the band's outputs. If the band has other groups, which is
// allowed only with NVIDIA_PTX, it then writes the launch's token to the band's signal, and they
// wait for that before they add to the outputs. They cannot wait for ever, because NVIDIA's GPUs
// start groups in order.

#include "histogram/counters.cl"

// Orders this work-item's accesses, and those that a barrier put before them, for other groups.
INLINE void DeviceFence() {
#ifdef NVIDIA_PTX
  __asm__ volatile("membar.gl;" ::: "memory");
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

INLINE void ClearOutputs(const Counters* counters, uint histograms, Divisor slots) {
#pragma unroll 1
  for (uint i = get_local_id(0); i < histograms * slots.value; i += GROUP) {
    global ulong* const output = OutputOfSlot(counters, Quotient(i, slots), Remainder(i, slots));
    if (output) *output = 0;
  }
}

// A barrier must come between ClearOutputs and this.
INLINE void AnnounceCleared(volatile global ulong* signal, ulong token) {
  if (get_local_id(0) != 0) return;
  DeviceFence();
  *signal = token;
}

// A barrier must come between this and the first use of the outputs. It needs no fence: those uses
// are atomic, and so bypass the caches that could be stale.
INLINE void AwaitCleared(volatile global ulong* signal, ulong token) {
  if (get_local_id(0) != 0) return;
  while (*signal != token) continue;
}
