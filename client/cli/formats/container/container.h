// A file of several named arrays and tables, as FITS and HDF5 files are.
//
// The modules in client/cli/modules/ implement this. They link nothing of the program's, so only
// standard types cross this interface, and every failure is a std::runtime_error.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/data_type.h"

namespace clserve::cli {

// An array, or one column of a table.
struct Field {
  // Booleans are read as uint8.
  enum class Kind { kNumbers, kBooleans, kText, kUnreadable };

  std::string name;
  Kind kind = Kind::kNumbers;
  DataType dtype = DataType::kUint8;
  // Outermost axis first. A column's starts with the table's rows.
  std::vector<int64_t> shape;
  // Whether the file has a mark for elements that have no value, other than NaN.
  bool may_have_nulls = false;
  // The room that a text takes in the file.
  size_t text_bytes = 0;
  std::string unit;
  // What an unreadable field is, such as "complex numbers".
  std::string description;
};

// One HDU or dataset.
struct Part {
  bool is_table = false;
  // An array has just one.
  std::vector<Field> fields;
  // The YAML in which astropy describes a table's columns, if the file has that.
  std::string astropy_header;
};

// One thread at a time may use it.
class Container {
 public:
  virtual ~Container() = default;

  // A name for each part that holds data, in the form that Open takes.
  virtual std::vector<std::string> ListParts() = 0;
  // Makes a part the one that is read. False if there is none of that name.
  virtual bool Open(const std::string& name, Part& part) = 0;

  // Reads `count` entries along the first axis of a field, from `first` on. A field with no axes
  // has one entry. If the field may have nulls, each element's byte of `is_null` is set to 0 or 1.
  virtual void ReadNumbers(size_t field, int64_t first, int64_t count, void* elements,
                           char* is_null) = 0;
  // Gives each text of a field of one axis to `take`, in order.
  virtual void ReadTexts(size_t field, const std::function<void(std::string_view)>& take) = 0;
};

// Each module exports this. The caller owns the result, and keeps the file's bytes alive for it.
extern "C" [[gnu::visibility("default")]] Container* ClserveOpenContainer(const char* file,
                                                                          size_t size);

}  // namespace clserve::cli
