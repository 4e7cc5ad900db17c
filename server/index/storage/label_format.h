// Rows' labels as bytes, in a segment file, a log entry or memory.
// docs/internals/index-format.md is the reference.
#pragma once

#include <span>

#include "common/index_info.h"
#include "index/storage/manifest.pb.h"
#include "server/labels/labels.h"

namespace clserve {

// Takes the next bytes, which are valid only during the call.
using ByteSink = absl::FunctionRef<absl::Status(const Bytes&)>;

// Whether a number from a file can be a row's: it is not negative, and adding to it cannot
// overflow.
inline bool IsRowNumber(int64_t number) { return number >= 0 && number < int64_t{1} << 62; }

// The labels of a segment, and which of its rows to take.
struct LabelPiece {
  static LabelPiece Whole(RowLabels labels);

  std::shared_ptr<const RowLabels> labels;
  RowSet rows;
};

int64_t CountRows(std::span<const LabelPiece> pieces);
// INVALID_ARGUMENT unless there are no pieces, or they have `rows` rows in all.
absl::Status CheckLabelsCover(std::span<const LabelPiece> pieces, int64_t rows);

// The type of some labels' ids, if they have any, and the names and types of their attributes.
struct LabelKinds {
  // The kinds that occur in any of the pieces, which must agree on their types.
  static LabelKinds Of(std::span<const LabelPiece> pieces);

  std::optional<SeriesType> ids;
  AttributeTypes attributes;
};

// An upper bound on the bytes that PackLabels gives for these pieces, with LabelKinds::Of them.
size_t PackedSizeBound(std::span<const LabelPiece> pieces);

// Joins the pieces into one series of each of the `kinds`, and passes their bytes to `sink`. The
// rows keep their numbers, which must rise. Those of a piece without ids have their numbers as ids.
absl::StatusOr<stored::LabelLayout> PackLabels(std::span<const LabelPiece> pieces,
                                               const LabelKinds& kinds, ByteSink sink);
// The same for integer ids alone.
absl::Status PackIntegerIds(std::span<const LabelPiece> pieces, ByteSink sink);

// DATA_LOSS unless the layout has known types, and arrays that take `bytes` in all.
absl::Status CheckLabelLayout(const stored::LabelLayout& layout, size_t bytes);
// Adds to `info` what a layout that has passed that check says of ids and attributes.
void DescribeLabels(const stored::LabelLayout& layout, IndexInfo& info);
// The labels of `rows` rows, which share `data`. DATA_LOSS unless they are sound.
absl::StatusOr<RowLabels> UnpackLabels(const stored::LabelLayout& layout, int64_t rows,
                                       const Bytes& data);

}  // namespace clserve
