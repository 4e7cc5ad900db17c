// Distances on a sphere with their units, such as "1.5arcsec" and "5km".
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace clserve::cli {

struct SeparationUnit {
  absl::string_view name;
  // How many of it make a degree.
  double per_degree = 1;
  // A length along the Earth's surface, and no angle.
  bool is_length = false;
};

struct Separation {
  double degrees() const { return amount / unit.per_degree; }

  double amount = 0;
  SeparationUnit unit;
};

// A number without a unit is refused.
absl::StatusOr<Separation> ParseSeparation(absl::string_view text);

// For the unit that a file states for a coordinate, such as "[rad]" or "degrees_north", how many of
// it make a degree. That is 1 if it states none, and nothing for a unit that is no known angle.
std::optional<double> PerDegree(absl::string_view stated);

}  // namespace clserve::cli
