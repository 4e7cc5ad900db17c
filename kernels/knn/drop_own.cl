#include "primitives/elements.cl"

// Turns the [queries, k + 1] neighbours of rows that are their own queries into [queries, k], by
// dropping each row's own position, which `own` gives. If that is not among them, as happens with
// many equal rows, the last neighbour is dropped.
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
