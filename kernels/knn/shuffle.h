// A screen holds its points in an order that looks random, so that the points seen so far are a
// fair sample however the rows are sorted. A point's place in that order is its "position".
#pragma once

#include "kernels/shared.h"

#ifdef __cplusplus
#include <bit>
#define BIT_WIDTH(value) static_cast<uint32_t>(std::bit_width(value))
#else
#define BIT_WIDTH(value) (32 - clz(value))
#endif

BEGIN_SHARED(clserve::knn)

// The row at `position`: a permutation of 0 to count - 1. Each step permutes the numbers below the
// next power of two, and repeating them leads back below `count`.
SHARED_FUNCTION uint32_t ShuffledRow(uint32_t position, uint32_t count) {
  const uint32_t bits = BIT_WIDTH(count);
  const uint32_t mask = (1U << bits) - 1;
  const uint32_t shift = (bits + 1) / 2;
  uint32_t row = position;
  do {
    row = (row * 0x9E3779B1U + 0x7F4A7C15U) & mask;
    row = ((row ^ (row >> shift)) * 0x85EBCA6BU) & mask;
    row = ((row ^ (row >> shift)) * 0xC2B2AE35U) & mask;
    row ^= row >> shift;
  } while (row >= count);
  return row;
}

// The inverse of ShuffledRow. Each factor is the inverse of one above, modulo 2^32, and each
// exclusive or undoes itself because it shifts by at least half of the bits.
SHARED_FUNCTION uint32_t PositionOfRow(uint32_t row, uint32_t count) {
  const uint32_t bits = BIT_WIDTH(count);
  const uint32_t mask = (1U << bits) - 1;
  const uint32_t shift = (bits + 1) / 2;
  uint32_t position = row;
  do {
    position = ((position ^ (position >> shift)) * 0x7ED1B41DU) & mask;
    position = ((position ^ (position >> shift)) * 0xA5CB9243U) & mask;
    position = (((position ^ (position >> shift)) - 0x7F4A7C15U) * 0x0E8B2F51U) & mask;
  } while (position >= count);
  return position;
}

END_SHARED
