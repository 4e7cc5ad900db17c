#include "common/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/arithmetic.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

constexpr absl::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyLengthOffset = kNpyMagic.size() + 2;
constexpr size_t kNpyAlignment = 64;

// Such as "f4".
std::string NpyTypeCode(DataType type) {
  return absl::StrCat(IsFloat(type) ? "f" : IsSigned(type) ? "i" : "u", SizeOf(type));
}

std::string Excerpt(absl::string_view text) { return absl::CHexEscape(text.substr(0, 24)); }

// Reads the Python dictionary {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}.
class NpyDictionary {
 public:
  explicit NpyDictionary(absl::string_view text) : rest_(text) {}

  absl::Status ReadInto(NpyHeader& header) {
    if (!Take("{")) return Expected("'{'");
    bool has_type = false;
    bool has_order = false;
    bool has_shape = false;
    while (!Take("}")) {
      const std::optional<absl::string_view> key = TakeString();
      if (!key || !Take(":")) return Expected("a key");
      if (key == "descr" && !std::exchange(has_type, true)) {
        RETURN_IF_ERROR(ReadType(header));
      } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
        header.fortran_order = Take("True");
        if (!header.fortran_order && !Take("False")) return Expected("True or False");
      } else if (key == "shape" && !std::exchange(has_shape, true)) {
        RETURN_IF_ERROR(ReadShape(header.spec.shape));
      } else {
        return Invalid("the .npy header has an unknown or repeated key '", Excerpt(*key), "'");
      }
      if (!Take(",") && !rest_.empty() && rest_.front() != '}') return Expected("',' or '}'");
    }
    if (!has_type || !has_order || !has_shape) {
      return Invalid("the .npy header must have the keys descr, fortran_order and shape");
    }
    return absl::StripAsciiWhitespace(rest_).empty() ? absl::OkStatus() : Expected("its end");
  }

 private:
  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<absl::string_view> TakeString() {
    const absl::string_view quote = Take("\"") ? "\"" : Take("'") ? "'" : "";
    const size_t end = rest_.find(quote);
    if (quote.empty() || end == absl::string_view::npos) return std::nullopt;
    const absl::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  absl::Status ReadType(NpyHeader& header) {
    const std::optional<absl::string_view> descr = TakeString();
    if (!descr) return Invalid("the .npy file holds records; save a plain array of numbers");
    absl::string_view code = *descr;
    header.big_endian = code.substr(0, 1) == ">";
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    // NumPy stores a boolean as a byte that is 0 or 1.
    if (code == "b1") code = "u1";
    for (const DataType type : kAllDataTypes) {
      if (NpyTypeCode(type) != code) continue;
      header.spec.dtype = type;
      return absl::OkStatus();
    }
    return Invalid("the .npy type is '", Excerpt(*descr),
                   "'; booleans, integers, float16, float32 and float64 are accepted");
  }

  absl::Status ReadShape(Shape& shape) {
    if (!Take("(")) return Expected("a shape");
    while (!Take(")")) {
      if (shape.size() == kMaxRank) {
        return Invalid("the .npy shape has too many axes; at most ", kMaxRank, " are accepted");
      }
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), shape.emplace_back());
      if (error != std::errc()) return Expected("a size");
      rest_.remove_prefix(end - rest_.begin());
      Take("L");  // Python 2 marked its long integers.
      if (!Take(",") && !rest_.empty() && rest_.front() != ')') return Expected("',' or ')'");
    }
    return absl::OkStatus();
  }

  absl::Status Expected(absl::string_view what) const {
    return Invalid("the .npy header has \"", Excerpt(rest_), "\" in place of ", what);
  }

  absl::string_view rest_;
};

template <size_t Width>
void CopyElement(const std::byte* source, bool swap, std::byte* target) {
  uint64_t word = 0;
  std::memcpy(&word, source, Width);
  if (swap) word = __builtin_bswap64(word) >> (64 - 8 * Width);
  std::memcpy(target, &word, Width);
}

template <size_t Width>
void CopyInOrder(const std::byte* source, bool swap, const Bytes& result) {
  ForEachRun(result.size() / Width, result.size(), [&](size_t begin, size_t end) {
    // Locals, which the stores cannot alias.
    const std::byte* from = source + begin * Width;
    std::byte* to = result.data() + begin * Width;
    const bool swaps = swap;
    for (size_t at = 0; at < (end - begin) * Width; at += Width) {
      CopyElement<Width>(from + at, swaps, to + at);
    }
  });
}

// Takes the result as a matrix whose rows are its first axis, and fills that tile by tile, so that
// both sides use whole cache lines.
template <size_t Width>
void CopyFromFortranOrder(const std::byte* source, int64_t stored_rows, bool swap,
                          const Tensor& result) {
  constexpr int64_t kTileRows = 256;
  constexpr int64_t kTileColumns = 32;
  const Shape& shape = result.spec.shape;
  const int64_t rows = shape[0];
  const int64_t columns = result.spec.elements() / rows;
  const auto stored_column = [&](int64_t column) {
    int64_t reversed = 0;
    for (size_t axis = shape.size() - 1; axis > 0; --axis) {
      reversed = reversed * shape[axis] + column % shape[axis];
      column /= shape[axis];
    }
    return source + reversed * stored_rows * Width;
  };
  const int64_t across = CeilDiv(columns, kTileColumns);
  ForEachRun(CeilDiv(rows, kTileRows) * across, result.data.size(), [&](size_t begin, size_t end) {
    const bool swaps = swap;
    for (size_t tile = begin; tile < end; ++tile) {
      const int64_t top = tile / across * kTileRows;
      const int64_t left = tile % across * kTileColumns;
      const int64_t width = std::min(kTileColumns, columns - left);
      std::array<const std::byte*, kTileColumns> starts;
      for (int64_t i = 0; i < width; ++i) starts[i] = stored_column(left + i);
      for (int64_t row = top; row < std::min(top + kTileRows, rows); ++row) {
        std::byte* target = result.data.data() + (row * columns + left) * Width;
        for (int64_t i = 0; i < width; ++i) {
          CopyElement<Width>(starts[i] + row * Width, swaps, target + i * Width);
        }
      }
    }
  });
}

// The rows from `first` on that make a tensor of `spec`.
absl::StatusOr<Tensor> ReadRows(const Bytes& file, const NpyHeader& header, int64_t first,
                                const TensorSpec& spec) {
  const TensorSpec& whole = header.spec;
  if (!RangeFits(header.data_offset, whole.bytes(), file.size())) {
    return Invalid("the file is truncated: it ends at byte ", file.size(), ", but ",
                   whole.ToString(), " needs ", header.data_offset + whole.bytes());
  }
  const size_t width = SizeOf(spec.dtype);
  const bool swap = header.big_endian && width > 1;
  const bool reorder = header.fortran_order && spec.rank() > 1 && spec.elements() > 0;
  const size_t row_step = reorder || first == 0 ? width : whole.bytes() / whole.shape[0];
  const Bytes stored = file.Sub(header.data_offset + first * row_step, spec.bytes());
  const bool aligned = reinterpret_cast<uintptr_t>(stored.data()) % width == 0;
  if (!swap && !reorder && aligned) return Tensor{spec, stored};

  Tensor result = Tensor::Allocate(spec);
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    if (reorder) {
      CopyFromFortranOrder<sizeof(T)>(stored.data(), whole.shape[0], swap, result);
    } else {
      CopyInOrder<sizeof(T)>(stored.data(), swap, result.data);
    }
  });
  return result;
}

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(absl::string_view file) {
  if (file.size() < kNpyLengthOffset || file.substr(0, kNpyMagic.size()) != kNpyMagic) {
    return Invalid("not a .npy file: it does not start with \\x93NUMPY and a version");
  }
  const int major = static_cast<uint8_t>(file[kNpyMagic.size()]);
  const int minor = static_cast<uint8_t>(file[kNpyMagic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    return Invalid("the .npy version is ", major, ".", minor, "; 1.0, 2.0 and 3.0 are accepted");
  }
  const absl::string_view length_bytes = file.substr(kNpyLengthOffset, major == 1 ? 2 : 4);
  const size_t start = kNpyLengthOffset + (major == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (!RangeFits(start, length, file.size())) {
    return Invalid("the file is truncated: it ends at byte ", file.size(), ", inside its header");
  }
  NpyHeader header{.data_offset = start + length};
  RETURN_IF_ERROR(NpyDictionary(file.substr(start, length)).ReadInto(header));
  RETURN_IF_ERROR(header.spec.Validate("array"));
  return header;
}

absl::StatusOr<Tensor> ParseNpy(const Bytes& file) {
  ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(file.view()));
  return ReadRows(file, header, 0, header.spec);
}

absl::StatusOr<Tensor> ParseNpyRows(const Bytes& file, int64_t first, int64_t count) {
  ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(file.view()));
  TensorSpec spec = header.spec;
  spec.shape[0] = count;
  return ReadRows(file, header, first, spec);
}

std::string FormatNpyHeader(const TensorSpec& spec) {
  std::string text =
      absl::StrCat("{'descr': '", SizeOf(spec.dtype) == 1 ? "|" : "<", NpyTypeCode(spec.dtype),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(spec.shape, ", "),
                   spec.rank() == 1 ? "," : "", "), }");
  constexpr size_t kStart = kNpyLengthOffset + 2;
  text.resize(RoundUp(kStart + text.size() + 1, kNpyAlignment) - kStart, ' ');
  text.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xff),
                                          static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, text);
}

}  // namespace clserve
