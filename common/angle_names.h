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

// Knows names such as "lat", "Longitude", "ra_deg" and "DEJ2000", and not "ra_error".
inline std::optional<AngleName> ParseAngleName(absl::string_view name) {
  std::string plain = absl::AsciiStrToLower(name);
  std::erase_if(plain, [](char c) { return !absl::ascii_isalnum(c); });
  absl::string_view stem = plain;
  for (const char* suffix : {"degrees", "deg", "j2000", "icrs"}) absl::ConsumeSuffix(&stem, suffix);
  if (stem == "ra" || stem == "dec" || stem == "de") return AngleName{stem != "ra", true};
  if (stem == "lat" || stem == "latitude") return AngleName{true, false};
  if (stem == "lon" || stem == "long" || stem == "lng" || stem == "longitude") {
    return AngleName{false, false};
  }
  return std::nullopt;
}

}  // namespace clserve
