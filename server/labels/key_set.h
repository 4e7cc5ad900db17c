#pragma once

#include <cstdint>
#include <vector>

namespace clserve {

// A set of 64-bit numbers that is made of ranges. By default it is empty.
class KeySet {
 public:
  KeySet() = default;
  // The keys from `low` to `high`, both included. It is empty if `low` is above `high`.
  static KeySet Range(uint64_t low, uint64_t high);
  static KeySet Of(std::vector<uint64_t> keys);

  // The keys at which a range starts or which follow its end, in order. A key is in the set if an
  // odd number of these are at most that key.
  const std::vector<uint64_t>& bounds() const { return bounds_; }

  KeySet Complement() const;
  KeySet And(const KeySet& other) const;
  KeySet Or(const KeySet& other) const { return Complement().And(other.Complement()).Complement(); }

 private:
  // The range must lie above all that the set has.
  void Append(uint64_t low, uint64_t high);

  std::vector<uint64_t> bounds_;
};

}  // namespace clserve
