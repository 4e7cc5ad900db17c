// What ids and attributes an index accepts. docs/reference/indexes.md states these rules and
// limits.
#pragma once

#include "absl/status/statusor.h"
#include "common/index_info.h"
#include "server/labels/labels.h"

namespace clserve {

inline constexpr size_t kMaxIdBytes = kKiB;
inline constexpr size_t kMaxAttributes = 256;
inline constexpr size_t kMaxAttributeNameBytes = 128;
// The limit for an attribute's string, or for one member of its list.
inline constexpr size_t kMaxStringBytes = kMiB;

// INVALID_ARGUMENT unless the ids, names and strings are within the limits. Messages count rows
// from `labels.first_number`. It drops the attributes of which no row has a value, since those say
// nothing of a type.
absl::Status CheckLabelSizes(RowLabels& labels);

// Gives the attributes the types that their names have in `types`, and adds the new names to that.
// Returns whether any had to be converted. INVALID_ARGUMENT if one cannot be, or for too many
// names.
absl::StatusOr<bool> ConformAttributes(Attributes& attributes, AttributeTypes& types);

// INVALID_ARGUMENT unless rows with such ids, or with none, may be added to `index`, which has
// numbered `rows_ever` rows so far.
absl::Status CheckKindOfIds(std::optional<SeriesType> ids, const IndexInfo& index,
                            int64_t rows_ever);

}  // namespace clserve
