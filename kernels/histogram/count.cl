// Adds a box of the input to its histograms.
//
// `counts` is [histograms, bins] and `uncounted` [histograms, 3]; the box starts at element
// `first_element` and histogram `first_histogram`. Each work-group counts one part of the box
// (tiling.cl) in local memory (counters.cl), reading it as suits the device (walk_gpu.cl,
// walk_cpu.cl), and then adds its counters to the outputs.

#include "histogram/counters.cl"
#if GPU_SHAPE
#include "histogram/walk_gpu.cl"
#else
#include "histogram/walk_cpu.cl"
#endif

INLINE void ClearOutput(global ulong* output, uint size) {
  for (uint i = get_local_id(0); i < size; i += GROUP) output[i] = 0;
}

// A launch of one group may first set `histograms_to_clear` histograms to zero, to save a fill.
kernel GROUP_OF(GROUP) void Count(global const Stored* restrict input, ulong first_element,
                                  Tiling tiling, Rule rule, global const double* restrict edges,
                                  global ulong* counts, global ulong* uncounted,
                                  uint first_histogram, uint histograms_to_clear,
                                  local uint* restrict words) {
  const Task task = TaskOf(&tiling, get_group_id(0));
  const uint histogram = first_histogram + task.histogram;
  const uint first_entry = STORAGE == kWindow ? task.window * tiling.window_size : 0;
  const Counters counters = {
      .tiling = &tiling,
      .rule = &rule,
      .edges = edges,
      .words = words,
      .first_entry = first_entry,
      .entries = STORAGE == kAllEntries ? task.width * tiling.pitch.value : tiling.window_size,
      .counts = counts + histogram * rule.bins,
      .uncounted = uncounted ? uncounted + histogram * kUncountedSlots : 0};

  ClearOutput(counts, histograms_to_clear * rule.bins);
  if (uncounted) ClearOutput(uncounted, histograms_to_clear * kUncountedSlots);
  ClearCounters(&counters);
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  CountPart(&counters, &task, input + first_element + task.offset);
  barrier(CLK_LOCAL_MEM_FENCE);
#if GPU_SHAPE && BY_VALUE && T_BYTES == 1
  MergeValuesOfEachSlot(&counters);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  FlushCounters(&counters);
}
