// Lets the launch that counts also set the outputs to zero, which saves two fills.
//
// Group 0 clears them. If there are other groups, which is allowed only with NVIDIA_PTX, it then
// writes the launch's token to `signal`, and they wait for that before they add to the outputs.
// They cannot wait for ever, because NVIDIA's GPUs start groups in order.

// The twin of the struct in server/ops/histogram/histogram.cc.
typedef struct {
  // Both 0 if the outputs are clear already.
  uint counts;
  uint uncounted;
  // A number that the signal's buffer has never held.
  ulong token;
} Clearing;

// Orders this work-item's accesses, and those that a barrier put before them, for other groups.
INLINE void DeviceFence() {
#ifdef NVIDIA_PTX
  __asm__ volatile("membar.gl;" ::: "memory");
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

INLINE void ClearOutputs(Clearing clearing, global ulong* counts, global ulong* uncounted) {
  if (get_group_id(0) != 0) return;
#pragma unroll 1
  for (uint i = get_local_id(0); i < clearing.counts; i += GROUP) counts[i] = 0;
#pragma unroll 1
  for (uint i = get_local_id(0); i < clearing.uncounted; i += GROUP) uncounted[i] = 0;
}

// A barrier must come between ClearOutputs and this.
INLINE void AnnounceCleared(Clearing clearing, volatile global ulong* signal) {
  if (!signal || get_global_id(0) != 0) return;
  DeviceFence();
  *signal = clearing.token;
}

// A barrier must come between this and the first use of the outputs. It needs no fence: those uses
// are atomic, and so bypass the caches that could be stale.
INLINE void AwaitCleared(Clearing clearing, volatile global ulong* signal) {
  if (!signal || get_local_id(0) != 0) return;
  while (*signal != clearing.token) continue;
}
