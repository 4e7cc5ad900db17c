// Goes through dense arrays side by side, a batch at a time. On a GPU a batch is one vector of each
// array, and neighbouring work-items take neighbouring batches. On a CPU it is a block for the
// compiler to vectorise, and each work-item takes one long run of them.
//
//   FOR_EACH_BATCH(batch, count) {
//     READ_BATCH(float, weights, all_weights, batch);
//     FOR_EACH(i, SIZE_OF(batch)) if (i < batch.count) Use(weights[i]);
//   }

// For FOR_EACH on a CPU.
#define LOOP_LANES 16

#include "primitives/wide_loops.cl"
// wide_loops.cl must come before rule.cl, whose FOR_EACH uses it.
#include "histogram/rule.cl"
#include "kernels/histogram/tally/tally.h"

typedef struct {
  ulong first;
  uint count;
  // Where this work-item stops.
  ulong end;
  // Whether it is known to be whole, and aligned in every array. As a constant, this lets a GPU ask
  // for all the arrays before it waits for one.
  bool is_vector;
} Batch;

#if CPU_SHAPE
#define BATCH 512
#elif T_BYTES == 1 && !WEIGHTED
#define BATCH 16
#elif T_BYTES <= 2 && !W_IS_FLOAT
#define BATCH 8
#else
#define BATCH 4
#endif

INLINE Batch BatchAt(ulong first, ulong end) {
  return (Batch){first, first < end ? min(end - first, (ulong)BATCH) : 0, end, false};
}

#if GPU_SHAPE

// For a function that has a FOR_EACH_BATCH.
#define BATCH_FUNCTION INLINE

// The arrays of a short batch are filled up with its first element.
#define SIZE_OF(batch) BATCH

#define FOR_EACH_BATCH(batch, total)                                        \
  for (Batch batch = BatchAt(get_global_id(0) * BATCH, total); batch.count; \
       batch = BatchAt(batch.first + get_global_size(0) * BATCH, total))

#define IS_ALIGNED(data) ((size_t)(data) % (BATCH * sizeof(*(data))) == 0)

#define READ_BATCH(type, name, data, batch)                                                     \
  type name[BATCH];                                                                             \
  if (batch.is_vector || (batch.count == BATCH && IS_ALIGNED(data))) {                          \
    CONCAT(vstore, BATCH)(*(global const CONCAT(type, BATCH)*)((data) + batch.first), 0, name); \
  } else {                                                                                      \
    FOR_EACH(i, BATCH) name[i] = (data)[batch.first + (i < batch.count ? i : 0)];               \
  }

#else

#define BATCH_FUNCTION WIDE_FUNCTION
#define SIZE_OF(batch) batch.count

#define FOR_EACH_BATCH(batch, total)                                                      \
  for (Batch batch = BatchAt(OwnRun(0, total, BATCH).begin, OwnRun(0, total, BATCH).end); \
       batch.count; batch = BatchAt(batch.first + BATCH, batch.end))

// A CPU has one address space, so the elements are read where they are.
#define READ_BATCH(type, name, data, batch) \
  const type* name = (const type*)(size_t)((data) + batch.first);

#endif

// The type Stored of rule.cl, as a name that CONCAT can extend to a vector's.
#if T_BYTES == 8
#define STORED ulong
#elif T_BYTES == 4
#define STORED uint
#elif T_BYTES == 2
#define STORED ushort
#else
#define STORED uchar
#endif
