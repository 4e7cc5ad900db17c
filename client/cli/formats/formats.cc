#include "client/cli/formats/formats.h"

#include "absl/strings/match.h"
#include "client/cli/formats/bin_matrix.h"
#include "client/cli/formats/foreign.h"
#include "client/cli/formats/image/image.h"
#include "client/cli/formats/vecs.h"
#include "common/npy.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

using Strings = std::vector<absl::string_view>;

struct Format {
  Strings extensions;
  Strings signatures;
  absl::StatusOr<Array> (*parse)(const Bytes& file, const ReadOptions& options);
  // Null if it is only read.
  Encoder encode = nullptr;
  // Null unless its rows can be read apart.
  absl::StatusOr<StoredRows> (*find_rows)(const Bytes& file) = nullptr;
};

absl::StatusOr<Array> AsArray(absl::StatusOr<Tensor> tensor) {
  if (!tensor.ok()) return tensor.status();
  return Array{*std::move(tensor)};
}

absl::StatusOr<Array> ReadNpy(const Bytes& file, const ReadOptions& /*options*/) {
  return AsArray(ParseNpy(file));
}

absl::StatusOr<Encoded> EncodeNpy(const Tensor& tensor) {
  return Encoded{Bytes::Own(FormatNpyHeader(tensor.spec)), tensor.data};
}

absl::StatusOr<StoredRows> FindNpyRows(const Bytes& file) {
  ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(file.view()));
  return StoredRows{header.spec, [file](int64_t first, int64_t count) {
                      return ParseNpyRows(file, first, count);
                    }};
}

template <auto Parse>
absl::StatusOr<Array> ReadImage(const Bytes& file, const ReadOptions& options) {
  return Parse(file.view(), options.max_image_bytes);
}

// A format that is only read, and that holds a matrix of one type.
template <auto FindRows, DataType Type>
Format MatrixFormat(absl::string_view extension) {
  const auto read_all = [](const Bytes& file, const ReadOptions&) -> absl::StatusOr<Array> {
    ASSIGN_OR_RETURN(const StoredRows rows, FindRows(file, Type));
    return AsArray(rows.read(0, rows.spec.shape[0]));
  };
  return {
      {extension}, {}, read_all, nullptr, [](const Bytes& file) { return FindRows(file, Type); }};
}

absl::StatusOr<Array> ReadCsv(const Bytes& file, const ReadOptions& options) {
  // With --skip, the numbers below the preamble of a format such as PLY are a table.
  if (options.table.skip == 0) RETURN_IF_ERROR(RefuseForeignFormat(file.view()));
  return ParseTable(file.view(), options.table);
}

absl::StatusOr<Array> ReadTsv(const Bytes& file, const ReadOptions& options) {
  ReadOptions tsv = options;
  tsv.table.named_tsv = true;
  return ReadCsv(file, tsv);
}

template <char Delimiter>
absl::StatusOr<Encoded> EncodeDelimited(const Tensor& tensor) {
  return EncodeTable(tensor, Delimiter);
}

const std::vector<Format>& Formats() {
  static const std::vector<Format> formats = {
      {{".npy"}, {"\x93NUMPY"}, ReadNpy, EncodeNpy, FindNpyRows},
      {{".png"}, {"\x89PNG"}, ReadImage<ParsePng>, EncodePng},
      {{".jpg", ".jpeg"}, {"\xff\xd8\xff"}, ReadImage<ParseJpeg>, EncodeJpeg},
      {{".tif", ".tiff"},
       {{"II*\0", 4}, {"MM\0*", 4}, {"II+\0", 4}, {"MM\0+", 4}},
       ReadImage<ParseTiff>,
       EncodeTiff},
      {{".csv"}, {}, ReadCsv, EncodeDelimited<','>},
      {{".tsv"}, {}, ReadTsv, EncodeDelimited<'\t'>},
      MatrixFormat<FindVecsRows, DataType::kFloat32>(".fvecs"),
      MatrixFormat<FindVecsRows, DataType::kUint8>(".bvecs"),
      MatrixFormat<FindVecsRows, DataType::kInt32>(".ivecs"),
      MatrixFormat<FindBinRows, DataType::kFloat32>(".fbin"),
      MatrixFormat<FindBinRows, DataType::kUint8>(".u8bin"),
      MatrixFormat<FindBinRows, DataType::kInt8>(".i8bin"),
      MatrixFormat<FindBinRows, DataType::kInt32>(".ibin"),
  };
  return formats;
}

const Format* FormatNamed(absl::string_view name) {
  for (const Format& format : Formats()) {
    for (const absl::string_view extension : format.extensions) {
      if (absl::EndsWithIgnoreCase(name, extension)) return &format;
    }
  }
  return nullptr;
}

const Format& FormatOf(const Bytes& file, absl::string_view name) {
  if (absl::EndsWithIgnoreCase(name, ".gz")) name.remove_suffix(3);
  if (IsMatrixAsNamed(file, name)) return *FormatNamed(name);
  for (const Format& format : Formats()) {
    for (const absl::string_view signature : format.signatures) {
      if (absl::StartsWith(file.view(), signature)) return format;
    }
  }
  const Format* named = FormatNamed(name);
  return *(named != nullptr ? named : FormatNamed(".csv"));
}

}  // namespace

bool IsMatrixAsNamed(const Bytes& file, absl::string_view name) {
  const Format* const named = FormatNamed(name);
  return named != nullptr && named->signatures.empty() && named->find_rows != nullptr &&
         named->find_rows(file).ok();
}

absl::StatusOr<Array> ParseFile(const Bytes& file, const std::string& name,
                                const ReadOptions& options) {
  if (file.size() == 0) return Invalid("the file is empty");
  const Format& format = FormatOf(file, name);
  absl::StatusOr<Array> array = format.parse(file, options);
  // A download named photo.jpg may well be WebP.
  if (!array.ok() && !format.signatures.empty()) RETURN_IF_ERROR(RefuseForeignFormat(file.view()));
  return array;
}

bool IsTable(const Bytes& file, const std::string& name) {
  const Format& format = FormatOf(file, name);
  return format.parse == ReadCsv || format.parse == ReadTsv;
}

std::optional<char> DelimiterInName(absl::string_view name) {
  if (absl::EndsWithIgnoreCase(name, ".gz")) name.remove_suffix(3);
  if (absl::EndsWithIgnoreCase(name, ".tsv")) return '\t';
  if (absl::EndsWithIgnoreCase(name, ".csv")) return ',';
  return std::nullopt;
}

absl::StatusOr<std::optional<StoredRows>> FindStoredRows(const Bytes& file,
                                                         const std::string& name) {
  const Format& format = FormatOf(file, name);
  if (format.find_rows == nullptr) return std::nullopt;
  ASSIGN_OR_RETURN(StoredRows rows, format.find_rows(file));
  if (rows.spec.rank() != 2 || rows.spec.elements() == 0) return std::nullopt;
  // A truncated file is refused before anything is sent.
  RETURN_IF_ERROR(rows.read(rows.spec.shape[0] - 1, 1).status());
  return rows;
}

absl::StatusOr<Encoder> FindEncoder(const std::string& name) {
  const Format* format = FormatNamed(name);
  if (format == nullptr || format->encode == nullptr) {
    return Invalid("the name of an output must end in .npy, .png, .jpg, .tiff, .csv or .tsv");
  }
  return format->encode;
}

absl::StatusOr<Encoded> EncodeFile(const Tensor& tensor, const std::vector<std::string>& columns,
                                   const std::string& name) {
  ASSIGN_OR_RETURN(const Encoder encode, FindEncoder(name));
  if (encode == EncodeDelimited<','>) return EncodeTable(tensor, ',', columns);
  if (encode == EncodeDelimited<'\t'>) return EncodeTable(tensor, '\t', columns);
  return encode(tensor);
}

}  // namespace clserve::cli
