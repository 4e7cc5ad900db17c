// FOR_EACH_ELEMENT(i, count) shares out 0 to count - 1 over a grid from ElementGrid: side by side
// on a GPU, and in one contiguous run for each work-item on a CPU.

#if GPU_SHAPE
#define FOR_EACH_ELEMENT(i, count) \
  for (ulong i = get_global_id(0); i < (count); i += get_global_size(0))
#else
#define FOR_EACH_ELEMENT(i, count)                                               \
  for (ulong run = ((count) + get_global_size(0) - 1) / get_global_size(0),      \
             i = get_global_id(0) * run, run_end = min(i + run, (ulong)(count)); \
       i < run_end; ++i)
#endif
