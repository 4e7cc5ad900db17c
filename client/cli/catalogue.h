// One side of a cross-match: where each row of a file is on the sphere, and its id.
#pragma once

#include "client/cli/inputs.h"

namespace clserve::cli {

struct CatalogueArguments {
  // "left" or "right", as its flags are named.
  std::string side;
  std::string path;
  // A name or a number. Empty finds the column by its usual names.
  std::string longitude;
  std::string latitude;
  std::string id;
};

// How both sides are read.
struct CatalogueRules {
  // Name rows by their numbers, whatever columns there are.
  bool row_numbers = false;
  // Take coordinates as degrees, whatever unit a file states.
  bool degrees = false;
};

struct Catalogue {
  static absl::StatusOr<Catalogue> Read(const InputFile& file, const CatalogueArguments& arguments,
                                        const CatalogueRules& rules, TableOptions table);

  // int64 or strings, for each row of the file.
  Series ids;
  // Whether those are just the rows' numbers.
  bool is_numbered = false;
  // float64 [n, 2]: latitude and longitude in degrees, of the rows that have both.
  Tensor positions;
  // The row of each position.
  std::vector<int64_t> rows;
  // True for columns named like "ra" and "dec", false for "lon" and "lat", and otherwise unset.
  std::optional<bool> is_celestial;
  // For the user: the columns that were used, and what was left out.
  std::vector<std::string> notes;
};

}  // namespace clserve::cli
