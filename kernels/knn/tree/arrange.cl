// Lays out a tree whose points have been divided, and puts queries in the tree's order. The kernels
// serve both launch shapes.

#include "knn/eligible.cl"
#include "knn/tree/layout.cl"

// What the splits of each shape leave at a position. Its low 32 bits are the row.
#if GPU_SHAPE
typedef uint Entry;
#else
typedef ulong Entry;
#endif

// Lays out `data`, [n, d], in the order of `entries`, or as it is if that is null. Zeros fill the
// last block, up to `positions`. If `points` is null, only the rows are written.
kernel void PlacePoints(TreeShape shape, global const real* restrict data,
                        global const Entry* entries, global real* restrict points,
                        global uint* rows, uint positions) {
  FOR_EACH_ELEMENT(position, positions) {
    const uint row = position >= shape.n ? NO_ROW : entries ? entries[position] : position;
    rows[position] = row;
// Unrolling this gains nothing, and takes time to compile.
#pragma unroll 1
    for (uint axis = 0; points && axis < shape.d; ++axis) {
      points[SlotOf(position, axis, shape.d)] =
          row != NO_ROW ? data[(size_t)row * shape.d + axis] : 0;
    }
  }
}

// Fits the boxes of the leaves around their eligible points, and finds the least of those rows. A
// work-item takes one axis of one leaf at a time.
kernel void FitLeaves(TreeShape shape, global const real* points, global const uint* rows,
                      global const uint* eligible, global real2* boxes, global uint* first_rows) {
  const uint leaves = 1u << shape.depth;
  FOR_EACH_ELEMENT(i, (size_t)shape.d * leaves) {
    const uint leaf = leaves + i / shape.d;
    const uint axis = i % shape.d;
    const Range range = PositionsOf(shape, leaf);
    real2 side = (real2)(INFINITY, -INFINITY);
    uint first = NO_ROW;
    for (uint position = range.begin; position < range.end; ++position) {
      if (!IsEligible(eligible, rows[position])) continue;
      const real x = points[SlotOf(position, axis, shape.d)];
      side = (real2)(min(side.x, x), max(side.y, x));
      first = min(first, rows[position]);
    }
    boxes[SlotOf(leaf, axis, shape.d)] = side;
    if (axis == 0) first_rows[leaf] = first;
  }
}

// A work-group takes one node of `level` and its descendants, `levels` deep, from the bottom up.
// Unless `splits` is null, they get their values.
kernel void FitParents(TreeShape shape, global real2* boxes, global uint* first_rows,
                       global Split* splits, uint level, uint levels) {
  const uint root = (1u << level) + get_group_id(0);
  for (uint below = levels; below-- > 0;) {
    for (size_t i = get_local_id(0); i < (size_t)shape.d << below; i += get_local_size(0)) {
      const uint node = (root << below) + (i & ((1u << below) - 1));
      const uint axis = i >> below;
      const real2 left = boxes[SlotOf(2 * node, axis, shape.d)];
      const real2 right = boxes[SlotOf(2 * node + 1, axis, shape.d)];
      boxes[SlotOf(node, axis, shape.d)] = (real2)(min(left.x, right.x), max(left.y, right.y));
      if (axis == 0) first_rows[node] = min(first_rows[2 * node], first_rows[2 * node + 1]);
      if (splits && axis == splits[node].axis) splits[node].value = left.y;
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
  }
}

// The next three kernels sort queries by their home: the node of `level` that they fall in. Each
// node's buffer is a run of `order`. `buffers` starts as zeros; it has the size, and then the
// start, of each node's buffer, and at 1 the space given out so far.

// A ticket is a query's home and its place in that buffer.
kernel void FindHomes(TreeShape shape, global const Split* splits, global const real* queries,
                      global uint* buffers, global uint2* tickets, uint count, uint level) {
  FOR_EACH_ELEMENT(query, count) {
    uint node = 1;
    for (uint i = 0; i < level; ++i) {
      const Split split = splits[node];
      node = 2 * node + (queries[query * shape.d + split.axis] > split.value);
    }
    tickets[query] = (uint2)(node, atomic_inc(&buffers[node]));
  }
}

// An item lays out 16 neighbouring buffers together. The order of those runs matters little, and
// leaving it open saves a prefix sum.
kernel void PlaceBuffers(global uint* buffers, uint level) {
  FOR_EACH_ELEMENT(run_number, (1u << level) / 16) {
    global uint* sizes = buffers + (1u << level) + run_number * 16;
    uint starts[16];
    uint total = 0;
#pragma unroll
    for (uint i = 0; i < 16; ++i) {
      starts[i] = total;
      total += sizes[i];
    }
    vstore16(vload16(0, starts) + atomic_add(&buffers[1], total), 0, sizes);
  }
}

kernel void FillBuffers(global const uint* buffers, global const uint2* tickets, global uint* order,
                        uint count) {
  FOR_EACH_ELEMENT(query, count) order[buffers[tickets[query].x] + tickets[query].y] = query;
}
