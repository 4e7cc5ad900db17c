// A team of work-items takes one row, over a grid from TeamGrid. On a CPU a team has one member.

#if GPU_SHAPE
#define TEAM 16
#define TEAMS_IN_GROUP 16
#else
#define TEAM 1
#define TEAMS_IN_GROUP 1
#endif
#define TEAM_KERNEL kernel GROUP_OF(TEAM* TEAMS_IN_GROUP)

INLINE uint TeamRow(void) { return get_group_id(0) * TEAMS_IN_GROUP + get_local_id(0) / TEAM; }
INLINE uint Member(void) { return TEAM == 1 ? 0 : get_local_id(0) % TEAM; }

// Declares `name`, a table in local memory where a team puts up to 16 doubles. Each table may be
// used only once, since no barrier follows its reading.
#define TEAM_TABLE(name)                        \
  local double name##_all[TEAMS_IN_GROUP * 16]; \
  local double* name = name##_all + get_local_id(0) / TEAM * 16

// Waits for the team to fill all of `table`, and adds it up in adjacent pairs.
INLINE double SumOfTable(local const double* table) {
  barrier(CLK_LOCAL_MEM_FENCE);
  const double16 all = vload16(0, table);
  const double8 eight = all.even + all.odd;
  const double4 four = eight.even + eight.odd;
  return (four.x + four.y) + (four.z + four.w);
}

INLINE double TeamSum(double mine, local double* table) {
  if (TEAM == 1) return mine;
  table[Member()] = mine;
  return SumOfTable(table);
}

// The largest size among the first `d` values of `row`.
INLINE double TeamPeak(global const REAL* row, uint d, local double* table) {
  REAL mine = 0;
  for (uint j = Member(); j < d; j += TEAM) mine = max(mine, fabs(row[j]));
  table[Member()] = mine;
  barrier(CLK_LOCAL_MEM_FENCE);
  double peak = 0;
  for (uint member = 0; member < TEAM; ++member) peak = max(peak, table[member]);
  return peak;
}

// The squared length of `factor` times the first `d` values of `row`, summed in 16 chains.
INLINE double SquaredLength(global const REAL* row, uint d, double factor, local double* table) {
  for (uint chain = Member(); chain < 16; chain += TEAM) {
    double sum = 0;
    for (uint j = chain; j < d; j += 16) sum = fma(row[j] * factor, row[j] * factor, sum);
    table[chain] = sum;
  }
  return SumOfTable(table);
}
