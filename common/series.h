// Ids and attributes: what rows have beside their coordinates.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "common/bytes.h"

namespace clserve {

// Numbered as on the wire.
enum class SeriesType { kInt64 = 1, kFloat64, kBool, kString, kStringList };

// Such as "int64" or "list of strings".
absl::string_view NameOf(SeriesType type);

// One row's value. The alternatives after the first, which means none, are numbered as SeriesType.
using Cell =
    std::variant<std::monostate, int64_t, double, bool, std::string, std::vector<std::string>>;

// A value of one type, or none, for each of some rows. It never changes, and copies share the data.
// Its arrays may lie in a mapped file, at any alignment.
struct Series {
  // A series with no missing value, of a type that Cell has, as in Series::Of<std::string>({"a",
  // "b"}). Use SeriesBuilder for any other.
  template <typename T>
  static Series Of(const std::vector<T>& values);

  bool Has(int64_t row) const { return present.size() == 0 || present.data()[row] != std::byte{0}; }
  Cell At(int64_t row) const;

  // Each of these is for its own type. A row without a value gives 0 or nothing.
  int64_t Int64At(int64_t row) const { return Load<int64_t>(values, row); }
  double Float64At(int64_t row) const { return Load<double>(values, row); }
  bool BoolAt(int64_t row) const { return values.data()[row] != std::byte{0}; }
  // Strings are numbered as their rows. The members of lists are numbered one list after another.
  absl::string_view StringAt(int64_t number) const {
    const auto [begin, end] = RangeAt(string_ends, number);
    return {values.view().data() + begin, static_cast<size_t>(end - begin)};
  }
  // The numbers of a list's first member and of the one after its last.
  std::pair<int64_t, int64_t> ListAt(int64_t row) const { return RangeAt(list_ends, row); }
  int64_t string_count() const {
    return static_cast<int64_t>(string_ends.size() / sizeof(int64_t));
  }

  // For reading rows in no order without waiting for each. PrefetchEntry starts to load a row's
  // number, or where its string is. PrefetchText needs that, so it is best called some time later.
  // They do nothing for the types that they do not suit.
  void PrefetchEntry(int64_t row) const {
    if (type == SeriesType::kBool || type == SeriesType::kStringList) return;
    const Bytes& entries = type == SeriesType::kString ? string_ends : values;
    __builtin_prefetch(entries.data() + row * sizeof(int64_t));
  }
  void PrefetchText(int64_t row) const {
    if (type != SeriesType::kString) return;
    const absl::string_view text = StringAt(row);
    __builtin_prefetch(text.begin());
    __builtin_prefetch(text.end());
  }

  size_t bytes() const {
    return present.size() + values.size() + string_ends.size() + list_ends.size();
  }
  // DATA_LOSS unless the arrays fit `type` and `rows`, so that the calls above stay within them.
  absl::Status Validate() const;

  SeriesType type = SeriesType::kInt64;
  int64_t rows = 0;
  // A byte for each row that is 0 if it has no value. Empty if all have one.
  Bytes present = {};
  // An int64, a double or a byte for each row, or else the text of one string after another.
  Bytes values = {};
  // As int64: where each string ends in `values`, and each row's list among the strings.
  Bytes string_ends = {};
  Bytes list_ends = {};

 private:
  template <typename T>
  static T Load(const Bytes& array, int64_t index) {
    T value;
    std::memcpy(&value, array.data() + index * sizeof(T), sizeof(T));
    return value;
  }
  static std::pair<int64_t, int64_t> RangeAt(const Bytes& ends, int64_t index) {
    return {index == 0 ? 0 : Load<int64_t>(ends, index - 1), Load<int64_t>(ends, index)};
  }
};

// By name. All have the same rows.
using Attributes = std::map<std::string, Series, std::less<>>;
using AttributeTypes = std::map<std::string, SeriesType, std::less<>>;

// Makes a Series a row at a time. Each value must be of its type.
class SeriesBuilder {
 public:
  explicit SeriesBuilder(SeriesType type) : type_(type) {}

  SeriesType type() const { return type_; }
  int64_t rows() const { return rows_; }
  size_t bytes() const {
    return present_.size() + values_.size() +
           (string_ends_.size() + list_ends_.size()) * sizeof(int64_t);
  }

  void AddMissing();
  void AddInt64(int64_t value) { AddBytesOf(value); }
  void AddFloat64(double value) { AddBytesOf(value); }
  void AddBool(bool value) { AddBytesOf(value); }
  void AddString(absl::string_view text) {
    AddMember(text);
    EndRow();
  }
  // A list is the members that were added since the last row.
  void AddMember(absl::string_view text) {
    values_.append(text.data(), text.size());
    string_ends_.push_back(static_cast<int64_t>(values_.size()));
  }
  void EndList() {
    list_ends_.push_back(std::ssize(string_ends_));
    EndRow();
  }
  void Add(const Cell& cell);
  void AddRowOf(const Series& series, int64_t row);

  Series Build() &&;

 private:
  template <typename T>
  void AddBytesOf(T value) {
    values_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    EndRow();
  }
  void EndRow() {
    ++rows_;
    if (!present_.empty()) present_.push_back(1);
  }

  SeriesType type_;
  int64_t rows_ = 0;
  // Empty until a row has no value.
  std::vector<uint8_t> present_;
  std::string values_;
  std::vector<int64_t> string_ends_;
  std::vector<int64_t> list_ends_;
};

template <typename T>
Series Series::Of(const std::vector<T>& values) {
  SeriesBuilder builder(static_cast<SeriesType>(Cell(std::in_place_type<T>).index()));
  for (const auto& value : values) builder.Add(Cell(std::in_place_type<T>, value));
  return std::move(builder).Build();
}

}  // namespace clserve
