#include "primitives/elements.cl"

// Turns the [queries, k + 1] neighbours of rows that are their own queries into [queries, k],
// without the row itself at `own`. If that is not among them, because of many equal rows, the last
// is dropped.
kernel void DropOwn(global const long* positions, global const REAL* distances,
                    global const uint* own, uint queries, uint k, global long* kept_positions,
                    global REAL* kept_distances) {
  FOR_EACH_ELEMENT(query, queries) {
    ulong from = query * (k + 1);
    for (ulong to = query * k; to < (query + 1) * k; ++to, ++from) {
      from += positions[from] == own[query];
      kept_positions[to] = positions[from];
      kept_distances[to] = distances[from];
    }
  }
}
