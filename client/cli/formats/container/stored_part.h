// One HDU of a FITS file or one dataset of an HDF5 file, read as the arrays and tables of other
// formats are. docs/reference/file-formats.md gives the rules.
#pragma once

#include <memory>

#include "client/cli/formats/container/container.h"
#include "client/cli/formats/table/labels.h"
#include "client/cli/formats/table/layout.h"
#include "common/exact_number.h"

namespace clserve::cli {

struct ContainerFormat {
  absl::string_view name;
  absl::string_view signature;
  // Its reader's file.
  absl::string_view module;
  // What it calls a part, and the flag that picks one.
  absl::string_view part;
  absl::string_view flag;
  std::string TableOptions::*chosen_part;
};

inline constexpr ContainerFormat kContainerFormats[] = {
    {"FITS", "SIMPLE  =", "fits.so", "HDU", "--hdu", &TableOptions::hdu},
    {"HDF5", "\x89HDF\r\n\x1a\n", "hdf5.so", "dataset", "--dataset", &TableOptions::dataset},
};

// Null for a file of any other format.
const ContainerFormat* ContainerFormatOf(absl::string_view file);

class StoredPart {
 public:
  using Opener = std::function<Container*(const char* file, size_t size)>;

  // An empty `name` stands for the file's only part. Nothing is read that would take more than
  // `max_bytes`, since a small file may declare any size.
  static absl::StatusOr<StoredPart> Open(const Bytes& file, const ContainerFormat& format,
                                         const Opener& open, const std::string& name,
                                         size_t max_bytes);

  bool is_table() const { return part_.is_table; }
  // Only the names and the width are set.
  TableLayout Layout() const;

  absl::StatusOr<Array> Read(const TableOptions& options) const;
  // The part must be a table.
  absl::StatusOr<TableLabels> ReadLabels(const LabelOptions& wanted,
                                         const TableOptions& options) const;
  // Nothing unless it is a matrix with some elements.
  std::optional<StoredRows> Rows() const;

 private:
  // Some entries of a field as they are stored.
  struct Numbers {
    bool IsNull(int64_t position) const { return !nulls.empty() && nulls[position] != 0; }

    Tensor tensor;
    // A byte for each element, or none if no element can be null.
    std::string nulls;
  };

  absl::Status CheckShapes() const;
  absl::Status CheckSize(const Field& field, ExactNumber bytes) const;
  // `number` counts the part's fields from 0.
  absl::StatusOr<Numbers> ReadNumbers(size_t number, int64_t first, int64_t count) const;
  absl::StatusOr<Numbers> ReadColumn(size_t number) const;
  absl::StatusOr<Tensor> ReadArray(int64_t first, int64_t count) const;
  absl::StatusOr<Array> ReadTable(const TableOptions& options) const;
  absl::StatusOr<Series> ReadTexts(size_t number) const;
  absl::StatusOr<Series> ReadSeries(size_t number, std::optional<SeriesType> type) const;

  // Stores `given` in the rows of `matrix`, from `column` on. A null becomes `missing`. An integer
  // is rounded only if `may_round`.
  static absl::Status Place(const Field& field, const Numbers& given, std::optional<double> missing,
                            bool may_round, const Tensor& matrix, int64_t column);

  // The container points into the file, so it is declared later and destroyed first.
  Bytes file_;
  std::shared_ptr<Container> container_;
  Part part_;
  size_t max_bytes_ = 0;
};

}  // namespace clserve::cli
