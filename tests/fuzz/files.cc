// The files that the command line reads.
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "client/cli/formats/bin_matrix.h"
#include "client/cli/formats/formats.h"
#include "client/cli/formats/gzip.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/labels.h"
#include "client/cli/formats/vecs.h"
#include "common/arithmetic.h"
#include "common/npy.h"
#include "common/rows.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

template <typename T>
Tensor Counting(Shape shape) {
  std::vector<T> values(TensorSpec{.shape = shape}.elements());
  std::iota(values.begin(), values.end(), T{1});
  return Tensor::Of(std::move(shape), std::move(values));
}

// Empty if the format cannot hold `tensor`.
std::optional<std::string> FileOf(const Tensor& tensor, const std::string& name) {
  const absl::StatusOr<cli::Encoded> pieces = cli::FindEncoder(name).value()(tensor);
  if (!pieces.ok()) return std::nullopt;
  std::string file;
  for (const Bytes& piece : *pieces) absl::StrAppend(&file, piece.view());
  return file;
}

// Empty if the file is refused. The result may borrow `file`.
std::optional<Tensor> TensorIn(absl::string_view file, const std::string& name,
                               const cli::TableOptions& table = {}) {
  const absl::StatusOr<cli::Array> array =
      cli::ParseFile(Bytes(nullptr, const_cast<char*>(file.data()), file.size()), name,
                     {.table = table, .max_image_bytes = 256 * kKiB});
  RequireClearVerdict(array.status());
  if (!array.ok()) return std::nullopt;
  const Tensor& tensor = array->tensor;
  Require(tensor.spec.Validate("array").ok() && tensor.data.size() == tensor.spec.bytes(),
          "the data has the size of its shape");
  Require(array->names.empty() || std::ssize(array->names) == tensor.spec.shape.back(),
          "there is a label for each column, or none");
  return tensor;
}

// Whatever is read must come back unchanged from the file that the writer makes of it.
void RequireRoundTrip(absl::string_view input, const std::string& name) {
  const std::optional<Tensor> tensor = TensorIn(input, name);
  const std::optional<std::string> file = tensor ? FileOf(*tensor, name) : std::nullopt;
  if (!file) return;
  const std::optional<Tensor> again = TensorIn(*file, name);
  Require(
      again && again->spec.dtype == tensor->spec.dtype && again->data.view() == tensor->data.view(),
      "the file that is written reads back");
}

void FuzzNpy(absl::string_view input) {
  RequireRoundTrip(input, ".npy");
  const auto rows = cli::FindStoredRows(Bytes::Own(std::string(input)), ".npy");
  RequireClearVerdict(rows.status());
  if (!rows.ok() || !*rows) return;
  const int64_t last = (*rows)->spec.shape[0] - 1;
  Require((*rows)->read(last, 1)->data.view() ==
              RowsOf(TensorIn(input, ".npy").value(), last, 1).data.view(),
          "a row that is read alone is that of the whole");
}

Seeds NpySeeds() {
  const std::string turned = "{\"shape\": (2L, 3L, 1), 'fortran_order': True, 'descr': '>i2'}";
  return {FileOf(Counting<float>({2, 3}), ".npy").value(),
          FileOf(Counting<uint8_t>({}), ".npy").value(),
          absl::StrCat("\x93NUMPY\x02", std::string{0, static_cast<char>(turned.size()), 0, 0, 0},
                       turned, "0123456789ab")};
}

// A signature picks the reader whatever the name, so this covers all three formats.
void FuzzImage(absl::string_view input) { RequireRoundTrip(input, ".tiff"); }

Seeds ImageSeeds() {
  Seeds seeds;
  for (const char* name : {".png", ".jpg", ".tiff"}) {
    for (const Tensor& image : {Counting<uint8_t>({3, 5}), Counting<uint8_t>({2, 2, 3}),
                                Counting<uint16_t>({2, 3, 4}), Counting<float>({2, 2})}) {
      if (const auto file = FileOf(image, name)) seeds.push_back(*file);
    }
  }
  seeds.push_back(FileOf(Counting<uint8_t>({2, 2, 1, 5}), ".tiff").value());
  // An Exif segment whose only tag turns the image a quarter.
  const std::string exif("\xff\xe1\0\036Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0", 32);
  seeds.push_back(FileOf(Counting<uint8_t>({3, 5}), ".jpg").value().insert(2, exif));
  return seeds;
}

void FuzzGzip(absl::string_view input) {
  const absl::StatusOr<Bytes> content = cli::Gunzip(input, 256 * kKiB);
  RequireClearVerdict(content.status());
  Require(!content.ok() || content->size() <= 256 * kKiB, "the content is within the limit");
}

Seeds GzipSeeds() {
  const std::string member(
      "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x33\xd4\x31\x04\x41\x2e\x00\x83\x07\x07\xb0\x08\x00"
      "\x00\x00",
      25);
  return {member, member + member + '\0'};
}

void FuzzVecs(absl::string_view input) {
  for (const DataType type : {DataType::kUint8, DataType::kFloat32}) {
    const auto rows = cli::FindVecsRows(Bytes::Own(std::string(input)), type);
    const absl::StatusOr<Tensor> tensor =
        rows.ok() ? rows->read(0, rows->spec.shape[0]) : rows.status();
    RequireClearVerdict(tensor.status());
    Require(!tensor.ok() ||
                tensor->spec.shape[0] * sizeof(int32_t) + tensor->data.size() == input.size(),
            "every byte is a length or an element");
  }
}

Seeds VecsSeeds() {
  return {{1, 0, 0, 0, 7, 1, 0, 0, 0, 8}, {1, 0, 0, 0, 1, 2, 3, 4, 1, 0, 0, 0, 5, 6, 7, 8}};
}

void FuzzBin(absl::string_view input) {
  for (const DataType type : {DataType::kUint8, DataType::kFloat32}) {
    const auto rows = cli::FindBinRows(Bytes::Own(std::string(input)), type);
    RequireClearVerdict(rows.status());
    Require(!rows.ok() || rows->read(0, rows->spec.shape[0])->data.view() == input.substr(8),
            "every byte after the header is of an element");
  }
  TensorIn(input, ".fbin");
}

Seeds BinSeeds() {
  return {{2, 0, 0, 0, 1, 0, 0, 0, 7, 8}, {1, 0, 0, 0, 2, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8}};
}

// The first byte picks the options.
void FuzzTable(absl::string_view input) {
  const std::array<cli::TableOptions, 8> choices = {{
      {},
      {.expected_columns = {"y"}, .named_tsv = true, .stores_names = true, .may_be_empty = true},
      {.comments = false, .missing = "nan"},
      {.columns = {"y", "1"}},
      {.columns = {"2-"}, .dtype = DataType::kInt16, .skip = 1},
      {.dtype = DataType::kFloat16, .header = false},
      {.delimiter = ';', .decimal_mark = ',', .header = true},
      {.dtype = DataType::kUint64, .delimiter = ' ', .skip_blank_rows = true},
  }};
  if (input.empty()) return;
  const std::optional<Tensor> table =
      TensorIn(input.substr(1), ".csv", choices[static_cast<uint8_t>(input[0]) % choices.size()]);
  const std::optional<std::string> file = table ? FileOf(*table, ".tsv") : std::nullopt;
  if (!file || table->spec.rank() != 2 || table->spec.elements() == 0) return;
  const std::optional<Tensor> again =
      TensorIn(*file, ".tsv", {.dtype = table->spec.dtype, .decimal_mark = '.', .header = false});
  Require(again && again->spec == table->spec, "the table that is written reads back");
  for (int64_t i = 0; i < table->spec.elements(); ++i) {
    Require(again->At(i) == table->At(i) || (std::isnan(again->At(i)) && std::isnan(table->At(i))),
            "no number changes on its way through text");
  }
}

Seeds TableSeeds() {
  Seeds seeds;
  for (char choice = 0; choice < 8; ++choice) {
    for (const char* text :
         {"x,y\n1,2\n3,-4\n", "\xef\xbb\xbfTitle\r\n\r\nx;y\r\n1,5;2e3\r\n\"3\";n/a\r\n",
          "# x\ty\n0.1\tinf\n1,000.5\t\n", " 18446744073709551615  2\r3 4",
          "sep=|\n\"a \"\"b\"\"\n\"|y\n9007199254740993|-0\n",
          "\"x\" \"y\"\n#a 1 2\n\"1\" 1.5D+01 2\n", "Unnamed: 0,0,1\n0,1,2\n,,\n1,3,4\n",
          "# %ECSV 1.0\n# - {name: x, unit: rad, datatype: int8}\nx y\n1 2\n"}) {
      seeds.push_back(choice + std::string(text));
    }
  }
  return seeds;
}

// The first byte picks the options.
void FuzzLabels(absl::string_view input) {
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  cli::LabelOptions wanted{.has_points = (choice & 1) != 0};
  if ((choice & 2) != 0) wanted.ids = {wanted.has_points ? "1" : ""};
  if ((choice & 4) != 0) wanted.attributes = {{"2-"}};
  if ((choice & 8) != 0) wanted.rows = 2;
  const auto labels = cli::ParseLabels(input.substr(1), wanted, {});
  RequireClearVerdict(labels.status());
  if (!labels.ok()) return;
  for (const auto& [name, series] : labels->attributes) {
    Require(series.Validate().ok() && series.rows == labels->rows, "each row has its attributes");
    std::string file = "v\n";
    for (int64_t row = 0; row < series.rows; ++row) {
      cli::AppendCell(file, series.At(row));
      file += '\n';
    }
    const auto again = cli::ParseLabels(
        file, {.attributes = {{"v", series.type}}, .rows = series.rows},
        {.delimiter = ',', .decimal_mark = '.', .header = true, .comments = false});
    Require(again.ok() && again->rows == series.rows, "the cells that are written read back");
    for (int64_t row = 0; row < series.rows; ++row) {
      const Cell cell = again->attributes.at("v").At(row);
      Require(cell.index() == series.At(row).index() &&
                  cli::CellText(cell) == cli::CellText(series.At(row)),
              "no value changes on its way through text");
    }
  }
}

Seeds LabelSeeds() {
  Seeds seeds;
  for (char choice = 0; choice < 16; ++choice) {
    for (const char* text : {"id\na\n\" b\"\n", "id;x;ok;tags\n7;1,5;true;[]\n8;;NA;[\"a\"]\n",
                             "id,x,note\r\n#1,1,\"'=a\"\"\n\"\r\nb,-2e3,\r\n"}) {
      seeds.push_back(choice + std::string(text));
    }
  }
  return seeds;
}

}  // namespace

std::vector<Target> FileTargets() {
  return {{"bin_matrix", FuzzBin, BinSeeds}, {"gzip", FuzzGzip, GzipSeeds},
          {"image", FuzzImage, ImageSeeds},  {"table_labels", FuzzLabels, LabelSeeds},
          {"npy", FuzzNpy, NpySeeds},        {"table", FuzzTable, TableSeeds},
          {"vecs", FuzzVecs, VecsSeeds}};
}

}  // namespace clserve::fuzz
