// A `where`: a condition on attributes in MongoDB's query language. docs/reference/indexes.md gives
// its rules.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/exact_number.h"
#include "server/labels/labels.h"

namespace clserve {

inline constexpr size_t kMaxWhereBytes = kMiB;
// How deeply objects and arrays may be nested.
inline constexpr int kMaxWhereDepth = 32;
// The limit on tests, each of which may read a whole attribute. A `$in` is one test, however long.
inline constexpr int kMaxWhereTests = 256;

// A tree of tests, each of one attribute. A test holds only for rows that have a value.
struct Condition {
  enum class Kind {
    // All, any or none of `parts` must hold.
    kAll,
    kAny,
    kNone,
    // The tests.
    kExists,
    kCompare,
    kIn,
    kEqualList,
  };

  bool is_test() const { return kind >= Kind::kExists; }

  Kind kind = Kind::kAll;
  std::vector<Condition> parts = {};
  std::string attribute = {};

  // For kCompare: whether a value matches if it is below, equal to or above the operand, which is
  // `number`, with false and true as 0 and 1, or the one string of `values`.
  bool below = false;
  bool equal = false;
  bool above = false;
  ExactNumber number = 0;
  // For kIn, the operands that the attribute's type can hold. Booleans are stored as integers. For
  // kEqualList, the members of the list.
  Series values = {};
};

// INVALID_ARGUMENT unless `json` is a well-formed condition within the limits above, whose values
// suit the attributes' `types`. A name that is not among those is missing in every row.
absl::StatusOr<Condition> ParseCondition(absl::string_view json, const AttributeTypes& types);

// Whether it was written as `{}`, or comes down to that through `$and` and `$or`.
bool IsEmpty(const Condition& condition);

// The rows that meet a condition, live or not. Before each test it ends with the error of
// `interrupt`, if there is one.
absl::StatusOr<RowSet> RowsMeeting(const Condition& condition, const Labels& labels, Budget& budget,
                                   absl::FunctionRef<absl::Status()> interrupt);
// The same, but a condition that is used again usually gets the same set at no cost.
absl::StatusOr<RowSet> RememberedRowsMeeting(const Condition& condition, const Labels& labels,
                                             Budget& budget,
                                             absl::FunctionRef<absl::Status()> interrupt);

// The names of the attributes that it tests.
std::set<absl::string_view> AttributesOf(const Condition& condition);

}  // namespace clserve
