#include "client/cli/commands.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr int64_t kDefaultRealBins = 256;

HistogramOptions ChooseBins(const HistogramArguments& arguments, const Array& input) {
  HistogramOptions options{.per_axis = arguments.per_axis};
  if (input.has_channels && options.per_axis.empty() && !arguments.flat) options.per_axis = {-1};
  const DataType type = input.tensor.spec.dtype;
  if (arguments.integer_bins) {
    options.binning = *arguments.integer_bins;
  } else if (!arguments.edges.empty()) {
    options.binning = Edges{arguments.edges};
  } else if (arguments.range || IsFloat(type) || SizeOf(type) > 2) {
    RealBins bins = arguments.range.value_or(RealBins{});
    bins.count = arguments.bins.value_or(kDefaultRealBins);
    options.binning = bins;
  } else {
    const int64_t values = int64_t{1} << (8 * SizeOf(type));
    options.binning =
        IntegerBins{arguments.bins.value_or(values), IsSigned(type) ? -values / 2 : 0, values};
  }
  return options;
}

// For options that the server has accepted.
std::vector<double> EdgesOf(const HistogramOptions& options, const HistogramResult& result) {
  if (const auto* given = std::get_if<Edges>(&options.binning)) return given->values;
  const auto* bins = std::get_if<IntegerBins>(&options.binning);
  if (bins == nullptr) return result.edges;
  std::vector<double> edges;
  for (int64_t i = 0; i <= bins->count; ++i) {
    edges.push_back(static_cast<double>(bins->offset) + CeilDiv(i * bins->range, bins->count));
  }
  return edges;
}

// A grey mask, unlike NumPy's broadcasting, applies to each channel of an image of its size.
void SpreadOverChannels(const Array& image, Array& mask) {
  const Shape& shape = image.tensor.spec.shape;
  if (image.has_channels && !mask.has_channels &&
      mask.tensor.spec.shape == Shape(shape.begin(), shape.end() - 1)) {
    mask.tensor.spec.shape.push_back(1);
  }
}

template <typename Calls>
absl::Status RunForValues(const Workspace& workspace, std::string activity,
                          const std::string& field, const std::string& output, Calls calls) {
  double seconds = 0;
  ASSIGN_OR_RETURN(const TensorResult result, workspace.Timed(std::move(activity), seconds, calls));
  const Saved saved{result.output.tensor(), output};
  RETURN_IF_ERROR(Save({saved}));
  workspace.reporter->Values(field, saved, {result.execution, seconds});
  return absl::OkStatus();
}

}  // namespace

absl::Status RunHistogram(const Workspace& workspace, const HistogramArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  TableOptions table = workspace.table;
  if (arguments.integer_bins && !table.dtype) table.dtype = DataType::kInt32;
  ASSIGN_OR_RETURN(const Array input, ReadArray(arguments.input, table));
  RETURN_IF_ERROR(CheckTableOptionsApply(workspace.table, input.is_table));
  const HistogramOptions options = ChooseBins(arguments, input);

  double seconds = 0;
  ASSIGN_OR_RETURN(const HistogramResult result,
                   workspace.Timed("Counting", seconds, [&](const CallOptions& call) {
                     return workspace.client.Histogram(input.tensor, options, call);
                   }));
  const bool per_last_axis = options.per_axis == std::vector{-1} ||
                             options.per_axis == std::vector{input.tensor.spec.rank() - 1};
  const HistogramReport report{.input = arguments.input,
                               .input_spec = input.tensor.spec,
                               .counts = {result.counts.tensor(), arguments.output},
                               .edges = EdgesOf(options, result),
                               .integer_bins = std::holds_alternative<IntegerBins>(options.binning),
                               .labels = per_last_axis ? input.labels : std::vector<std::string>(),
                               .below = result.below,
                               .above = result.above,
                               .nan = result.nan,
                               .timing = {result.execution, seconds}};
  RETURN_IF_ERROR(Save({report.counts}));
  workspace.reporter->Histogram(report);
  return absl::OkStatus();
}

absl::Status RunMultiply(const Workspace& workspace, const MultiplyArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(Array a, ReadArray(arguments.a, workspace.table));
  ASSIGN_OR_RETURN(Array b, ReadArray(arguments.b, workspace.table, a.labels));
  RETURN_IF_ERROR(CheckTableOptionsApply(workspace.table, a.is_table || b.is_table));
  if (a.is_table != b.is_table && !workspace.table.dtype &&
      a.tensor.spec.dtype != b.tensor.spec.dtype) {
    return Invalid(arguments.a, " is ", NameOf(a.tensor.spec.dtype), " and ", arguments.b, " is ",
                   NameOf(b.tensor.spec.dtype),
                   "; give the table a type with --dtype, such as float32 for gains");
  }
  SpreadOverChannels(a, b);
  SpreadOverChannels(b, a);
  a.tensor.spec.fraction_bits = b.tensor.spec.fraction_bits = arguments.fraction_bits;
  return RunForValues(
      workspace, "Multiplying", "product", arguments.output, [&](const CallOptions& call) {
        return workspace.client.Multiply(a.tensor, b.tensor, arguments.options, call);
      });
}

absl::Status RunSlice(const Workspace& workspace, const SliceArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(const Array input, ReadArray(arguments.input, workspace.table));
  RETURN_IF_ERROR(CheckTableOptionsApply(workspace.table, input.is_table));
  return RunForValues(workspace, "Slicing", "output", arguments.output,
                      [&](const CallOptions& call) {
                        return workspace.client.Slice(input.tensor, arguments.slice, call);
                      });
}

}  // namespace clserve::cli
