// Keeps the best k of the neighbours that one work-item is offered. No row may be offered
// twice.
//
// Whether one neighbour precedes another is too random to branch on, so the loops here select
// instead. A short list is always sorted. A long one takes candidates at its end, and is cut to the
// best k when it is full.

#include "knn/neighbour.cl"

// Measured on an EPYC: the longest short list, and the most entries sorted by counting.
#define MAX_SHORT_K 20
#define COUNTED 16

typedef struct {
  LIST_SPACE Neighbour* list;
  uint room;
  uint k;
  uint size;
  // Only what precedes this can be among the best.
  Neighbour worst;
} Shortlist;

// `list` has `room` > k entries; about 1.5 k is fastest. Only what precedes `vacancy` is kept, and
// it stands in for neighbours that are not found.
INLINE Shortlist StartShortlist(LIST_SPACE Neighbour* list, uint room, uint k, Neighbour vacancy) {
  const uint size = k <= MAX_SHORT_K ? k : 0;
  for (uint i = 0; i < size; ++i) list[i] = vacancy;
  return (Shortlist){list, room, k, size, vacancy};
}

// Divides the entries from `begin` to `end` around one of them, and returns its place. The pivots
// depend on the list's address, so no input can be made to defeat them.
INLINE uint Partition(LIST_SPACE Neighbour* list, uint begin, uint end) {
  const uint third = (end - begin) / 3;
  const uint a = begin + mul_hi(((uint)((size_t)list >> 6) + end) * 0x9E3779B9u, third);
  const uint b = a + third;
  const uint c = b + third;
  const bool rises = Precedes(list[a], list[b]);
  const uint outer = rises == Precedes(list[a], list[c]) ? c : a;
  const uint median = rises == Precedes(list[b], list[c]) ? b : outer;
  const Neighbour pivot = list[median];
  list[median] = list[end - 1];
  size_t boundary = begin;
  for (size_t i = begin; i < end - 1; ++i) {
    const Neighbour entry = list[i];
    list[i] = list[boundary];
    list[boundary] = entry;
    boundary += Precedes(entry, pivot);
  }
  list[end - 1] = list[boundary];
  list[boundary] = pivot;
  return boundary;
}

// Sorts up to COUNTED entries: each goes after as many as precede it.
INLINE void SortByCounting(LIST_SPACE Neighbour* list, uint size) {
  Neighbour entries[COUNTED];
  ulong places[COUNTED] = {0};
  for (uint i = 0; i < COUNTED; ++i) entries[i] = list[min(i, size - 1)];
  for (uint other = 0; other < size; ++other) {
    for (uint i = 0; i < COUNTED; ++i) places[i] += Precedes(list[other], entries[i]);
  }
  for (uint i = 0; i < COUNTED; ++i) list[places[i]] = entries[i];
}

// Puts the right entries in the places from `first` to `last`, the nearer before them and the
// farther after: a quicksort that leaves out the parts that it does not need.
static void SortPlaces(LIST_SPACE Neighbour* list, uint size, uint first, uint last) {
  // The larger part waits, so each is at most half of the one before.
  uint2 waiting[32];
  uint count = 0;
  for (waiting[count++] = (uint2)(0, size); count > 0;) {
    const uint begin = waiting[--count].x;
    const uint end = waiting[count].y;
    if (end - begin < 2 || end <= first || begin > last) continue;
    if (end - begin <= COUNTED) {
      SortByCounting(list + begin, end - begin);
      continue;
    }
    const uint pivot = Partition(list, begin, end);
    const bool low_is_larger = pivot - begin > end - pivot;
    waiting[count + !low_is_larger] = (uint2)(begin, pivot);
    waiting[count + low_is_larger] = (uint2)(pivot + 1, end);
    count += 2;
  }
}

#if REAL_BYTES == 8
// Comparing neighbours of two words takes many steps, so a vector takes four of them at once.
typedef long8 __attribute__((aligned(16))) FourNeighbours;

// Precedes, as all ones or zero in both words of each neighbour.
INLINE long8 FourPrecede(long8 a, long8 b) {
  return (a.s00224466 < b.s00224466) | ((a.s00224466 == b.s00224466) & (a.s11335577 < b.s11335577));
}

// Inserts `candidate` into a sorted list of `k`, which has room up to the next multiple of four.
INLINE void InsertByFours(LIST_SPACE FourNeighbours* list, uint k, Neighbour candidate) {
  const long8 inserted = ((long2)(candidate.order, candidate.row)).s01010101;
  long8 last = LONG_MIN;
#pragma clang loop unroll(disable)
  for (size_t i = 0; 4 * i < k; ++i) {
    const long8 held = list[i];
    const long8 before = (long8)(last.s67, held.lo, held.s45);
    const long8 handed = FourPrecede(inserted, before) ? before : inserted;
    list[i] = FourPrecede(inserted, held) ? handed : held;
    last = held;
  }
}
#endif

// Inserts `candidate` into a sorted list of `k`, and returns what is then the last.
INLINE Neighbour InsertInOrder(LIST_SPACE Neighbour* list, uint k, Neighbour candidate) {
  Neighbour placed = Earlier(list[0], candidate);
#pragma clang loop vectorize(disable) unroll(disable)
  for (size_t i = 1; i < k; ++i) {
    const Neighbour next = Later(list[i - 1], Earlier(list[i], candidate));
    list[i - 1] = placed;
    placed = next;
  }
  return list[k - 1] = placed;
}

// Keeps `candidate` if it may be among the best.
INLINE void Consider(Shortlist* best, Neighbour candidate) {
  LIST_SPACE Neighbour* list = best->list;
  const uint k = best->k;
#if REAL_BYTES == 8
  if (k <= MAX_SHORT_K && k + 3 <= best->room) {
    InsertByFours((LIST_SPACE FourNeighbours*)list, k, candidate);
    best->worst = list[k - 1];
    return;
  }
#endif
  if (k <= MAX_SHORT_K) {
    best->worst = InsertInOrder(list, k, candidate);
    return;
  }
  list[best->size] = candidate;
  best->size += Precedes(candidate, best->worst);
  if (best->size < best->room) return;
  SortPlaces(list, best->size, k - 1, k - 1);
  best->size = k;
  best->worst = list[k - 1];
}

// Leaves the best k in order at the start of the list.
INLINE void FinishShortlist(Shortlist* best) {
  if (best->k > MAX_SHORT_K) SortPlaces(best->list, best->size, 0, best->k - 1);
  for (uint i = best->size; i < best->k; ++i) best->list[i] = best->worst;
}
