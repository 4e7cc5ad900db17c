// Completes the lists of a page of queries. `entries` has them end to end, as sink.cl leaves them.

#define GLOBAL_LIST 1

#include "kernels/knn/metrics/report.h"
#include "kernels/knn/radius/sink.h"
#include "knn/group_sort.cl"
#include "knn/shortlist.cl"
#include "primitives/elements.cl"

// Fills the lists of `queries` from `first_query` on from a log that has all their pairs. `ends`
// starts as where each list begins.
kernel void ReplayLog(global const LoggedPair* log, uint logged, uint first_query, uint queries,
                      global ulong* ends, global Neighbour* entries) {
  FOR_EACH_ELEMENT(i, logged) {
    const LoggedPair pair = log[i];
    const uint query = pair.query - first_query;
    if (query < queries)
      entries[atom_add(ends + query, 1UL)] = MakeNeighbour(pair.sum, pair.position);
  }
}

// A work-group takes one list on a GPU, and a run of them on a CPU.
kernel void SortLists(global const ulong* ends, uint queries, global Neighbour* entries) {
#if GPU_SHAPE
  const uint query = get_group_id(0);
#else
  FOR_EACH_ELEMENT(query, queries)
#endif
  {
    const ulong begin = query > 0 ? ends[query - 1] : 0;
    const uint size = ends[query] - begin;
#if GPU_SHAPE
    SortNearestFirst(entries + begin, size, get_local_id(0), get_local_size(0));
#else
    SortPlaces(entries + begin, size, 0, size);
#endif
  }
}

// Each kind of result starts at its `first` place in its buffer. `distances` may be null.
kernel void ReportEntries(global const Neighbour* entries, ulong count, uint report,
                          global long* positions, ulong first_position, global real* distances,
                          ulong first_distance) {
  FOR_EACH_ELEMENT(i, count) {
    positions[first_position + i] = RowOf(entries[i]);
    if (distances) distances[first_distance + i] = Reported(SumOf(entries[i]), report);
  }
}
