#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/status_macros.h"
#include "server/base/id_issuer.h"
#include "server/labels/condition.h"

namespace clserve {
namespace {

using Json = nlohmann::json;
using Kind = Condition::Kind;

constexpr char kSpecialNumber[] = "$numberDouble";

// Refuses, before a tree is built of it, JSON that is malformed, too deep, or would lose something
// in that tree: a repeated key, or the digits of an integer beyond 64 bits.
class JsonCheck final : public Json::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& text) override {
    return text.find_first_of(".eE") != std::string::npos ||
           Refuse("has the integer ", QuoteForMessage(text), ", which does not fit 64 bits");
  }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override {
    keys_.emplace_back();
    return std::ssize(keys_) <= kMaxWhereDepth ||
           Refuse("is nested more than ", kMaxWhereDepth, " deep");
  }
  bool key(std::string& name) override {
    return keys_.back().insert(name).second ||
           Refuse("has the key ", QuoteForMessage(name), " twice in one object; use $and");
  }
  bool end_object() override {
    keys_.pop_back();
    return true;
  }
  bool start_array(size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }
  bool parse_error(size_t position, const std::string& token,
                   const Json::exception& /*error*/) override {
    return Refuse("is not JSON: it goes wrong at byte ", position, ", in ", QuoteForMessage(token));
  }

 private:
  bool Refuse(const auto&... parts) {
    status_ = Invalid("where ", parts...);
    return false;
  }

  // The keys seen so far in each object or array that is open. An array has none.
  std::vector<absl::flat_hash_set<std::string>> keys_;
  absl::Status status_;
};

// For a message: the start of the value, as JSON in printable ASCII.
std::string Shown(const Json& value) {
  constexpr size_t kShown = 130;
  const std::string json = value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
  return json.size() > kShown ? json.substr(0, kShown) + "..." : json;
}

std::optional<ExactNumber> NumberOf(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  double special = 0;
  if (value.size() == 1 && value.contains(kSpecialNumber) && value[kSpecialNumber].is_string() &&
      absl::SimpleAtod(value[kSpecialNumber].get<std::string>(), &special)) {
    return special;
  }
  return std::nullopt;
}

bool IsListOfStrings(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, &Json::is_string);
}

Condition Not(Condition condition) {
  Condition opposite{Kind::kNone};
  opposite.parts.push_back(std::move(condition));
  return opposite;
}

// Reads the tests of one attribute.
class TestParser {
 public:
  TestParser(const std::string& attribute, const AttributeTypes& types, int& tests)
      : attribute_(attribute), tests_(tests) {
    if (const auto found = types.find(attribute); found != types.end()) type_ = found->second;
  }

  // A value, which stands for `$eq`, or an object of operators.
  absl::StatusOr<Condition> Parse(const Json& value) {
    if (!value.is_object() || NumberOf(value)) return In(Json::array({value}));
    if (value.empty()) return Refuse("has an object with no operator");
    Condition all;
    for (const auto& [name, operand] : value.items()) {
      ASSIGN_OR_RETURN(all.parts.emplace_back(), ParseOperator(name, operand));
    }
    return all;
  }

 private:
  absl::StatusOr<Condition> ParseOperator(const std::string& name, const Json& operand) {
    if (name == "$ne" || name == "$nin" || name == "$not") {
      ASSIGN_OR_RETURN(
          Condition opposite,
          name == "$not" ? Parse(operand) : ParseOperator(name == "$ne" ? "$eq" : "$in", operand));
      return Not(std::move(opposite));
    }
    if (name == "$eq") return In(Json::array({operand}));
    if (name == "$in") {
      if (!operand.is_array())
        return Refuse("has ", Shown(operand), " where $in and $nin take a list");
      return In(operand);
    }
    if (name == "$exists") {
      const bool is_true = operand.is_boolean() ? operand.get<bool>() : operand == 1;
      if (!is_true && !operand.is_boolean() && operand != 0) {
        return Refuse("has $exists with ", Shown(operand), "; it takes true or false");
      }
      ASSIGN_OR_RETURN(Condition exists, NewTest(Kind::kExists));
      return is_true ? exists : Not(exists);
    }
    if (name == "$lt" || name == "$lte" || name == "$gt" || name == "$gte") {
      return Compare(name, operand);
    }
    return Refuse("has ", QuoteForMessage(name),
                  ", which is none of $eq $ne $lt $lte $gt $gte $in $nin $exists $not");
  }

  absl::StatusOr<Condition> Compare(const std::string& name, const Json& operand) {
    RETURN_IF_ERROR(CheckType(operand));
    ASSIGN_OR_RETURN(Condition test, NewTest(Kind::kCompare));
    test.below = name[1] == 'l';
    test.above = !test.below;
    test.equal = name.back() == 'e';
    if (operand.is_string()) test.values = Series::Of<std::string>({operand.get<std::string>()});
    test.number = NumberOf(operand).value_or(operand == true ? 1 : 0);
    return test;
  }

  absl::StatusOr<Condition> In(const Json& operands) {
    Condition any{Kind::kAny};
    std::vector<int64_t> integers;
    std::vector<double> reals;
    std::vector<std::string> strings;
    for (const Json& operand : operands) {
      if (operand.is_null()) {
        ASSIGN_OR_RETURN(Condition exists, NewTest(Kind::kExists));
        any.parts.push_back(Not(std::move(exists)));
        continue;
      }
      if (IsListOfStrings(operand) && type_.value_or(kList) == kList) {
        ASSIGN_OR_RETURN(any.parts.emplace_back(), NewTest(Kind::kEqualList));
        any.parts.back().values = Series::Of(operand.get<std::vector<std::string>>());
        continue;
      }
      RETURN_IF_ERROR(CheckType(operand));
      const ExactNumber number = NumberOf(operand).value_or(operand == true ? 1 : 0);
      if (operand.is_string()) {
        strings.push_back(operand.get<std::string>());
      } else if (std::isnan(number)) {
        ASSIGN_OR_RETURN(any.parts.emplace_back(), Compare("$lte", operand));
      } else if (type_ == SeriesType::kFloat64) {
        if (static_cast<double>(number) == number) reals.push_back(static_cast<double>(number));
      } else if (number >= INT64_MIN && number <= INT64_MAX && std::floor(number) == number) {
        integers.push_back(static_cast<int64_t>(number));
      }
    }
    if (integers.empty() && reals.empty() && strings.empty()) return any;
    ASSIGN_OR_RETURN(any.parts.emplace_back(), NewTest(Kind::kIn));
    any.parts.back().values = !strings.empty() ? Series::Of(strings)
                              : !reals.empty() ? Series::Of(reals)
                                               : Series::Of(integers);
    return any;
  }

  // Accepts a single value that the attribute can be compared with.
  absl::Status CheckType(const Json& operand) const {
    const bool is_number = NumberOf(operand).has_value();
    if (!is_number && !operand.is_boolean() && !operand.is_string()) {
      return Refuse("is compared with ", Shown(operand), ", which is no number, bool or string",
                    operand.is_array() ? "; to match any of several values, use $in" : "");
    }
    const bool suits = is_number ? type_ == SeriesType::kInt64 || type_ == SeriesType::kFloat64
                       : operand.is_boolean() ? type_ == SeriesType::kBool
                                              : type_ == SeriesType::kString || type_ == kList;
    if (suits || !type_) return absl::OkStatus();
    return Refuse("is of type ", NameOf(*type_), ", and cannot be compared with ", Shown(operand));
  }

  absl::StatusOr<Condition> NewTest(Kind kind) {
    if (++tests_ > kMaxWhereTests) {
      return Invalid("where has more than ", kMaxWhereTests,
                     " tests; one $in can take the place of many $eq");
    }
    // No row has a value that could pass.
    if (!type_) return Condition{Kind::kAny};
    return Condition{.kind = kind, .attribute = attribute_};
  }

  absl::Status Refuse(const auto&... parts) const {
    return Invalid("where: ", QuoteForMessage(attribute_), " ", parts...);
  }

  static constexpr SeriesType kList = SeriesType::kStringList;

  const std::string& attribute_;
  // Empty if the index has no such attribute.
  std::optional<SeriesType> type_;
  int& tests_;
};

absl::StatusOr<Condition> ParseObject(const Json& object, const AttributeTypes& types, int& tests) {
  if (!object.is_object()) {
    return Invalid("where has ", Shown(object), R"( for a condition, such as {"year": 2021})");
  }
  Condition all;
  for (const auto& [name, value] : object.items()) {
    Condition& part = all.parts.emplace_back();
    if (!absl::StartsWith(name, "$")) {
      ASSIGN_OR_RETURN(part, TestParser(name, types, tests).Parse(value));
    } else if (name == "$not") {
      ASSIGN_OR_RETURN(Condition opposite, ParseObject(value, types, tests));
      part = Not(std::move(opposite));
    } else if (name != "$and" && name != "$or" && name != "$nor") {
      return Invalid("where has ", QuoteForMessage(name),
                     " in place of an attribute's name or one of $and $or $nor $not");
    } else if (!value.is_array() || value.empty()) {
      return Invalid("where has ", name, " with ", Shown(value),
                     "; it takes a list of conditions, with at least one");
    } else if (std::ssize(value) > kMaxWhereTests) {
      return Invalid("where has ", name, " with more than ", kMaxWhereTests,
                     " conditions; one $in can take the place of many $eq");
    } else {
      part.kind = name == "$and" ? Kind::kAll : name == "$or" ? Kind::kAny : Kind::kNone;
      for (const Json& member : value) {
        ASSIGN_OR_RETURN(part.parts.emplace_back(), ParseObject(member, types, tests));
      }
    }
  }
  return all;
}

}  // namespace

absl::StatusOr<Condition> ParseCondition(absl::string_view json, const AttributeTypes& types) {
  if (json.size() > kMaxWhereBytes) {
    return Invalid("where has ", FormatBytes(json.size()), ", and may have ",
                   FormatBytes(kMaxWhereBytes), "; allow_ids and deny_ids take longer lists");
  }
  JsonCheck check;
  if (!Json::sax_parse(json.begin(), json.end(), &check)) return check.status();
  int tests = 0;
  return ParseObject(Json::parse(json.begin(), json.end()), types, tests);
}

bool IsEmpty(const Condition& condition) {
  if (condition.kind == Kind::kAll) return std::ranges::all_of(condition.parts, IsEmpty);
  return condition.kind == Kind::kAny && std::ranges::any_of(condition.parts, IsEmpty);
}

}  // namespace clserve
