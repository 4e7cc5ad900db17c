// Adds a box of the input to its histograms.
//
// `counts` is [histograms, bins] and `uncounted` [histograms, 3]; the box starts at element
// `first_element` and histogram `first_histogram`. Each work-group counts one part of the box
// (partition.h) in counters of its own (counters.cl), reading it as suits the device (walk_gpu.cl,
// walk_cpu.cl), and then adds its counters to the outputs.

#include "histogram/clearing.cl"
#include "histogram/counters.cl"
#if GPU_SHAPE
#include "histogram/walk_gpu.cl"
#else
#include "histogram/walk_cpu.cl"
#endif

kernel GROUP_OF(GROUP) void Count(global const Stored* restrict input, ulong first_element,
                                  Partition partition, Rule rule,
                                  global const Comparable* restrict tree, global ulong* counts,
                                  global ulong* uncounted, uint first_histogram, Clearing clearing,
                                  volatile global ulong* signals, SPACE uint* restrict words) {
#if DECLARED_WORDS
  local uint declared_words[DECLARED_WORDS];
  words = declared_words;
#endif
#if LOOKS_UP_SLOTS
  local uchar slots[256];
#else
  local uchar* const slots = 0;
#endif
#if GPU_SHAPE
  PrefetchFirstBatch(&partition, input + first_element);
#endif
  const Task task = TaskOf(&partition, get_group_id(0), STORAGE == kCache);
  const uint histogram = first_histogram + task.histogram;
  const uint first_entry = STORAGE == kAllEntries ? 0 : task.window * partition.window_size;
  const Counters counters = {.partition = &partition,
                             .rule = &rule,
                             .tree = tree,
                             .words = words + (size_t)get_group_id(0) * partition.group_stride,
                             .slots = slots,
                             .first_entry = first_entry,
                             .entries = STORAGE == kAllEntries ? task.width * partition.pitch.value
                                        : STORAGE == kWindow   ? partition.window_size
                                                               : partition.cache_size,
                             .counts = counts + histogram * rule.bins,
                             .uncounted = uncounted ? uncounted + histogram * kUncountedSlots : 0};

  const bool clears = clearing.needed && task.part == 0 && task.window == 0;
  if (clears) ClearOutputs(&counters, task.width, clearing.slots);
  ClearCounters(&counters);
  if (LOOKS_UP_SLOTS) TabulateSlots(&counters);
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (signals && clears) AnnounceCleared(signals + task.band, clearing.token);
  CountPart(&counters, &task, input + first_element + task.offset);
  if (signals) AwaitCleared(signals + task.band, clearing.token);
  barrier(CLK_LOCAL_MEM_FENCE);
#if GPU_SHAPE && BY_VALUE && T_BYTES == 1
  MergeValuesOfEachSlot(&counters);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  FlushCounters(&counters);
}
