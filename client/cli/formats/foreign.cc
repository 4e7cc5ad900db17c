#include "client/cli/formats/foreign.h"

#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/bytes.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

struct ForeignFormat {
  absl::string_view name;
  absl::string_view cure;
  std::vector<absl::string_view> signatures;
  size_t offset = 0;
};

constexpr absl::string_view kToPng = "convert it with ImageMagick: convert FILE out.png";
constexpr absl::string_view kToCsv = "save the sheet as CSV";

std::vector<ForeignFormat> TextFormats() {
  return {
      {"a PLY file", "in Python, numpy.save its trimesh.load(FILE).vertices", {"ply\n", "ply\r"}},
      {"a PCD point cloud",
       "in Python, numpy.save its open3d.io.read_point_cloud(FILE).points",
       {"# .PCD"}},
      {"a VTK file", "in Python, numpy.save its meshio.read(FILE).points", {"# vtk DataFile"}},
      {"a Matrix Market file",
       "in Python, numpy.save its scipy.io.mmread(FILE).toarray()",
       {"%%MatrixMarket"}},
      {"JSON",
       "convert it with pandas.read_json(FILE).to_csv('out.csv', index=False)",
       {"{\"", "{\n", "{\r", "[[", "[{", "[\n", "[\r"}},
      {"XML or HTML", "export its numbers as CSV", {"<?xml", "<!DOCTYPE", "<html"}},
      {"a PDF document", "export its numbers as CSV, or its picture as PNG", {"%PDF-"}},
  };
}

std::vector<ForeignFormat> BinaryFormats() {
  return {
      {"a Parquet file",
       "convert it with pandas.read_parquet(FILE).to_csv('out.csv', index=False)",
       {"PAR1"}},
      {"an Arrow or Feather file",
       "convert it with pandas.read_feather(FILE).to_csv('out.csv', index=False)",
       {"ARROW1", "FEA1"}},
      {"an Excel xls workbook", kToCsv, {"\xd0\xcf\x11\xe0"}},
      {"a LAS or LAZ point cloud", "in Python, numpy.save its laspy.read(FILE).xyz", {"LASF"}},
      {"a NetCDF file", "in Python, numpy.save its xarray.open_dataset(FILE)[VARIABLE]", {"CDF"}},
      {"a MATLAB 7.3 file",
       "in Python, numpy.save its h5py.File(FILE)[VARIABLE][()].T",
       {"MATLAB 7.3"}},
      {"an HDF5 file with a user block", "remove the block with h5unjam", {"\x89HDF"}, 512},
      {"a MATLAB file", "in Python, numpy.save its scipy.io.loadmat(FILE)[VARIABLE]", {"MATLAB "}},
      {"a DICOM image",
       "in Python, numpy.save its pydicom.dcmread(FILE).pixel_array",
       {"DICM"},
       128},
      {"an SQLite database", "export a table with sqlite3 -csv -header", {"SQLite format"}},
      {"a Python pickle",
       "load it in Python, and numpy.save the array",
       {"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}},
      {"a GIF image", kToPng, {"GIF8"}},
      {"a BMP image", kToPng, {"BM"}},
      {"a WebP image", kToPng, {"WEBP"}, 8},
      {"a HEIF or AVIF image", kToPng, {"ftyphei", "ftypmif", "ftypavi"}, 4},
      {"a JPEG 2000 or JPEG XL image", kToPng, {"jP  ", "JXL "}, 4},
      {"a Netpbm image", kToPng, {"P4\n", "P5\n", "P6\n", "P5 ", "P6 "}},
      {"compressed with bzip2", "pipe it through bzcat", {"BZh"}},
      {"compressed with xz", "pipe it through xzcat", {"\xfd\x37zXZ"}},
      {"compressed with Zstandard", "pipe it through zstdcat", {"\x28\xb5\x2f\xfd"}},
      {"compressed twice with gzip", "pipe it through zcat", {"\x1f\x8b"}},
      {"a tar archive", "unpack it with tar xf", {"ustar"}, 257},
  };
}

absl::Status RefuseAny(const std::vector<ForeignFormat>& formats, absl::string_view start) {
  for (const ForeignFormat& format : formats) {
    const absl::string_view place = start.substr(std::min(format.offset, start.size()));
    for (const absl::string_view signature : format.signatures) {
      if (!absl::StartsWith(place, signature)) continue;
      return Invalid("it is ", format.name, ", which clserve does not read; ", format.cure);
    }
  }
  return absl::OkStatus();
}

// The names of its first members tell what a ZIP archive holds.
ForeignFormat ZipFormat(absl::string_view start) {
  const auto has = [&](absl::string_view name) { return absl::StrContains(start, name); };
  if (has("xl/") || has("[Content_Types].xml") || has("docProps/"))
    return {"an Excel xlsx workbook", kToCsv, {"PK"}};
  if (has("opendocument.spreadsheet")) return {"an ods spreadsheet", kToCsv, {"PK"}};
  if (has(".npy"))
    return {"a NumPy npz archive", "unzip it, and read one of its .npy files", {"PK"}};
  return {
      "a ZIP archive, as an xlsx workbook also is", "unzip it, or save the sheet as CSV", {"PK"}};
}

}  // namespace

absl::Status RefuseForeignFormat(absl::string_view file) {
  const absl::string_view start = file.substr(0, kKiB);
  RETURN_IF_ERROR(RefuseAny(TextFormats(), start));
  // A table's header may well start with "BM" or "PAR1".
  const auto is_control = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  if (absl::c_none_of(start, is_control)) return absl::OkStatus();
  RETURN_IF_ERROR(RefuseAny({ZipFormat(start)}, start));
  return RefuseAny(BinaryFormats(), start);
}

}  // namespace clserve::cli
