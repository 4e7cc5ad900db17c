#include "server/labels/condition.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "server/labels/comparison.h"

namespace clserve {
namespace {

using Kind = Condition::Kind;

// The rows that have a value, and that `matches`.
template <typename Matches>
RowSet RowsOf(const Series& series, const Matches& matches) {
  if (series.present.size() == 0) return RowSet::Where(series.rows, series.bytes(), matches);
  return RowSet::Where(series.rows, series.bytes(), [&](int64_t row) {
    // Both are worked out for every row, since a branch on either would often be mispredicted.
    const bool has_value = series.Has(row);
    const bool is_match = matches(row);
    return has_value & is_match;
  });
}

RowSet RowsThatCompare(const Condition& test, const Series& series) {
  if (series.type == SeriesType::kInt64 || series.type == SeriesType::kBool) {
    const ValueRange<int64_t> range = IntegerRange(test);
    if (series.type == SeriesType::kBool) {
      return RowsOf(series, [&](int64_t row) { return range.Contains(series.BoolAt(row)); });
    }
    return RowsOf(series, [&](int64_t row) { return range.Contains(series.Int64At(row)); });
  }
  if (series.type == SeriesType::kFloat64) {
    // As in MongoDB, NaN equals itself, and is neither below nor above anything.
    if (std::isnan(test.number)) {
      return RowsOf(series,
                    [&](int64_t row) { return test.equal && std::isnan(series.Float64At(row)); });
    }
    const ValueRange<double> range = RealRange(test);
    return RowsOf(series, [&](int64_t row) { return range.Contains(series.Float64At(row)); });
  }
  const absl::string_view operand = test.values.StringAt(0);
  return RowsOf(series, [&](int64_t row) {
    return AnyStringOf(series, row, [&](absl::string_view text) {
      const int order = text.compare(operand);
      return order < 0 ? test.below : order == 0 ? test.equal : test.above;
    });
  });
}

RowSet RowsWithAnyOf(const Series& values, const Series& series, const Labels& labels,
                     Budget& budget) {
  if (series.type == SeriesType::kFloat64) {
    const std::span reals(reinterpret_cast<const double*>(values.values.data()), values.rows);
    const absl::flat_hash_set<double> wanted(reals.begin(), reals.end());
    return RowsOf(series, [&](int64_t row) { return wanted.contains(series.Float64At(row)); });
  }
  if (series.type == SeriesType::kBool) {
    std::array<bool, 2> wanted = {};
    for (int64_t i = 0; i < values.rows; ++i) wanted[values.Int64At(i)] = true;
    return RowsOf(series, [&](int64_t row) { return wanted[series.BoolAt(row)]; });
  }
  return labels.RowsWithValues(series, values, budget);
}

RowSet RowsWithList(const Series& members, const Series& series) {
  return RowsOf(series, [&](int64_t row) {
    const auto [begin, end] = series.ListAt(row);
    bool equal = end - begin == members.rows;
    for (int64_t i = 0; equal && i < members.rows; ++i) {
      equal = series.StringAt(begin + i) == members.StringAt(i);
    }
    return equal;
  });
}

RowSet RowsThatPass(const Condition& test, const Labels& labels, Budget& budget) {
  const auto found = labels.attributes.find(test.attribute);
  if (found == labels.attributes.end()) return RowSet::None(labels.rows);
  const Series& series = found->second;
  if (test.kind == Kind::kCompare) return RowsThatCompare(test, series);
  if (test.kind == Kind::kIn) return RowsWithAnyOf(test.values, series, labels, budget);
  if (test.kind == Kind::kEqualList) return RowsWithList(test.values, series);
  return RowsOf(series, [](int64_t) { return true; });
}

// Equal only for conditions that are written alike.
void AppendFingerprint(const Condition& condition, std::string& text) {
  const auto append = [&](absl::string_view part) {
    absl::StrAppend(&text, part.size(), ":", part);
  };
  absl::StrAppend(&text, static_cast<int>(condition.kind), condition.below, condition.equal,
                  condition.above, " ",
                  std::bit_cast<uint64_t>(static_cast<double>(condition.number)), " ",
                  RemainderOf(condition.number), " ");
  append(condition.attribute);
  append(condition.values.values.view());
  append(condition.values.string_ends.view());
  for (const Condition& part : condition.parts) AppendFingerprint(part, text);
  text += ')';
}

}  // namespace

absl::StatusOr<RowSet> RowsMeeting(const Condition& condition, const Labels& labels, Budget& budget,
                                   absl::FunctionRef<absl::Status()> interrupt) {
  RETURN_IF_ERROR(interrupt());
  if (condition.is_test()) return RowsThatPass(condition, labels, budget);
  const bool needs_all = condition.kind == Kind::kAll;
  RowSet rows = needs_all ? RowSet::All(labels.rows) : RowSet::None(labels.rows);
  for (const Condition& part : condition.parts) {
    if (needs_all ? rows.count() == 0 : rows.is_all()) break;
    ASSIGN_OR_RETURN(const RowSet of_part, RowsMeeting(part, labels, budget, interrupt));
    rows = needs_all ? rows.And(of_part) : of_part.Or(rows);
  }
  return condition.kind == Kind::kNone ? rows.Complement() : rows;
}

absl::StatusOr<RowSet> RememberedRowsMeeting(const Condition& condition, const Labels& labels,
                                             Budget& budget,
                                             absl::FunctionRef<absl::Status()> interrupt) {
  // An attribute keeps its type, so a condition always means the same for these rows.
  std::string fingerprint;
  AppendFingerprint(condition, fingerprint);
  if (std::optional<RowSet> rows = labels.Recall(fingerprint)) return *std::move(rows);
  ASSIGN_OR_RETURN(RowSet rows, RowsMeeting(condition, labels, budget, interrupt));
  labels.Remember(std::move(fingerprint), rows, budget);
  return rows;
}

std::set<absl::string_view> AttributesOf(const Condition& condition) {
  if (condition.is_test()) return {condition.attribute};
  std::set<absl::string_view> names;
  for (const Condition& part : condition.parts) names.merge(AttributesOf(part));
  return names;
}

}  // namespace clserve
