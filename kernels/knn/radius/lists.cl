// Completes the lists of a page of queries. `entries` has them end to end, as sink.cl leaves them.
// `offsets` is the page's part of the whole result's, so `entries` starts at `offsets[0]`.

#define GLOBAL_LIST 1

#include "kernels/knn/metrics/report.h"
#include "kernels/knn/radius/sink.h"
#include "knn/group_sort.cl"
#include "knn/shortlist.cl"
#include "primitives/elements.cl"

// Fills the lists of `queries` from `first_query` on from a log that has all their pairs. `ends`
// starts as a copy of `offsets`.
kernel void ReplayLog(global const LoggedPair* log, uint logged, uint first_query, uint queries,
                      global const ulong* offsets, global ulong* ends, global Neighbour* entries) {
  FOR_EACH_ELEMENT(i, logged) {
    const LoggedPair pair = log[i];
    const uint query = pair.query - first_query;
    if (query >= queries) continue;
    entries[atom_add(ends + query, 1UL) - offsets[0]] = MakeNeighbour(pair.sum, pair.position);
  }
}

// Sets `*differs` unless each list has been filled exactly up to the next.
kernel void CompareEnds(global const ulong* offsets, global const ulong* ends, uint queries,
                        global uint* differs) {
  FOR_EACH_ELEMENT(query, queries) {
    if (ends[query] != offsets[query + 1]) atomic_xchg(differs, 1);
  }
}

#if GPU_SHAPE

// A work-group takes one list, unless that has over `longest` entries.
kernel void SortLists(global const ulong* offsets, uint longest, global Neighbour* entries) {
  const uint query = get_group_id(0);
  const uint size = offsets[query + 1] - offsets[query];
  SortNearestFirst(entries + (offsets[query] - offsets[0]), size <= longest ? size : 0,
                   get_local_id(0), get_local_size(0));
}

// One SortingStep of the lists that SortLists leaves. Each work-group has one of `shares`.
kernel void SortLongLists(global const SortingShare* shares, uint sorted, uint gap,
                          global Neighbour* entries) {
  const SortingShare share = shares[get_group_id(0)];
  if (sorted >= share.size) return;
  const uint items = get_local_size(0);
  SortingStep(entries + share.begin, share.size, sorted, gap, share.group * items + get_local_id(0),
              share.groups * items);
}

#else

kernel void SortLists(global const ulong* offsets, uint queries, global Neighbour* entries) {
  FOR_EACH_ELEMENT(query, queries) {
    const uint size = offsets[query + 1] - offsets[query];
    SortPlaces(entries + (offsets[query] - offsets[0]), size, 0, size);
  }
}

#endif

// Each kind of result starts at its `first` place in its buffer. `distances` may be null.
kernel void ReportEntries(global const Neighbour* entries, ulong count, uint report,
                          global long* positions, ulong first_position, global real* distances,
                          ulong first_distance) {
  FOR_EACH_ELEMENT(i, count) {
    positions[first_position + i] = RowOf(entries[i]);
    if (distances) distances[first_distance + i] = Reported(SumOf(entries[i]), report);
  }
}
