// Makes lists from the notes of a solo walk. They go to the sink's entries if WITH_SUMS is 1, and
// otherwise to its positions.
//
// The lists of a work-group's queries lie far apart, and a GPU is slow at scattered writes. So each
// work-item puts the next kNotingGroup points of its query in local memory, and then the whole
// group writes those of one query at a time.

#include "knn/radius/notes.cl"

// A GPU writes memory in sectors of this many positions, and a part of one costs more than all.
#define SECTOR 4
// The loads of notes that a work-item has under way at once.
#define NOTES_AT_ONCE 8

#if LEAF <= 16
typedef ushort LeafBits;
#else
typedef uint LeafBits;
#endif

// Copies a query's notes into `starts` and `found`. All have their items kNotingGroup apart.
INLINE void LoadNotes(global const Note* notes, uint count, local uint* starts,
                      local LeafBits* found) {
  for (uint first = 0; first < count; first += NOTES_AT_ONCE) {
    Note some[NOTES_AT_ONCE];
#pragma unroll
    for (uint i = 0; i < NOTES_AT_ONCE; ++i) {
      if (first + i < count) some[i] = notes[(first + i) * kNotingGroup];
    }
#pragma unroll
    for (uint i = 0; i < NOTES_AT_ONCE; ++i) {
      if (first + i >= count) break;
      starts[(first + i) * kNotingGroup] = some[i].start;
      found[(first + i) * kNotingGroup] = some[i].bits;
    }
  }
}

// Puts the point at `position` in the tree, which has this `row`, at a `place` of the lists.
INLINE void PutPoint(const Sink* sink, global const real* points, global const Coordinate* queries,
                     uint number, uint position, uint row, ulong place) {
  if (place >= sink->numbers.entry_capacity) return;
#if WITH_SUMS
  Coordinate query[DIMS];
  LoadQuery(queries, number, query);
  sink->entries[place] = MakeNeighbour(SumOfPoint(query, points, position), PositionOf(sink, row));
#else
  sink->positions[place] = PositionOf(sink, row);
#endif
}

kernel GROUP_OF(kNotingGroup) void ExpandNotes(SINK_PARAMETERS, global const real* restrict points,
                                               global const uint* restrict rows,
                                               global const Coordinate* restrict queries,
                                               global const Note* restrict notes) {
  local uint starts[MAX_LEAVES * kNotingGroup];
  local LeafBits found[MAX_LEAVES * kNotingGroup];
  // With rows of an odd length, the work-items write to different banks.
  local uint staged[kNotingGroup][kNotingGroup + 1];
  local uint query_numbers[kNotingGroup];
  local ulong first_places[kNotingGroup];
  local uint longest;
  const Sink sink = SINK;
  const uint me = get_local_id(0);

  notes += FirstSlotOf(get_global_id(0));
  const Heading heading = *(global const Heading*)notes;
  const ulong tally = heading.pairs != 0 ? tallies[heading.query] : numbers.first_entry;
  LoadNotes(notes + kNotingGroup, heading.notes, starts + me, found + me);
  if (heading.pairs != 0) tallies[heading.query] = tally + heading.pairs;
  // A list is staged as if it began at the start of its sector.
  const uint skipped = (tally - numbers.first_entry) % SECTOR;
  first_places[me] = tally - numbers.first_entry - skipped;
  query_numbers[me] = heading.query;
  if (me == 0) longest = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_max(&longest, skipped + heading.pairs);

  Note note = {0, 0};
  uint next_note = me;
  uint done = 0;
  do {
#pragma unroll
    for (uint i = 0; i < kNotingGroup; ++i) {
      uint position = NO_ROW;
      // Before the list begins, the difference wraps round.
      if (done + i - skipped < heading.pairs) {
        if (note.bits == 0) {
          note = (Note){starts[next_note], found[next_note]};
          next_note += kNotingGroup;
        }
        position = note.start + HighestBit(note.bits);
        note.bits ^= 1u << (position - note.start);
      }
      staged[me][i] = position;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    uint row[kNotingGroup];
#pragma unroll
    for (uint i = 0; i < kNotingGroup; ++i) {
      row[i] = staged[i][me] != NO_ROW ? rows[staged[i][me]] : NO_ROW;
    }
#pragma unroll
    for (uint i = 0; i < kNotingGroup; ++i) {
      if (row[i] == NO_ROW) continue;
      PutPoint(&sink, points, queries, query_numbers[i], staged[i][me], row[i],
               first_places[i] + done + me);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    done += kNotingGroup;
  } while (done < longest);
}
