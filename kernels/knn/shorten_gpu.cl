// Makes short rows on a GPU. A work-group takes `bands` bands, and each work-item one band and one
// part of four axes. The rows come through local memory a stretch of coordinates at a time, so that
// each value is converted only once.

#include "knn/shorten.cl"

// A number for each row of a band.
typedef struct __attribute__((aligned(16))) {
  double of_row[BAND_ROWS];
} Column;

// `bands` times `width` / 4 is at most GROUP_SIZE, and `bands` is at most a quarter of it.
kernel GROUP_OF(GROUP_SIZE) void ShortenRows(SHORTEN_PARAMETERS, uint bands) {
  // A [stretch, bands] array of centred coordinates, and in the end a [bands, parts] array.
  local Column columns[GROUP_SIZE];
  const uint me = get_local_id(0);
  const uint parts = width / 4;
  const uint part = me % parts;
  const uint band = me / parts;
  const uint top = get_group_id(0) * bands * BAND_ROWS;
  const bool works = band < bands && top + band * BAND_ROWS < count;
  const uint stretch = GROUP_SIZE / bands / 4 * 4;
  double4 along[BAND_ROWS];
  // This work-item's share of the squared length of each row's rest.
  double rest[BAND_ROWS];
  FOR_EACH_ROW(r) {
    along[r] = 0;
    rest[r] = 0;
  }

  for (uint start = 0; start < d; start += stretch) {
    const uint length = min(stretch, (d - start + 3) / 4 * 4);
    for (uint i = me; i < length / 4 * bands * BAND_ROWS; i += GROUP_SIZE) {
      const uint row = i % (bands * BAND_ROWS);
      const uint j = i / (bands * BAND_ROWS) * 4;
      // Rows past the end repeat the last, and are not stored.
      global const Point* point = points + (ulong)(first + min(top + row, count - 1)) * d;
      const double4 four = d % 4 == 0 ? FourCentred(point, centre, start + j, d, true)
                                      : FourCentred(point, centre, start + j, d, false);
      local Column* column = columns + j * bands + row / BAND_ROWS;
      column[0].of_row[row % BAND_ROWS] = four.x;
      column[bands].of_row[row % BAND_ROWS] = four.y;
      column[2 * bands].of_row[row % BAND_ROWS] = four.z;
      column[3 * bands].of_row[row % BAND_ROWS] = four.w;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint j = 0; works && j < length; j += 4) {
      global const double4* axes = (global const double4*)basis + (start + j) * parts + part;
#pragma unroll
      for (uint i = 0; i < 4; ++i) {
        const double4 four = axes[i * parts];
        local const Column* column = columns + (j + i) * bands + band;
        FOR_EACH_ROW(r) along[r] = fma((double4)column->of_row[r], four, along[r]);
      }
    }
    for (uint j = part; works && j < length; j += parts) {
      local const Column* column = columns + j * bands + band;
      FOR_EACH_ROW(r) rest[r] = fma(column->of_row[r], column->of_row[r], rest[r]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_EACH_ROW(r) {
    const uint row = top + band * BAND_ROWS + r;
    columns[me].of_row[r] = rest[r] - SumOfFour(along[r] * along[r]);
    global real4* short_row = (global real4*)(short_rows + (ulong)row * width);
    if (works && row < count) short_row[part] = TO_REALS(4, along[r]);
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  for (uint row = me; row < min(bands * BAND_ROWS, count - top); row += GROUP_SIZE) {
    local const Column* shares = columns + row / BAND_ROWS * parts;
    double square = 0;
    for (uint i = 0; i < parts; ++i) square += shares[i].of_row[row % BAND_ROWS];
    StoreRest(short_rows + (ulong)(top + row) * width, width, square);
  }
}
