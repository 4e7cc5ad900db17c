#include "client/cli/formats/separation.h"

#include <numbers>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/numbers.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr double kRadiansPerDegree = std::numbers::pi / 180;
// On the sphere of the Earth's mean radius, as the IUGG defines it.
constexpr double kMetresPerDegree = 6'371'008.8 * kRadiansPerDegree;

constexpr SeparationUnit kSeparationUnits[] = {
    {"mas", 3'600'000},
    {"arcsec", 3600},
    {"arcmin", 60},
    {"deg", 1},
    {"rad", kRadiansPerDegree},
    {"m", kMetresPerDegree, true},
    {"km", kMetresPerDegree / 1000, true},
    {"mi", kMetresPerDegree / 1609.344, true},
};

const SeparationUnit* UnitNamed(absl::string_view name) {
  const auto* const found = std::ranges::find(kSeparationUnits, name, &SeparationUnit::name);
  return found == std::end(kSeparationUnits) ? nullptr : found;
}

}  // namespace

absl::StatusOr<Separation> ParseSeparation(absl::string_view text) {
  const size_t unit_start = text.find_last_of("0123456789.") + 1;
  const SeparationUnit* const unit =
      UnitNamed(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(unit_start))));
  double amount = 0;
  if (unit == nullptr || ParsePlain(text.substr(0, unit_start), amount) != NumberFault::kNone ||
      std::signbit(amount) || !std::isfinite(amount)) {
    return Invalid(Quoted(text), " is not a distance with its unit, such as 1.5arcsec or 5km; the ",
                   "units are mas, arcsec, arcmin, deg, rad, m, km and mi");
  }
  return Separation{amount, *unit};
}

std::optional<double> PerDegree(absl::string_view stated) {
  std::string word = absl::AsciiStrToLower(stated);
  std::erase_if(word, [](char c) { return !absl::ascii_isalpha(c); });
  if (word.empty() || word == "d" || absl::StartsWith(word, "deg")) return 1;
  if (word == "h" || absl::StartsWith(word, "hour")) return 1.0 / 15;
  const SeparationUnit* const unit = UnitNamed(absl::StartsWith(word, "radian") ? "rad" : word);
  if (unit == nullptr || unit->is_length) return std::nullopt;
  return unit->per_degree;
}

}  // namespace clserve::cli
