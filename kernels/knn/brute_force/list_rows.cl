#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/shuffle.h"
#include "primitives/elements.cl"

// How many points each list names and has not deferred. One that overflowed is not measured.
kernel void ListLengths(global const Progress* progress, uint queries, uint capacity,
                        global uint* lengths) {
  FOR_EACH_ELEMENT(i, queries) {
    lengths[i] = progress[i].listed <= capacity ? progress[i].listed - progress[i].deferred : 0;
  }
}

// Packs the rows that some queries' lists name and have not deferred, so that the host can fetch
// them. A work-group takes one query, from `first_query` of the pass on. Query i of those fills
// `rows` from starts[i] to starts[i + 1].
kernel void ListRows(global Progress* progress, global const uint* lists, uint capacity,
                     uint point_count, uint first_query, global const uint* starts,
                     global uint* rows) {
  const uint query = first_query + get_group_id(0);
  const uint start = starts[get_group_id(0)];
  const uint count = starts[get_group_id(0) + 1] - start;
  global const uint* list = lists + (ulong)query * capacity + progress[query].deferred;
  if (get_local_id(0) == 0) progress[query].first_fetched = start;
  for (uint i = get_local_id(0); i < count; i += get_local_size(0)) {
    rows[start + i] = ShuffledRow(list[i], point_count);
  }
}
