// What the host tells the kernels of this folder.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::take)

SHARED_STRUCT(Lookup) {
  // The table is [rows, row_units], in the widest units that its rows can be copied in.
  uint64_t rows;
  uint64_t row_units;
  // Eight bytes of fill values, side by side.
  uint64_t fill;
};

// Where the kernels leave one of the indices that are outside the table, if those are refused.
SHARED_STRUCT(Miss) {
  uint64_t happened;
  uint64_t index;
};

END_SHARED
