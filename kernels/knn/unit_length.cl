// Scales each row of a dense [count, d] array of REAL to unit length, in place. A team takes a row.

#include "kernels/knn/findings.h"
#include "knn/teams.cl"

TEAM_KERNEL void ScaleToUnitLength(global REAL* rows, uint count, uint d,
                                   global Findings* findings) {
  TEAM_TABLE(peaks);
  TEAM_TABLE(squares);
  const bool exists = TeamRow() < count;
  const uint length = exists ? d : 0;
  global REAL* row = rows + (ulong)TeamRow() * length;

  const double peak = TeamPeak(row, length, peaks);
  // A power of two that keeps the squares in range and changes no other bit.
  const double factor = ldexp(1.0, -max(ilogb(peak), -1000));
  const double norm = sqrt(SquaredLength(row, length, factor, squares));

  if (peak > 0) {
    for (uint j = Member(); j < length; j += TEAM) row[j] = (REAL)(row[j] * factor / norm);
  } else if (exists && Member() == 0) {
    NoteFault(&findings->all_zeros, TeamRow());
  }
}
