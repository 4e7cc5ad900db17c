// Division of numbers below 2^31 by a multiplication.

#include "kernels/histogram/partition.h"

INLINE uint Quotient(uint number, Divisor divisor) {
  return (mul_hi(number, divisor.multiplier) + number) >> divisor.shift;
}

INLINE uint Remainder(uint number, Divisor divisor) {
  return number - Quotient(number, divisor) * divisor.value;
}

// Divides `number`, and returns the remainder.
INLINE uint TakeDigit(uint* number, Divisor base) {
  const uint digit = Remainder(*number, base);
  *number = Quotient(*number, base);
  return digit;
}
