// FITS images and tables, through CFITSIO. It is given the file's bytes and never a path, so none
// of its extended file names, filters and URLs can come into play.
#include <fitsio.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>

#include "client/cli/formats/container/container.h"

namespace clserve::cli {
namespace {

// Calls a function of CFITSIO, whose last parameter is always its status.
template <typename Function, typename... Arguments>
void Call(Function function, Arguments... arguments) {
  int status = 0;
  function(arguments..., &status);
  if (status <= 0) return;
  char reason[FLEN_STATUS] = {};
  fits_get_errstatus(status, reason);
  throw std::runtime_error(std::string("it is damaged or not valid FITS (CFITSIO: ") + reason +
                           ")");
}

// CFITSIO's code for the type in which it is to give a field's elements.
int TypeCodeOf(const Field& field) {
  if (field.kind == Field::Kind::kBooleans) return TLOGICAL;
  // In the order of DataType. FITS has no float16.
  constexpr int kCodes[] = {TBYTE,      TSBYTE,    TUSHORT, TSHORT, TUINT,  TINT,
                            TULONGLONG, TLONGLONG, 0,       TFLOAT, TDOUBLE};
  return kCodes[static_cast<int>(field.dtype) - 1];
}

// The type of the values `zero + scale * stored`. `bits` is as BITPIX, and so negative for floats.
DataType PhysicalType(int bits, double scale, double zero) {
  struct Integers {
    int bits;
    DataType stored;
    // With this offset, FITS holds the integers of the other signedness.
    double offset;
    DataType with_offset;
  };
  constexpr Integers kIntegers[] = {{8, DataType::kUint8, -0x1p7, DataType::kInt8},
                                    {16, DataType::kInt16, 0x1p15, DataType::kUint16},
                                    {32, DataType::kInt32, 0x1p31, DataType::kUint32},
                                    {64, DataType::kInt64, 0x1p63, DataType::kUint64}};
  if (scale != 1) return DataType::kFloat64;
  for (const Integers& integers : kIntegers) {
    if (bits == integers.bits && zero == 0) return integers.stored;
    if (bits == integers.bits && zero == integers.offset) return integers.with_offset;
  }
  return bits == FLOAT_IMG && zero == 0 ? DataType::kFloat32 : DataType::kFloat64;
}

// As BITPIX, for a column's type. 0 if that is not a real number.
int BitsOfColumn(int type_code) {
  constexpr std::pair<int, int> kBits[] = {{TBYTE, BYTE_IMG},   {TSHORT, SHORT_IMG},
                                           {TLONG, LONG_IMG},   {TLONGLONG, LONGLONG_IMG},
                                           {TFLOAT, FLOAT_IMG}, {TDOUBLE, DOUBLE_IMG}};
  const auto* const found = std::ranges::find(kBits, type_code, &std::pair<int, int>::first);
  return found == std::end(kBits) ? 0 : found->second;
}

struct FitsCloser {
  void operator()(fitsfile* file) const {
    int ignored = 0;
    fits_close_file(file, &ignored);
  }
};

class FitsFile final : public Container {
 public:
  FitsFile(const char* bytes, size_t size) : bytes_(const_cast<char*>(bytes)), size_(size) {
    fitsfile* opened = nullptr;
    Call(fits_open_memfile, &opened, "file", READONLY, &bytes_, &size_, 0, nullptr);
    file_.reset(opened);
    for (std::string_view rest(bytes, size); hdus_.empty() || rest.starts_with("XTENSION");) {
      MoveTo(hdus_.size());
      LONGLONG end = 0;
      Call(fits_get_hduaddrll, file(), nullptr, nullptr, &end);
      if (static_cast<size_t>(end) > size) throw std::runtime_error("the file is truncated");
      hdus_.push_back({Keyword("EXTNAME").value_or(hdus_.empty() ? "PRIMARY" : ""), HasData()});
      rest = std::string_view(bytes, size).substr(end);
    }
  }

  std::vector<std::string> ListParts() override {
    std::vector<std::string> names;
    for (size_t number = 0; number < hdus_.size(); ++number) {
      if (!hdus_[number].has_data) continue;
      const bool has_own_name = Find(hdus_[number].name) == std::vector{number};
      names.push_back(has_own_name ? hdus_[number].name : std::to_string(number));
    }
    return names;
  }

  bool Open(const std::string& name, Part& part) override {
    const std::vector<size_t> found = Find(name);
    if (found.size() > 1) throw std::runtime_error("several HDUs have that name; give a number");
    if (found.empty() || !hdus_[found[0]].has_data) return false;
    MoveTo(found[0]);
    part_ = {.is_table = HduType() != IMAGE_HDU};
    if (part_.is_table) {
      if (Keyword("ZTABLE") == "T") {
        throw std::runtime_error("it is a compressed table; unpack it with funpack");
      }
      int columns = 0;
      Call(fits_get_num_cols, file(), &columns);
      for (int column = 1; column <= columns; ++column) part_.fields.push_back(Column(column));
    } else {
      part_.fields.push_back(Image());
    }
    part = part_;
    return true;
  }

  void ReadNumbers(size_t number, int64_t first, int64_t count, void* elements,
                   char* is_null) override {
    const Field& field = part_.fields[number];
    const int64_t width =
        std::accumulate(field.shape.begin() + 1, field.shape.end(), int64_t{1}, std::multiplies());
    const int type = TypeCodeOf(field);
    const int column = static_cast<int>(number) + 1;
    const int64_t total = count * width;
    int any_null = 0;
    if (part_.is_table && field.may_have_nulls) {
      Call(fits_read_colnull, file(), type, column, first + 1, 1, total, elements, is_null,
           &any_null);
    } else if (part_.is_table) {
      Call(fits_read_col, file(), type, column, first + 1, 1, total, nullptr, elements, &any_null);
    } else if (field.may_have_nulls) {
      Call(fits_read_imgnull, file(), type, first * width + 1, total, elements, is_null, &any_null);
    } else {
      // Quantised floats keep NaN as a reserved integer, which CFITSIO decodes only if it is given
      // a value for nulls. Other floats get none, or it would replace their infinities too.
      float narrow_nan = NAN;
      double wide_nan = NAN;
      void* nan = type == TFLOAT ? static_cast<void*>(&narrow_nan) : &wide_nan;
      Call(fits_read_img, file(), type, first * width + 1, total,
           IsFloat(field.dtype) && IsQuantised() ? nan : nullptr, elements, &any_null);
    }
    if (field.dtype == DataType::kInt64 && HduType() == ASCII_TBL) {
      RereadLongIntegers(column, first,
                         {static_cast<int64_t*>(elements), static_cast<size_t>(count)});
    }
  }

  void ReadTexts(size_t number, const std::function<void(std::string_view)>& take) override {
    const Field& field = part_.fields[number];
    // CFITSIO gives a blank text as one space.
    std::string buffer(field.text_bytes + 2, '\0');
    char* text = buffer.data();
    char blank[] = " ";
    int any_null = 0;
    for (int64_t row = 1; row <= field.shape[0]; ++row) {
      Call(fits_read_col_str, file(), static_cast<int>(number) + 1, row, 1, 1, blank, &text,
           &any_null);
      const std::string_view padded(text);
      take(padded.substr(0, padded.find_last_not_of(' ') + 1));
    }
  }

 private:
  struct Hdu {
    std::string name;
    bool has_data;
  };

  fitsfile* file() const { return file_.get(); }

  void MoveTo(size_t number) {
    Call(fits_movabs_hdu, file(), static_cast<int>(number) + 1, nullptr);
  }

  // The HDU that has this number, counted from 0 as astropy does, or else those with this name.
  std::vector<size_t> Find(const std::string& name) const {
    std::vector<size_t> found;
    for (size_t number = 0; number < hdus_.size() && !name.empty(); ++number) {
      if (name == std::to_string(number)) return {number};
      if (strcasecmp(name.c_str(), hdus_[number].name.c_str()) == 0) found.push_back(number);
    }
    return found;
  }

  std::optional<std::string> Keyword(const std::string& name) const {
    char value[FLEN_VALUE] = {};
    int status = 0;
    if (fits_read_key_str(file(), name.c_str(), value, nullptr, &status) != 0) return std::nullopt;
    return value;
  }

  double NumberOr(const std::string& name, double absent) const {
    double value = absent;
    if (Keyword(name)) Call(fits_read_key_dbl, file(), name.c_str(), &value, nullptr);
    return value;
  }

  // A compressed image counts as an image.
  int HduType() const {
    int type = 0;
    Call(fits_get_hdu_type, file(), &type);
    return type;
  }

  std::vector<int64_t> ImageShape() const {
    int rank = 0;
    Call(fits_get_img_dim, file(), &rank);
    std::vector<LONGLONG> fastest_first(rank);
    if (rank > 0) Call(fits_get_img_sizell, file(), rank, fastest_first.data());
    return {fastest_first.rbegin(), fastest_first.rend()};
  }

  bool HasData() const {
    if (HduType() != IMAGE_HDU) return true;
    const std::vector<int64_t> shape = ImageShape();
    return !shape.empty() && std::ranges::count(shape, 0) == 0;
  }

  bool IsQuantised() const {
    char name[] = "ZSCALE";
    int column = 0;
    int status = 0;
    return Keyword("ZIMAGE") == "T" &&
           (Keyword(name) || fits_get_colnum(file(), CASEINSEN, name, &column, &status) == 0);
  }

  // CFITSIO parses the integers of an ASCII table as doubles, which rounds those beyond 2^53.
  void RereadLongIntegers(int column, int64_t first, std::span<int64_t> integers) const {
    LONGLONG width = 0;
    Call(fits_get_coltypell, file(), column, nullptr, nullptr, &width);
    const auto start = static_cast<LONGLONG>(NumberOr("TBCOL" + std::to_string(column), 1));
    int64_t row = first;
    for (int64_t& integer : integers) {
      ++row;
      if (std::fabs(static_cast<double>(integer)) < 0x1p53) continue;
      std::string digits(width, ' ');
      Call(fits_read_tblbytes, file(), row, start, width,
           reinterpret_cast<unsigned char*>(digits.data()));
      integer = std::strtoll(digits.c_str(), nullptr, 10);
    }
  }

  Field Image() const {
    int bits = 0;
    Call(fits_get_img_type, file(), &bits);
    return {.dtype = PhysicalType(bits, NumberOr("BSCALE", 1), NumberOr("BZERO", 0)),
            .shape = ImageShape(),
            .may_have_nulls = bits > 0 && (Keyword("BLANK") || Keyword("ZBLANK"))};
  }

  Field Column(int column) const {
    const std::string suffix = std::to_string(column);
    LONGLONG rows = 0;
    LONGLONG repeat = 0;
    LONGLONG width = 0;
    int type = 0;
    Call(fits_get_num_rowsll, file(), &rows);
    Call(fits_get_coltypell, file(), column, &type, &repeat, &width);
    Field field{.name = Keyword("TTYPE" + suffix).value_or("col" + suffix),
                .shape = {rows},
                .unit = Keyword("TUNIT" + suffix).value_or("")};
    const bool is_ascii = HduType() == ASCII_TBL;
    int bits = BitsOfColumn(type);
    // An ASCII table's numbers may have any number of digits.
    if (is_ascii && bits != 0) bits = bits > 0 ? LONGLONG_IMG : DOUBLE_IMG;
    if (type == TSTRING && (is_ascii || repeat == width)) {
      field.kind = Field::Kind::kText;
      field.text_bytes = width;
    } else if (type == TLOGICAL || bits != 0) {
      if (repeat != 1) field.shape.push_back(repeat);
      field.may_have_nulls = bits == 0 || ((is_ascii || bits > 0) && Keyword("TNULL" + suffix));
      field.kind = bits == 0 ? Field::Kind::kBooleans : Field::Kind::kNumbers;
      if (bits != 0) {
        field.dtype =
            PhysicalType(bits, NumberOr("TSCAL" + suffix, 1), NumberOr("TZERO" + suffix, 0));
      }
    } else {
      field.kind = Field::Kind::kUnreadable;
      field.description = "values of TFORM " + Keyword("TFORM" + suffix).value_or("");
    }
    return field;
  }

  // CFITSIO keeps the addresses of these two.
  void* bytes_;
  size_t size_;
  std::unique_ptr<fitsfile, FitsCloser> file_;
  std::vector<Hdu> hdus_;
  Part part_;
};

}  // namespace

Container* ClserveOpenContainer(const char* file, size_t size) { return new FitsFile(file, size); }

}  // namespace clserve::cli
