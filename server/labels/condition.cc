#include "server/labels/condition.h"

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"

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

// A comparison as a range of a type, with both ends in it. It is empty if `low` is above `high`.
template <typename T>
struct Range {
  bool Contains(T value) const { return (low <= value) & (value <= high); }

  T low;
  T high;
};

Range<int64_t> IntegerRange(const Condition& test) {
  const ExactNumber x = test.number;
  const ExactNumber low = test.below ? INT64_MIN : test.equal ? std::ceil(x) : std::floor(x) + 1;
  const ExactNumber high = test.above ? INT64_MAX : test.equal ? std::floor(x) : std::ceil(x) - 1;
  if (std::isnan(x) || low > INT64_MAX || high < INT64_MIN) return {1, 0};
  return {static_cast<int64_t>(std::max<ExactNumber>(low, INT64_MIN)),
          static_cast<int64_t>(std::min<ExactNumber>(high, INT64_MAX))};
}

Range<double> RealRange(const Condition& test) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double outward = test.below ? -kInfinity : kInfinity;
  if (test.number == outward && !test.equal) return {1, 0};
  auto end = static_cast<double>(test.number);
  const bool end_matches = end == test.number ? test.equal : (end < test.number) == test.below;
  if (!end_matches) end = std::nextafter(end, outward);
  return test.below ? Range<double>{outward, end} : Range<double>{end, outward};
}

RowSet RowsThatCompare(const Condition& test, const Series& series) {
  if (series.type == SeriesType::kInt64 || series.type == SeriesType::kBool) {
    const Range<int64_t> range = IntegerRange(test);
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
    const Range<double> range = RealRange(test);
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
    return RowsOf(series, [&](int64_t row) {
      const auto found = std::ranges::lower_bound(reals, series.Float64At(row));
      return found != reals.end() && *found == series.Float64At(row);
    });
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

}  // namespace

absl::StatusOr<RowSet> RowsMeeting(const Condition& condition, const Labels& labels, Budget& budget,
                                   absl::FunctionRef<absl::Status()> interrupt) {
  RETURN_IF_ERROR(interrupt());
  const bool needs_all = condition.kind == Kind::kAll;
  if (!needs_all && condition.kind != Kind::kAny && condition.kind != Kind::kNone) {
    return RowsThatPass(condition, labels, budget);
  }
  RowSet rows = needs_all ? RowSet::All(labels.rows) : RowSet::None(labels.rows);
  for (const Condition& part : condition.parts) {
    if (needs_all ? rows.count() == 0 : rows.is_all()) break;
    ASSIGN_OR_RETURN(const RowSet of_part, RowsMeeting(part, labels, budget, interrupt));
    rows = needs_all ? rows.And(of_part) : of_part.Or(rows);
  }
  return condition.kind == Kind::kNone ? rows.Complement() : rows;
}

}  // namespace clserve
