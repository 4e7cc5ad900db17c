#include <algorithm>

#include "client/cli/array_commands.h"
#include "client/cli/inputs.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// As in numpy.histogramdd.
constexpr int64_t kDefaultBinsOfCoordinate = 10;
constexpr int64_t kDefaultRealBins = 256;

HistogramOptions ChooseBins(const HistogramArguments& arguments, const Array& input) {
  HistogramOptions options{.per_axis = arguments.per_axis};
  if (input.has_channels && options.per_axis.empty() && !arguments.flat) options.per_axis = {-1};
  const DataType type = input.tensor.spec.dtype;
  if (arguments.integer_bins) {
    options.binning = *arguments.integer_bins;
  } else if (!arguments.edges.empty()) {
    options.binning = Edges::Of(arguments.edges);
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

// The edges of the bins. The server must have accepted `options`, which bounds the arithmetic.
std::vector<ExactNumber> EdgesOf(const HistogramArguments& arguments,
                                 const HistogramOptions& options, const HistogramResult& result) {
  std::vector<ExactNumber> edges = arguments.edges;
  if (const auto* bins = std::get_if<IntegerBins>(&options.binning)) {
    for (int64_t i = 0; i <= bins->count; ++i) {
      edges.push_back(static_cast<ExactNumber>(bins->offset) +
                      CeilDiv(i * bins->range, bins->count));
    }
  } else if (edges.empty()) {
    for (size_t i = 0; i < result.edges.size(); ++i) edges.push_back(result.Edge(i));
  }
  return edges;
}

bool HasOtherFiles(const WeightingArguments& arguments) {
  return !arguments.mask.file.empty() || !arguments.weights.file.empty();
}

// `flag` is the one that names its file. `table` is how the input was read.
absl::StatusOr<Array> ReadMaskOrWeights(const std::string& flag,
                                        const MaskOrWeightsArguments& arguments,
                                        const InputFile& input, TableOptions table) {
  const bool is_in_input = arguments.file.empty();
  if (is_in_input && table.columns.empty()) {
    return Invalid(flag, "-column needs --columns, or that column would be counted too");
  }
  table.dtype.reset();
  table.row_count_is_checked = true;
  table.columns.assign(arguments.column.empty() ? 0 : 1, arguments.column);
  ASSIGN_OR_RETURN(const InputFile file, is_in_input ? input : InputFile::Open(arguments.file));
  if (!arguments.column.empty() && !file.is_table()) {
    return Invalid(flag, "-column is for a table, and ", file.path, " is none");
  }
  // The notes on the input's own file have been printed.
  return is_in_input ? file.Parse(table) : file.Read(table);
}

// Reshapes a mask or weights so that they broadcast to values of `shape`. A table of one column
// becomes a list. `has_columns` says that the values' last axis is an image's channels or a table's
// columns, so that one entry may serve a whole pixel or row.
Tensor AlignedWithValues(Array array, const Shape& shape, bool has_columns) {
  Shape& own = array.tensor.spec.shape;
  if (array.is_table && own[1] == 1) own.pop_back();
  const bool is_one_for_each_row = has_columns && own == Shape(shape.begin(), shape.end() - 1);
  if (is_one_for_each_row) own.push_back(1);
  return std::move(array.tensor);
}

// The server takes a mask of bytes. Any other type becomes 1 where it is not 0.
Tensor AsMask(const Tensor& tensor) {
  if (SizeOf(tensor.spec.dtype) == 1) return tensor;
  Tensor mask = Tensor::Allocate({DataType::kUint8, tensor.spec.shape});
  int64_t position = 0;
  for (uint8_t& byte : mask.As<uint8_t>()) byte = tensor.At(position++) != 0 ? 1 : 0;
  return mask;
}

absl::StatusOr<Weighting> ReadWeighting(const WeightingArguments& arguments, const InputFile& input,
                                        const TableOptions& table, const Shape& shape,
                                        bool has_columns) {
  Weighting weighting;
  if (arguments.mask.given()) {
    ASSIGN_OR_RETURN(Array mask, ReadMaskOrWeights("--mask", arguments.mask, input, table));
    weighting.mask = AsMask(AlignedWithValues(std::move(mask), shape, has_columns));
  }
  if (arguments.weights.given()) {
    ASSIGN_OR_RETURN(Array weights,
                     ReadMaskOrWeights("--weights", arguments.weights, input, table));
    weighting.weights = AlignedWithValues(std::move(weights), shape, has_columns);
  }
  return weighting;
}

// The 2 or 3 inputs of histogramdd, which all have `shape`.
struct Coordinates {
  std::vector<Input> inputs;
  Shape shape;
};

// The server cuts up a single file, in steps that this adds to `pipeline`.
absl::StatusOr<Coordinates> ReadCoordinates(const std::vector<InputFile>& files,
                                            const TableOptions& table, Pipeline& pipeline) {
  Coordinates coordinates;
  if (files.size() > 1) {
    for (const InputFile& file : files) {
      ASSIGN_OR_RETURN(Array array, file.Read(table));
      const Tensor tensor = AlignedWithValues(std::move(array), {}, false);
      coordinates.shape = tensor.spec.shape;
      coordinates.inputs.emplace_back(tensor);
    }
    return coordinates;
  }
  ASSIGN_OR_RETURN(const Array array, files[0].Read(table));
  const TensorSpec& spec = array.tensor.spec;
  if (spec.rank() < 2 || spec.shape.back() < 2 || spec.shape.back() > 3) {
    return Invalid(files[0].path, " is ", spec.ToString(),
                   "; it needs 2 or 3 columns or channels, which --columns picks from a table");
  }
  coordinates.shape.assign(spec.shape.begin(), spec.shape.end() - 1);
  // A first step that keeps everything sends the array only once.
  const StepOutput whole = pipeline.Slice(array.tensor, {});
  for (int64_t i = 0; i < spec.shape.back(); ++i) {
    coordinates.inputs.emplace_back(pipeline.Slice(
        whole, {.begin = {0, i}, .end = {0, 0}, .ellipsis_mask = 1, .shrink_axis_mask = 2}));
  }
  return coordinates;
}

absl::StatusOr<HistogramddOptions> ChooseBins(const HistogramddArguments& arguments, size_t count) {
  for (const auto& [flag, size] :
       {std::pair("--bins", arguments.bins.size()), std::pair("--range", arguments.ranges.size()),
        std::pair("--edges", arguments.edges.size())}) {
    if (size <= 1 || size == count) continue;
    return Invalid(flag, " has ", size, " entries; give one, or one for each of the ", count,
                   " coordinates");
  }
  HistogramddOptions options;
  for (size_t i = 0; i < count; ++i) {
    const auto entry = [i](const auto& entries) { return entries[i % entries.size()]; };
    if (!arguments.edges.empty()) {
      options.binning.emplace_back(Edges::Of(entry(arguments.edges)));
      continue;
    }
    RealBins bins = arguments.ranges.empty() ? RealBins() : entry(arguments.ranges);
    bins.count = arguments.bins.empty() ? kDefaultBinsOfCoordinate : entry(arguments.bins);
    options.binning.emplace_back(bins);
  }
  return options;
}

}  // namespace

absl::Status RunHistogram(const Workspace& workspace, const HistogramArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(const auto files, OpenInputs({arguments.input}, workspace.table));
  TableOptions table = workspace.table;
  if (arguments.integer_bins && !table.dtype) table.dtype = DataType::kInt32;
  // Whether it is a gap or a row of missing values, a blank row adds to no bin. But leaving it out
  // would move the later rows against those of another file.
  table.skip_blank_rows |= table.missing.empty() && !HasOtherFiles(arguments.weighting);
  ASSIGN_OR_RETURN(const Array input, files[0].Read(table));
  const HistogramOptions options = ChooseBins(arguments, input);
  ASSIGN_OR_RETURN(const Weighting weighting,
                   ReadWeighting(arguments.weighting, files[0], table, input.tensor.spec.shape,
                                 input.has_channels || input.is_table));

  double seconds = 0;
  ASSIGN_OR_RETURN(const HistogramResult result,
                   workspace.Timed("Counting", seconds, [&](const CallOptions& call) {
                     return workspace.client.WeightedHistogram(input.tensor, weighting, options,
                                                               call);
                   }));
  const bool per_last_axis = options.per_axis == std::vector{-1} ||
                             options.per_axis == std::vector{input.tensor.spec.rank() - 1};
  const HistogramReport report{.input = arguments.input,
                               .input_spec = input.tensor.spec,
                               .counts = {result.counts.tensor(), arguments.output},
                               .edges = EdgesOf(arguments, options, result),
                               .integer_bins = std::holds_alternative<IntegerBins>(options.binning),
                               .labels = per_last_axis ? input.names : std::vector<std::string>(),
                               .below = result.below,
                               .above = result.above,
                               .nan = result.nan,
                               .timing = {result.execution, seconds}};
  RETURN_IF_ERROR(Save({report.counts}));
  workspace.reporter->Histogram(report);
  return absl::OkStatus();
}

absl::Status RunHistogramdd(const Workspace& workspace, const HistogramddArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  const TableOptions& table = workspace.table;
  ASSIGN_OR_RETURN(const auto files, OpenInputs(arguments.inputs, table));
  Pipeline pipeline;
  ASSIGN_OR_RETURN(const Coordinates coordinates, ReadCoordinates(files, table, pipeline));
  ASSIGN_OR_RETURN(const HistogramddOptions options,
                   ChooseBins(arguments, coordinates.inputs.size()));
  ASSIGN_OR_RETURN(const Weighting weighting,
                   ReadWeighting(arguments.weighting, files[0], table, coordinates.shape, false));
  pipeline.Histogramdd(coordinates.inputs, options, weighting);

  double seconds = 0;
  ASSIGN_OR_RETURN(const RunResult run,
                   workspace.Timed("Counting", seconds, [&](const CallOptions& call) {
                     return workspace.client.Run(pipeline, call);
                   }));
  const auto& result = std::get<HistogramddResult>(run.results.at(0));
  HistogramddReport report{.counts = {result.counts.tensor(), arguments.output},
                           .outside = result.outside,
                           .timing = {run.execution, seconds}};
  for (size_t i = 0; i < options.binning.size(); ++i) {
    const auto* given = std::get_if<Edges>(&options.binning[i]);
    const Edges& edges = given != nullptr ? *given : result.edges.at(i);
    std::vector<ExactNumber>& exact = report.edges.emplace_back();
    for (size_t j = 0; j < edges.values.size(); ++j) exact.push_back(edges[j]);
  }
  RETURN_IF_ERROR(Save({report.counts}));
  workspace.reporter->Histogramdd(report);
  return absl::OkStatus();
}

}  // namespace clserve::cli
