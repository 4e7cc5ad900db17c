#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// The error bounds that docs/internals/brute-force.md proves.
enum ScreenProof { kNoProof, kProofOfDistances, kProofOfProducts, kProofOfBits };

// What the screen's error bound depends on, in the letters of docs/internals/brute-force.md.
SHARED_STRUCT(Tolerance) {
  // s: what points are multiplied by. Coordinates are then clamped to size K, and folded to size L.
  double scale;
  double widest;
  double largest;
  // u and a: rounding moves a row y by at most u |y| + a, unless its own shift is used.
  double rounding;
  double shift;
  // e: a computed score is off by at most this times the sum of the sizes of its terms.
  double accumulation;
  // g and h: the exact rule is off by at most g times the sum of the sizes of its terms, plus h.
  double sum_rounding;
  double sum_underflow;
  // W: for inner products, queries are scaled to at most this length.
  double query_length;
  // A query's first guess at its bound. Folding hides differences beyond this sum.
  double first_bound;
  // A ScreenProof.
  uint32_t proof;
  // Whether scores are integers.
  uint32_t integers;
};

END_SHARED
