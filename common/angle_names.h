// The names that tables usually give to the coordinates of the sky and of a map.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace clserve {

struct AngleName {
  bool is_latitude;
  bool of_sky;
};

// Only the letters and digits of a name, in lower case, so that "Source_ID" and "sourceid" are one
// name.
inline std::string LettersAndDigits(absl::string_view name) {
  std::string plain = absl::AsciiStrToLower(name);
  std::erase_if(plain, [](char c) { return !absl::ascii_isalnum(c); });
  return plain;
}

// Knows names such as "lat", "decimalLongitude", "ra_deg" and "DEJ2000", and not "ra_error".
inline std::optional<AngleName> ParseAngleName(absl::string_view name) {
  const std::string plain = LettersAndDigits(name);
  if (plain == "alphaj2000" || plain == "deltaj2000") return AngleName{plain[0] == 'd', true};
  absl::string_view stem = absl::StripPrefix(plain, "decimal");
  for (const char* suffix : {"degrees", "deg", "j2000", "icrs"}) absl::ConsumeSuffix(&stem, suffix);
  if (stem == "ra" || stem == "rightascension") return AngleName{false, true};
  if (stem == "dec" || stem == "de" || stem == "decl" || stem == "declination") {
    return AngleName{true, true};
  }
  if (stem == "lat" || stem == "latitude") return AngleName{true, false};
  if (stem == "lon" || stem == "long" || stem == "lng" || stem == "longitude") {
    return AngleName{false, false};
  }
  return std::nullopt;
}

}  // namespace clserve
