#include "server/labels/series_keys.h"

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "server/labels/comparison.h"

namespace clserve {
namespace {

// With more different strings than this, most have few rows, which a ValueTable finds quickly.
constexpr size_t kMostKeyedStrings = 1 << 16;
constexpr size_t kBytesPerKeyedString = 80;
constexpr uint64_t kKeyOfNan = UINT64_MAX;

uint64_t KeyOfReal(double value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (std::isnan(value)) return kKeyOfNan;
  // Adding zero gives both zeros the same bits.
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

}  // namespace

absl::StatusOr<std::optional<SeriesKeys>> SeriesKeys::Of(
    const Series& series, int64_t first, int64_t count, Budget& budget,
    absl::FunctionRef<absl::Status()> interrupt) {
  if (series.type == SeriesType::kStringList) return std::nullopt;
  SeriesKeys keys(series);
  if (series.type == SeriesType::kFloat64) return keys;
  const bool has_strings = series.type == SeriesType::kString;
  for (int64_t start = first; start < first + count; start += kRowsAtOnce) {
    RETURN_IF_ERROR(interrupt());
    const int64_t end = std::min(start + kRowsAtOnce, first + count);
    has_strings ? keys.NoteStrings(start, end) : keys.NoteIntegers(start, end);
    if (keys.strings_.size() > kMostKeyedStrings) return std::nullopt;
  }
  if (!has_strings) {
    keys.largest_ = keys.lowest_ > keys.highest_ ? 1 : keys.KeyOfInteger(keys.highest_);
    // The largest key has wrapped around if the values fill the whole range.
    if (keys.largest_ == 0) return std::nullopt;
    return keys;
  }
  std::optional<Budget::Lease> lease =
      budget.TryReserve(keys.strings_.size() * kBytesPerKeyedString);
  if (!lease) return std::nullopt;
  keys.lease_ = *std::move(lease);
  std::ranges::sort(keys.strings_);
  keys.largest_ = 0;
  for (const absl::string_view text : keys.strings_) keys.key_of_string_[text] = ++keys.largest_;
  return keys;
}

void SeriesKeys::NoteIntegers(int64_t first, int64_t end) {
  const bool are_bools = series_->type == SeriesType::kBool;
  int64_t lowest = lowest_;
  int64_t highest = highest_;
  for (int64_t row = first; row < end; ++row) {
    if (!series_->Has(row)) continue;
    const int64_t value = are_bools ? series_->BoolAt(row) : series_->Int64At(row);
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  lowest_ = lowest;
  highest_ = highest;
}

void SeriesKeys::NoteStrings(int64_t first, int64_t end) {
  for (int64_t row = first; row < end && strings_.size() <= kMostKeyedStrings; ++row) {
    if (series_->Has(row) && key_of_string_.try_emplace(series_->StringAt(row)).second) {
      strings_.push_back(series_->StringAt(row));
    }
  }
}

template <typename Key>
void SeriesKeys::Fill(int64_t first, std::span<Key> keys) const {
  const Series& series = *series_;
  const auto fill = [&](const auto& key_at) {
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      keys[i] = series.Has(first + i) ? static_cast<Key>(key_at(first + i)) : 0;
    }
  };
  if (series.type == SeriesType::kInt64) {
    fill([&](int64_t row) { return KeyOfInteger(series.Int64At(row)); });
  } else if (series.type == SeriesType::kBool) {
    fill([&](int64_t row) { return KeyOfInteger(series.BoolAt(row)); });
  } else if (series.type == SeriesType::kFloat64) {
    fill([&](int64_t row) { return KeyOfReal(series.Float64At(row)); });
  } else {
    fill([&](int64_t row) {
      // A string is unknown only if its file has become unreadable, which fails the search.
      const auto found = key_of_string_.find(series.StringAt(row));
      return found == key_of_string_.end() ? 0 : found->second;
    });
  }
}

template void SeriesKeys::Fill(int64_t, std::span<uint32_t>) const;
template void SeriesKeys::Fill(int64_t, std::span<uint64_t>) const;

KeySet SeriesKeys::Meeting(const Condition& condition) const {
  using enum Condition::Kind;
  if (condition.kind == kCompare) return Comparing(condition);
  if (condition.kind == kIn) return AnyOf(condition.values);
  if (condition.kind == kExists) return KeySet::Range(1, UINT64_MAX);
  KeySet keys = condition.kind == kAll ? KeySet().Complement() : KeySet();
  for (const Condition& part : condition.parts) {
    keys = condition.kind == kAll ? keys.And(Meeting(part)) : keys.Or(Meeting(part));
  }
  return condition.kind == kNone ? keys.Complement() : keys;
}

KeySet SeriesKeys::Comparing(const Condition& test) const {
  if (series_->type == SeriesType::kString) {
    const auto [first, end] =
        std::equal_range(strings_.begin(), strings_.end(), test.values.StringAt(0));
    const uint64_t below = first - strings_.begin();
    const uint64_t not_above = end - strings_.begin();
    return test.below ? KeySet::Range(1, test.equal ? not_above : below)
                      : KeySet::Range((test.equal ? below : not_above) + 1, largest_);
  }
  if (series_->type == SeriesType::kFloat64) {
    if (std::isnan(test.number)) return test.equal ? KeySet::Of({kKeyOfNan}) : KeySet();
    const ValueRange<double> range = RealRange(test);
    return KeySet::Range(KeyOfReal(range.low), KeyOfReal(range.high));
  }
  const ValueRange<int64_t> range = IntegerRange(test);
  const int64_t low = std::max(range.low, lowest_);
  const int64_t high = std::min(range.high, highest_);
  return low > high ? KeySet() : KeySet::Range(KeyOfInteger(low), KeyOfInteger(high));
}

KeySet SeriesKeys::AnyOf(const Series& values) const {
  std::vector<uint64_t> keys;
  for (int64_t i = 0; i < values.rows; ++i) {
    if (values.type == SeriesType::kString) {
      const auto found = key_of_string_.find(values.StringAt(i));
      if (found != key_of_string_.end()) keys.push_back(found->second);
    } else if (values.type == SeriesType::kFloat64) {
      keys.push_back(KeyOfReal(values.Float64At(i)));
    } else if (values.Int64At(i) >= lowest_ && values.Int64At(i) <= highest_) {
      keys.push_back(KeyOfInteger(values.Int64At(i)));
    }
  }
  return KeySet::Of(std::move(keys));
}

}  // namespace clserve
