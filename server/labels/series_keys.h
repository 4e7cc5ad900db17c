// Turns an attribute's values into unsigned integers of the same order, which are called keys. Any
// condition on the attribute then asks only whether a row's key is in some set, and a device can
// answer that for every type with one kernel.
#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "server/labels/condition.h"
#include "server/labels/key_set.h"

namespace clserve {

// The keys of consecutive rows of a series, which must outlive this. A row without a value has the
// key 0.
class SeriesKeys {
 public:
  // How many rows take a few milliseconds at most.
  static constexpr int64_t kRowsAtOnce = 1 << 18;

  // Reads the `count` rows from `first` on, and calls `interrupt` between runs of them. Empty if
  // they can have no keys: lists, strings that are seldom repeated or for which `budget` has no
  // room, and integers that reach from the lowest to the highest.
  static absl::StatusOr<std::optional<SeriesKeys>> Of(const Series& series, int64_t first,
                                                      int64_t count, Budget& budget,
                                                      absl::FunctionRef<absl::Status()> interrupt);

  // No row has a larger key.
  uint64_t largest() const { return largest_; }
  // The keys of the rows from `first` on. `Key` is uint64_t, or uint32_t if that holds them.
  template <typename Key>
  void Fill(int64_t first, std::span<Key> keys) const;

  // The keys of the values that meet `condition`, all of whose tests must be of this series.
  KeySet Meeting(const Condition& condition) const;

 private:
  explicit SeriesKeys(const Series& series) : series_(&series) {}

  // These take note of the values of the rows from `first` to `end`.
  void NoteIntegers(int64_t first, int64_t end);
  void NoteStrings(int64_t first, int64_t end);

  uint64_t KeyOfInteger(int64_t value) const {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(lowest_) + 1;
  }
  KeySet Comparing(const Condition& test) const;
  KeySet AnyOf(const Series& values) const;

  const Series* series_;
  uint64_t largest_ = UINT64_MAX;
  // For integers and booleans: the range of the values, whose keys count from 1.
  int64_t lowest_ = INT64_MAX;
  int64_t highest_ = INT64_MIN;
  // For strings: the different ones in order, and the key of each, which is its place there plus 1.
  std::vector<absl::string_view> strings_;
  absl::flat_hash_map<absl::string_view, uint32_t> key_of_string_;
  Budget::Lease lease_;
};

}  // namespace clserve
