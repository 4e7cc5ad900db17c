// Adds a box of the input to its histograms.
//
// `counts` is [histograms, bins] and `uncounted` [histograms, 3]; the box starts at element
// `first_element` and histogram `first_histogram`. Each work-group counts one part of the box
// (tiling.cl) in local memory (counters.cl), reading it as suits the device (walk_gpu.cl,
// walk_cpu.cl), and then adds its counters to the outputs.

#include "histogram/clearing.cl"
#include "histogram/counters.cl"
#if GPU_SHAPE
#include "histogram/walk_gpu.cl"
#else
#include "histogram/walk_cpu.cl"
#endif

kernel GROUP_OF(GROUP) void Count(global const Stored* restrict input, ulong first_element,
                                  Tiling tiling, Rule rule, global const double* restrict tree,
                                  global ulong* counts, global ulong* uncounted,
                                  uint first_histogram, Clearing clearing,
                                  volatile global ulong* signal, local uint* restrict words) {
#if GPU_SHAPE
  PrefetchFirstBatch(&tiling, input + first_element);
#endif
  const Task task = TaskOf(&tiling, get_group_id(0));
  const uint histogram = first_histogram + task.histogram;
  const uint first_entry = STORAGE == kWindow ? task.window * tiling.window_size : 0;
  const Counters counters = {
      .tiling = &tiling,
      .rule = &rule,
      .tree = tree,
      .words = words,
      .first_entry = first_entry,
      .entries = STORAGE == kAllEntries ? task.width * tiling.pitch.value : tiling.window_size,
      .counts = counts + histogram * rule.bins,
      .uncounted = uncounted ? uncounted + histogram * kUncountedSlots : 0};

  ClearOutputs(clearing, counts, uncounted);
  ClearCounters(&counters);
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  AnnounceCleared(clearing, signal);
  CountPart(&counters, &task, input + first_element + task.offset);
  AwaitCleared(clearing, signal);
  barrier(CLK_LOCAL_MEM_FENCE);
#if GPU_SHAPE && BY_VALUE && T_BYTES == 1
  MergeValuesOfEachSlot(&counters);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  FlushCounters(&counters);
}
