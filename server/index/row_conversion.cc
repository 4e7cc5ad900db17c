#include "server/index/row_conversion.h"

#include <cmath>
#include <cstring>

#include "absl/strings/str_format.h"
#include "common/exact_conversion.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

// False if `To` cannot hold the value. A NaN or an infinity is left for the index to refuse.
template <typename From, typename To>
bool ConvertValue(From given, To& result) {
  const Conversion conversion = ConvertNumber(given, result);
  return conversion == Conversion::kExact ||
         (conversion == Conversion::kRounded && !std::is_integral_v<From>);
}

template <typename From, typename To>
absl::Status ConvertRows(const RowConversion& conversion, const Bytes& given, int64_t first_row,
                         const Bytes& target) {
  const int64_t d = conversion.dimensions;
  const auto rows = static_cast<int64_t>(given.size() / conversion.given_row_bytes());
  const uint32_t* const columns = conversion.columns.empty() ? nullptr : conversion.columns.data();
  const std::byte* source = given.data();
  std::byte* next = target.data();
  for (int64_t row = 0; row < rows; ++row, source += d * sizeof(From)) {
    for (int64_t i = 0; i < d; ++i, next += sizeof(To)) {
      From value;
      To result;
      std::memcpy(&value, source + (columns == nullptr ? i : columns[i]) * sizeof(From),
                  sizeof(From));
      if (!ConvertValue(value, result)) {
        return Invalid("points: row ", first_row + row, " has the value ",
                       absl::StrFormat("%.20g", static_cast<ExactNumber>(Widened(value))),
                       ", which the index's type, ", NameOf(conversion.to), ", cannot hold");
      }
      std::memcpy(next, &result, sizeof(To));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RowConversion::Convert(const Bytes& given, int64_t first_row,
                                    const Bytes& target) const {
  if (changes_nothing()) {
    std::copy_n(given.data(), given.size(), target.data());
    return absl::OkStatus();
  }
  return VisitDataType(from, [&]<typename From>(From) {
    return VisitDataType(to, [&]<typename To>(To) {
      return ConvertRows<From, To>(*this, given, first_row, target);
    });
  });
}

}  // namespace clserve
