// Sets of points as bitmaps, in which bit i of word w stands for point 32 w + i. A bitmap has
// `words` words, and its bits from `points` on are zero.

#include "knn/eligible.cl"
#include "primitives/elements.cl"

// The bits of a word that stand for points.
INLINE uint BitsOfPoints(uint word, uint points) {
  const uint left = sub_sat(points, 32 * word);
  return left >= 32 ? ~0U : (1U << left) - 1;
}

// Sets `target` to the points that are in both `a` and `b`. A mask of all ones inverts the inputs
// or the result.
kernel void CombineBits(global const uint* a, global const uint* b, uint input_mask,
                        uint result_mask, global uint* target, uint words, uint points) {
  FOR_EACH_ELEMENT(i, words) {
    const uint both = (a[i] ^ input_mask) & (b[i] ^ input_mask);
    target[i] = (both ^ result_mask) & BitsOfPoints(i, points);
  }
}

kernel void ToggleBits(global const uint* which, uint count, global uint* bits) {
  FOR_EACH_ELEMENT(i, count) atomic_xor(&bits[which[i] / 32], 1U << which[i] % 32);
}

// Bit i of `target` is bit which[i] of `source`, or bit first + i if `which` is null.
kernel void PickBits(global const uint* source, global const uint* which, uint first,
                     global uint* target, uint words, uint points) {
  FOR_EACH_ELEMENT(word, words) {
    uint bits = 0;
    for (uint i = 32 * word; i < min(32 * (uint)word + 32, points); ++i) {
      bits |= (uint)IsEligible(source, which ? which[i] : first + i) << i % 32;
    }
    target[word] = bits;
  }
}

// In the next two kernels a work-group takes a block of consecutive words, and each of its
// work-items `run` of those.
INLINE uint CountOwnBits(global const uint* bits, uint words, uint run) {
  const uint first = get_global_id(0) * run;
  uint count = 0;
  for (uint i = first; i < min(first + run, words); ++i) count += popcount(bits[i]);
  return count;
}

// Adds up a number from each work-item of the group.
INLINE uint SumOverGroup(uint own, local uint* total) {
  if (get_local_id(0) == 0) *total = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_add(total, own);
  barrier(CLK_LOCAL_MEM_FENCE);
  return *total;
}

kernel void CountBits(global const uint* bits, uint words, uint run, global uint* block_counts) {
  local uint total;
  const uint count = SumOverGroup(CountOwnBits(bits, words, run), &total);
  if (get_local_id(0) == 0) block_counts[get_group_id(0)] = count;
}

// Lists the points of the set in order. `item_counts` has a place for each work-item.
kernel void ListBits(global const uint* bits, uint words, uint run, global const uint* block_counts,
                     local uint* item_counts, global uint* listed) {
  local uint total;
  const uint item = get_local_id(0);
  item_counts[item] = CountOwnBits(bits, words, run);
  uint in_some_earlier_blocks = 0;
  for (uint block = item; block < get_group_id(0); block += get_local_size(0)) {
    in_some_earlier_blocks += block_counts[block];
  }
  uint place = SumOverGroup(in_some_earlier_blocks, &total);
  for (uint earlier = 0; earlier < item; ++earlier) place += item_counts[earlier];

  const uint first = get_global_id(0) * run;
  for (uint i = first; i < min(first + run, words); ++i) {
    for (uint left = bits[i]; left != 0; left &= left - 1) {
      listed[place++] = 32 * i + 31 - clz(left & -left);
    }
  }
}

#ifdef KEY
#define KEY16 CONCAT(KEY, 16)

// With more bounds than this, a search for each key is faster than comparing it with them all.
#define MOST_COMPARED_BOUNDS 16

// A bit for each of 16 keys, which is set if the key is at least `bound`.
INLINE uint AtLeast(KEY16 keys, KEY bound) {
  const int16 weights = (int16)(1, 2, 4, 8, 16, 32, 64, 128, 1 << 8, 1 << 9, 1 << 10, 1 << 11,
                                1 << 12, 1 << 13, 1 << 14, 1 << 15);
  const int16 bits = convert_int16(keys >= bound) & weights;
  const int8 halves = bits.lo | bits.hi;
  const int4 quarters = halves.lo | halves.hi;
  return quarters.x | quarters.y | quarters.z | quarters.w;
}

INLINE uint BoundsUpTo(KEY key, global const KEY* bounds, uint bound_count) {
  uint low = 0;
  for (uint high = bound_count; low < high;) {
    const uint middle = (low + high) / 2;
    if (bounds[middle] <= key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Sets the bit of each point whose key is in a KeySet (server/labels/key_set.h) with these
// `bounds`. There is a key for every bit.
kernel void MarkKeys(global const KEY* keys, global const KEY* bounds, uint bound_count,
                     global uint* target, uint words, uint points) {
  FOR_EACH_ELEMENT(word, words) {
    global const KEY* own = keys + 32 * word;
    uint bits = 0;
    if (bound_count <= MOST_COMPARED_BOUNDS) {
      const KEY16 low = ((global const KEY16*)own)[0];
      const KEY16 high = ((global const KEY16*)own)[1];
      for (uint i = 0; i < bound_count; ++i) {
        bits ^= AtLeast(low, bounds[i]) | AtLeast(high, bounds[i]) << 16;
      }
    } else {
      for (uint i = 0; i < 32; ++i) bits |= BoundsUpTo(own[i], bounds, bound_count) % 2 << i;
    }
    target[word] = bits & BitsOfPoints(word, points);
  }
}
#endif
