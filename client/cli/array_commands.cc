#include "client/cli/array_commands.h"

#include <algorithm>
#include <bit>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/cli/column_names.h"
#include "client/cli/inputs.h"
#include "common/parallel.h"
#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Whether two tables are equally wide, and a name of one is in another place in the other.
bool HaveMovedColumns(const Array& a, const Array& b) {
  if (!a.is_table || !b.is_table || a.names.size() != b.names.size()) return false;
  std::set<std::string> names;
  for (const std::string& name : a.names) names.insert(absl::AsciiStrToLower(name));
  return !std::ranges::equal(a.names, b.names, [&](const auto& ours, const auto& theirs) {
    return absl::EqualsIgnoreCase(ours, theirs) || !names.contains(absl::AsciiStrToLower(theirs));
  });
}

// Parses the two operands in parallel. If both are tables with the same names in different orders,
// the columns of b are put in the order of a's.
absl::StatusOr<std::pair<Array, Array>> ReadOperands(const ArithmeticArguments& arguments,
                                                     TableOptions table) {
  ASSIGN_OR_RETURN(const auto files, OpenInputs({arguments.a, arguments.b}, table));
  absl::StatusOr<Array> parsed[2];
  {
    const Progress progress(absl::StrCat("Reading ", arguments.a, " and ", arguments.b));
    InParallel(2, [&](size_t i) { parsed[i] = files[i].Parse(table); });
  }
  ASSIGN_OR_RETURN(Array a, std::move(parsed[0]));
  ASSIGN_OR_RETURN(Array b, std::move(parsed[1]));
  table.expected_columns = HaveMovedColumns(a, b) ? a.names : NamesMovedInComments(a, b);
  if (table.columns.empty() && !table.expected_columns.empty()) {
    a.names = table.expected_columns;
    ASSIGN_OR_RETURN(b, files[1].Parse(table));
    if (b.names != a.names) {
      return Invalid(arguments.a, " and ", arguments.b, " share only some names, in other places; ",
                     "pass --columns with names, or --columns 1- to go by position");
    }
  }
  files[0].PrintNotes(a.notes);
  files[1].PrintNotes(b.notes);
  return std::pair(std::move(a), std::move(b));
}

// A grey mask, unlike NumPy's broadcasting, applies to each channel of an image of its size.
void SpreadOverChannels(const Array& image, Array& mask) {
  const Shape& shape = image.tensor.spec.shape;
  if (image.has_channels && !mask.has_channels &&
      mask.tensor.spec.shape == Shape(shape.begin(), shape.end() - 1)) {
    mask.tensor.spec.shape.push_back(1);
  }
}

// Cuts `input` down to the rows that the slice's first entry spans, and fits that entry to them.
// The others then need not be read or sent. A slice that the server will refuse is left as it is.
void DropRowsOutside(SliceOptions& slice, Tensor& input) {
  const uint64_t without_axis = slice.ellipsis_mask | slice.new_axis_mask;
  if ((without_axis & 1) != 0 ||
      std::ssize(slice.begin) - std::popcount(without_axis) > input.spec.rank()) {
    return;
  }
  const int64_t rows = input.spec.shape[0];
  const auto from_start = [&](int64_t bound) { return bound < 0 ? bound + rows : bound; };
  if ((slice.shrink_axis_mask & 1) != 0) {
    const int64_t row = from_start(slice.begin[0]);
    if (row < 0 || row >= rows) return;
    input = RowsOf(input, row, 1);
    slice.begin[0] = 0;
    return;
  }
  // Going backwards, the rows lie after `end` and up to `begin`.
  const int64_t back = slice.strides[0] < 0 ? 1 : 0;
  const auto boundary = [&](int64_t bound, uint64_t mask, int64_t masked) {
    return (mask & 1) != 0 ? masked : std::clamp(from_start(bound), -back, rows - back) + back;
  };
  int64_t first = boundary(slice.begin[0], slice.begin_mask, back * rows);
  int64_t end = boundary(slice.end[0], slice.end_mask, rows - back * rows);
  if (back == 1) std::swap(first, end);
  input = RowsOf(input, first, std::max<int64_t>(end - first, 0));
  slice.begin_mask |= 1;
  slice.end_mask |= 1;
}

// The names of a table's columns, in the order in which a slice of ranges takes them. The list goes
// on past the slice's end.
std::vector<std::string> NamesAlong(const SliceOptions& slice, const Array& table) {
  if (!table.is_table || table.names.empty() || slice.new_axis_mask != 0) return {};
  std::vector<int> ranges;
  for (int i = 0; i < std::ssize(slice.begin); ++i) {
    if ((slice.ellipsis_mask >> i & 1) == 0) ranges.push_back(i);
  }
  // The entry for the columns follows that for the rows, or an ellipsis.
  if (ranges.empty() || ranges.back() == 0) return table.names;
  const int entry = ranges.back();
  const int64_t last = std::ssize(table.names) - 1;
  const int64_t step = std::clamp(slice.strides[entry], -last - 1, last + 1);
  int64_t at = slice.begin[entry] < 0 ? slice.begin[entry] + last + 1 : slice.begin[entry];
  if ((slice.begin_mask >> entry & 1) != 0) at = step < 0 ? last : 0;
  std::vector<std::string> names;
  for (at = std::clamp<int64_t>(at, 0, last); step != 0 && at >= 0 && at <= last; at += step) {
    names.push_back(table.names[at]);
  }
  return names;
}

// Runs `calls`, which gives one tensor, and saves and reports that. If it is a matrix, its columns
// are named from the start of `columns`.
template <typename Calls>
absl::Status RunForValues(const Workspace& workspace, std::string activity,
                          const std::string& field, const std::string& output,
                          std::vector<std::string> columns, Calls calls) {
  double seconds = 0;
  ASSIGN_OR_RETURN(const TensorResult result, workspace.Timed(std::move(activity), seconds, calls));
  const Shape& shape = result.output.tensor().spec.shape;
  columns.resize(shape.size() == 2 && shape[1] <= std::ssize(columns) ? shape[1] : 0);
  const Saved saved{result.output.tensor(), output, std::move(columns)};
  RETURN_IF_ERROR(Save({saved}));
  workspace.reporter->Values(field, saved, {result.execution, seconds});
  return absl::OkStatus();
}

// `combine(a, b, call)` makes the call. `field` is its result's name on the wire.
template <typename Combine>
absl::Status RunArithmetic(const Workspace& workspace, const ArithmeticArguments& arguments,
                           const std::string& activity, const std::string& field, Combine combine) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(auto operands, ReadOperands(arguments, workspace.table));
  Array& a = operands.first;
  Array& b = operands.second;
  const DataType a_type = a.tensor.spec.dtype;
  const DataType b_type = b.tensor.spec.dtype;
  if (a.is_table != b.is_table && !workspace.table.dtype && a_type != b_type && IsFloat(a_type) &&
      IsFloat(b_type)) {
    return Invalid(arguments.a, " is ", NameOf(a_type), " and ", arguments.b, " is ",
                   NameOf(b_type), "; give the table the other's type with --dtype");
  }
  SpreadOverChannels(a, b);
  SpreadOverChannels(b, a);
  a.tensor.spec.fraction_bits = b.tensor.spec.fraction_bits = arguments.fraction_bits;
  std::vector<std::string> columns;
  for (const Array* operand : {&a, &b}) {
    if (operand->is_table && operand->names.size() > columns.size()) columns = operand->names;
  }
  return RunForValues(workspace, activity, field, arguments.output, columns,
                      [&](const CallOptions& call) { return combine(a.tensor, b.tensor, call); });
}

}  // namespace

absl::Status RunMultiply(const Workspace& workspace, const ArithmeticArguments& arguments) {
  const auto multiply = [&](const Tensor& a, const Tensor& b, const CallOptions& call) {
    return workspace.client.Multiply(a, b, arguments.options, call);
  };
  return RunArithmetic(workspace, arguments, "Multiplying", "product", multiply);
}

absl::Status RunAdd(const Workspace& workspace, const ArithmeticArguments& arguments) {
  const AddOptions options{arguments.options.overflow, arguments.options.output_dtype};
  const auto add = [&](const Tensor& a, const Tensor& b, const CallOptions& call) {
    return workspace.client.Add(a, b, options, call);
  };
  return RunArithmetic(workspace, arguments, "Adding", "sum", add);
}

absl::Status RunSubtract(const Workspace& workspace, const ArithmeticArguments& arguments) {
  const AddOptions options{arguments.options.overflow, arguments.options.output_dtype};
  const auto subtract = [&](const Tensor& a, const Tensor& b, const CallOptions& call) {
    return workspace.client.Subtract(a, b, options, call);
  };
  return RunArithmetic(workspace, arguments, "Subtracting", "difference", subtract);
}

absl::Status RunTake(const Workspace& workspace, const TakeArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(Array table, ReadInput(arguments.table, workspace.table));
  // The flags for tables describe the first file alone.
  ASSIGN_OR_RETURN(const InputFile index_file, InputFile::Open(arguments.indices));
  ASSIGN_OR_RETURN(Array indices, index_file.Read({.dtype = DataType::kInt64,
                                                   .header = arguments.indices_header}));
  // A table of one column is a list, and adds no axis to the result.
  for (Array* array : {&table, &indices}) {
    Shape& shape = array->tensor.spec.shape;
    if (array->is_table && shape[1] == 1) shape.pop_back();
  }
  const bool takes_rows = table.is_table && table.tensor.spec.rank() == 2;
  return RunForValues(
      workspace, "Looking up", "output", arguments.output,
      takes_rows ? table.names : std::vector<std::string>(), [&](const CallOptions& call) {
        return workspace.client.Take(table.tensor, indices.tensor, arguments.options, call);
      });
}

absl::Status RunReduce(const Workspace& workspace, const ReduceArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(const Array input, ReadInput(arguments.input, workspace.table));
  return RunForValues(workspace, "Reducing", "output", arguments.output, {},
                      [&](const CallOptions& call) {
                        return workspace.client.Reduce(input.tensor, arguments.options, call);
                      });
}

absl::Status RunSlice(const Workspace& workspace, const SliceArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(Array array, ReadInput(arguments.input, workspace.table));
  Tensor& input = array.tensor;
  SliceOptions slice = arguments.slice;
  DropRowsOutside(slice, input);
  return RunForValues(
      workspace, "Slicing", "output", arguments.output, NamesAlong(arguments.slice, array),
      [&](const CallOptions& call) { return workspace.client.Slice(input, slice, call); });
}

}  // namespace clserve::cli
