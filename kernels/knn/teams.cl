// A team of work-items takes one row, over a grid from TeamGrid. Coordinate j belongs to strand
// j % STRANDS. On a GPU each work-item has one strand; on a CPU one work-item has them all.

#define STRANDS 16
#if GPU_SHAPE
#define TEAM 16
#define TEAMS_IN_GROUP 16
#else
#define TEAM 1
#define TEAMS_IN_GROUP 1
#endif
#define TEAM_KERNEL kernel GROUP_OF(TEAM* TEAMS_IN_GROUP)

#define FOR_EACH_STRAND(strand) \
  for (uint strand = get_local_id(0) % TEAM; strand < STRANDS; strand += TEAM)

// Declares `name`, where a team puts one double for each strand.
#define STRAND_TABLE(name)                           \
  local double name##_all[TEAMS_IN_GROUP * STRANDS]; \
  local double* name = name##_all + get_local_id(0) / TEAM * STRANDS

INLINE uint TeamRow(void) { return get_group_id(0) * TEAMS_IN_GROUP + get_local_id(0) / TEAM; }
INLINE bool LeadsTeam(void) { return get_local_id(0) % TEAM == 0; }

// Waits for the team to fill `table`, and adds it up in adjacent pairs.
INLINE double SumOfStrands(local const double* table) {
  barrier(CLK_LOCAL_MEM_FENCE);
  const double16 all = vload16(0, table);
  const double8 eight = all.even + all.odd;
  const double4 four = eight.even + eight.odd;
  return (four.x + four.y) + (four.z + four.w);
}

INLINE double LargestOfStrands(local const double* table) {
  barrier(CLK_LOCAL_MEM_FENCE);
  double largest = table[0];
  for (uint strand = 1; strand < STRANDS; ++strand) largest = max(largest, table[strand]);
  return largest;
}

// The squared length of `factor` times the first `d` values of `row`.
INLINE double SquaredLength(global const REAL* row, uint d, double factor, local double* table) {
  FOR_EACH_STRAND(strand) {
    double sum = 0;
    for (uint j = strand; j < d; j += STRANDS) sum = fma(row[j] * factor, row[j] * factor, sum);
    table[strand] = sum;
  }
  return SumOfStrands(table);
}
