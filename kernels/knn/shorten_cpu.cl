// Makes short rows on a CPU. A work-item takes a band, and eight axes at a time.

#include "knn/shorten.cl"

// Sets `along` to the rows' coordinates along the eight axes that start at `axes`. Each coordinate
// of those axes is `stride` after the one before.
INLINE void Project(global const Point* const* rows, global const double4* centre, uint d,
                    bool aligned, global const double8* axes, uint stride, double8* along) {
  FOR_EACH_ROW(r) along[r] = 0;
  for (uint j = 0; j < d; j += 4, axes += 4 * stride) {
    const double8 x = axes[0], y = axes[stride], z = axes[2 * stride], w = axes[3 * stride];
    FOR_EACH_ROW(r) {
      const double4 four = FourCentred(rows[r], centre, j, d, aligned);
      along[r] = fma((double8)four.x, x, along[r]);
      along[r] = fma((double8)four.y, y, along[r]);
      along[r] = fma((double8)four.z, z, along[r]);
      along[r] = fma((double8)four.w, w, along[r]);
    }
  }
}

kernel GROUP_OF(1) void ShortenRows(SHORTEN_PARAMETERS) {
  const uint top = get_group_id(0) * BAND_ROWS;
  global const Point* rows[BAND_ROWS];
  // The squared length of each row's rest.
  double rest[BAND_ROWS];
  FOR_EACH_ROW(r) {
    // Rows past the end repeat the last, and are not stored.
    rows[r] = points + (ulong)(first + min(top + r, count - 1)) * d;
    double4 squares = 0;
    for (uint j = 0; j < d; j += 4) {
      const double4 four = FourCentred(rows[r], centre, j, d, false);
      squares = fma(four, four, squares);
    }
    rest[r] = SumOfFour(squares);
  }

  const uint parts = width / 8;
  for (uint part = 0; part < parts; ++part) {
    global const double8* axes = (global const double8*)basis + part;
    double8 along[BAND_ROWS];
    if (d % 4 == 0) {
      Project(rows, centre, d, true, axes, parts, along);
    } else {
      Project(rows, centre, d, false, axes, parts, along);
    }
    FOR_EACH_ROW(r) {
      const double8 squares = along[r] * along[r];
      rest[r] -= SumOfFour(squares.lo + squares.hi);
      global real8* short_row = (global real8*)(short_rows + (ulong)(top + r) * width);
      if (top + r < count) short_row[part] = TO_REALS(8, along[r]);
    }
  }
  FOR_EACH_ROW(r) {
    if (top + r < count) StoreRest(short_rows + (ulong)(top + r) * width, width, rest[r]);
  }
}
