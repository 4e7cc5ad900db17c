// Scales each row of a dense [count, d] array of REAL to unit length, in place. A team takes a row.

#include "knn/findings.cl"
#include "knn/teams.cl"

TEAM_KERNEL void ScaleToUnitLength(global REAL* rows, uint count, uint d,
                                   global Findings* findings) {
  STRAND_TABLE(peaks);
  STRAND_TABLE(squares);
  const bool exists = TeamRow() < count;
  const uint length = exists ? d : 0;
  global REAL* row = rows + (ulong)TeamRow() * length;

  FOR_EACH_STRAND(strand) {
    REAL peak = 0;
    for (uint j = strand; j < length; j += STRANDS) peak = max(peak, fabs(row[j]));
    peaks[strand] = peak;
  }
  const double peak = LargestOfStrands(peaks);
  // A power of two that keeps the squares in range and changes no other bit.
  const double factor = ldexp(1.0, -max(ilogb(peak), -1000));
  const double norm = sqrt(SquaredLength(row, length, factor, squares));

  if (peak > 0) {
    FOR_EACH_STRAND(strand) {
      for (uint j = strand; j < length; j += STRANDS) row[j] = (REAL)(row[j] * factor / norm);
    }
  } else if (exists && LeadsTeam()) {
    Blame(&findings->all_zeros, TeamRow());
  }
}
