// Finds out whether a kernel may declare WORDS words of local memory, and with NVIDIA_SM90A whether
// wgmma works. A group of 128 work-items leaves 32 in each word of `results` if all is well.
kernel GROUP_OF(128) void TryHopper(global int* results) {
  const uint ones = 0x01010101;
  local uint words[WORDS] __attribute__((aligned(128)));
  for (uint i = get_local_id(0); i < WORDS; i += 128) words[i] = ones;
#ifdef NVIDIA_SM90A
  __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  // Multiplies rows of 32 ones. Those of one side are the last 256 bytes of local memory.
  const ulong descriptor = ((uint)(size_t)(words + WORDS - 64) / 16 & 0x3FFF) | 8UL << 16;
  int a = 0, b = 0, c = 0, d = 0;
  __asm__ volatile(SM90A("wgmma.fence.sync.aligned")
                       SM90A("wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%0, %1, %2, %3}, "
                             "{%4, %4, %4, %4}, %5, 1") SM90A("wgmma.commit_group.sync.aligned")
                           SM90A("wgmma.wait_group.sync.aligned 0")
                   : "+r"(a), "+r"(b), "+r"(c), "+r"(d)
                   : "r"(words[0]), "l"(descriptor)
                   : "memory");
  results[get_local_id(0)] = (a + b + c + d) / 4;
#else
  barrier(CLK_LOCAL_MEM_FENCE);
  results[get_local_id(0)] = 8 * popcount(words[WORDS - 1 - get_local_id(0)]);
#endif
}
