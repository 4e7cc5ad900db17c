// Makes short rows: a row's coordinates along a few axes, and then the length of the rest of it.
// That length is the root of a difference of squares, so all the arithmetic is in float64.
//
// A team takes TEAM_ROWS rows, and each member LANES axes at a time.

#include "knn/load.cl"
#include "knn/teams.cl"

#define TEAM_ROWS 4
#if GPU_SHAPE
#define LANES 4
#else
#define LANES 8
#endif
typedef CONCAT(double, LANES) Lanes;
typedef CONCAT(REAL, LANES) RealLanes;

#define FOR_EACH_ROW(r) _Pragma("unroll") for (uint r = 0; r < TEAM_ROWS; ++r)

// Coordinates j to j + 3 of `row` less `centre`, with zeros past the end.
INLINE double4 FourCentred(global const Point* row, global const double4* centre, uint j, uint d,
                           bool aligned) {
  return convert_double4(LoadUpToFourPoints(row, j, d, aligned)) - centre[j / 4];
}

INLINE double SumOfFour(double4 four) { return (four.x + four.y) + (four.z + four.w); }

INLINE double SumOfLanes(Lanes lanes) {
#if LANES == 4
  return SumOfFour(lanes);
#else
  return SumOfFour(lanes.lo + lanes.hi);
#endif
}

// Sets `along` to the rows' coordinates along the LANES axes that start at `axes`. Each coordinate
// of those axes is `stride` after the one before.
INLINE void Project(global const Point* const* rows, global const double4* centre, uint d,
                    bool aligned, global const Lanes* axes, uint stride, Lanes* along) {
  FOR_EACH_ROW(r) along[r] = 0;
  for (uint j = 0; j < d; j += 4, axes += 4 * stride) {
    const Lanes x = axes[0], y = axes[stride], z = axes[2 * stride], w = axes[3 * stride];
    FOR_EACH_ROW(r) {
      const double4 four = FourCentred(rows[r], centre, j, d, aligned);
      along[r] = fma((Lanes)four.x, x, along[r]);
      along[r] = fma((Lanes)four.y, y, along[r]);
      along[r] = fma((Lanes)four.z, z, along[r]);
      along[r] = fma((Lanes)four.w, w, along[r]);
    }
  }
}

// Shortens `count` rows of `points`, from row `first` on, to `width` coordinates each. `centre` and
// `basis` are as in Axes of server/ops/knn/short_rows/axes.h.
TEAM_KERNEL void ShortenRows(global const Point* points, uint first, uint count, uint d, uint width,
                             global const double4* centre, global const Lanes* basis,
                             global real* short_rows) {
  local double tables[TEAM_ROWS * TEAMS_IN_GROUP * 16];
  const uint top = TeamRow() * TEAM_ROWS;
  global const Point* rows[TEAM_ROWS];
  // This member's part of the squared length of each row's rest.
  double rest[TEAM_ROWS];
  FOR_EACH_ROW(r) {
    // Rows past the end repeat the last, and are not stored.
    rows[r] = points + (ulong)(first + min(top + r, count - 1)) * d;
    double4 squares = 0;
    for (uint j = 4 * Member(); j < d; j += 4 * TEAM) {
      const double4 four = FourCentred(rows[r], centre, j, d, false);
      squares = fma(four, four, squares);
    }
    rest[r] = SumOfFour(squares);
  }

  const uint parts = width / LANES;
  for (uint part = Member(); part < parts; part += TEAM) {
    Lanes along[TEAM_ROWS];
    if (d % 4 == 0) {
      Project(rows, centre, d, true, basis + part, parts, along);
    } else {
      Project(rows, centre, d, false, basis + part, parts, along);
    }
    FOR_EACH_ROW(r) {
      rest[r] -= SumOfLanes(along[r] * along[r]);
      global RealLanes* short_row = (global RealLanes*)(short_rows + (ulong)(top + r) * width);
      if (top + r < count) short_row[part] = TO_REALS(LANES, along[r]);
    }
  }

  // The last axis is zeros. The member that stored that coordinate replaces it.
  FOR_EACH_ROW(r) {
    const uint table = r * TEAMS_IN_GROUP + get_local_id(0) / TEAM;
    const double square = TeamSum(rest[r], tables + 16 * table);
    if (top + r < count && Member() == (parts - 1) % TEAM) {
      short_rows[(ulong)(top + r) * width + width - 1] = sqrt(fmax(square, 0.0));
    }
  }
}
