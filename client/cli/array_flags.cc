#include "client/cli/array_flags.h"

#include "client/cli/array_commands.h"

namespace clserve::cli {
namespace {

void AddHistogram(CommandBuilder& builder) {
  auto& arguments = builder.NewArguments<HistogramArguments>();
  CLI::App& app = builder.AddCommand(builder.program(), "histogram", "Count values in bins", R"(
  clserve histogram photo.png --bins 16
  clserve histogram points.csv --columns z --bins 10 --range -3:3 --json)",
                                     RunHistogram, arguments);
  CommandBuilder::AddFile(app, "input", arguments.input, "An image, array or table")->required();
  auto* bins = AddParsed(app, "--bins", "N", arguments.bins, ParseNumber<int64_t>,
                         "Equal bins, over the whole type for 8-bit and 16-bit integers");
  auto* range = AddParsed(app, "--range", "LOW:HIGH", arguments.range, ParseRange,
                          "What the bins cover; a bound left out is the data's own");
  auto* edges = AddParsed(app, "--edges", "A,B,...", arguments.edges, ParseEdges,
                          "The edges of unequal bins; the outer ones may be -inf and inf")
                    ->excludes(bins, range);
  AddParsed(app, "--integer-bins", "COUNT,OFFSET,RANGE", arguments.integer_bins, ParseIntegerBins,
            "Bins in exact integers, as in OpenVX")
      ->excludes(bins, range, edges);
  auto* per_axis = AddParsed(app, "--per-axis", "AXES", arguments.per_axis, ParseNumbers<int>,
                             "A histogram for each index of these; 1 is a table's columns");
  app.add_flag("--flat", arguments.flat, "One histogram for all channels")->excludes(per_axis);
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the counts");
  builder.AddTableFlags(app);
}

void AddMultiply(CommandBuilder& builder) {
  auto& arguments = builder.NewArguments<MultiplyArguments>();
  CLI::App& app =
      builder.AddCommand(builder.program(), "multiply", "Multiply element by element", R"(
  clserve multiply photo.png vignette.png --scale 1/255 -o shaded.png
  clserve multiply photo.png photo.png --output-dtype uint16 -o squared.tiff)",
                         RunMultiply, arguments);
  MultiplyOptions& options = arguments.options;
  CommandBuilder::AddFile(app, "a", arguments.a, "An image, array or table")->required();
  CommandBuilder::AddFile(app, "b", arguments.b, "Another; the two broadcast as in NumPy")
      ->required();
  AddParsed(app, "--scale", "NUMBER", options.scale, ParseFraction,
            "A third factor, such as 0.5 or 1/255");
  AddChoice(app, "--rounding", options.rounding);
  AddChoice(app, "--overflow", options.overflow);
  AddParsed(app, "--output-dtype", "TYPE", options.output_dtype, ParseDataType,
            "The product's type, such as int16");
  AddParsed(app, "--fraction-bits", "N", arguments.fraction_bits, ParseNumber<int>,
            "Take int8 or int16 inputs as fixed point");
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the product");
  builder.AddTableFlags(app);
}

void AddSlice(CommandBuilder& builder) {
  auto& arguments = builder.NewArguments<SliceArguments>();
  CLI::App& app =
      builder.AddCommand(builder.program(), "slice", "Crop, flip or pick, as in NumPy", R"(
  clserve slice photo.png '10:110, ::-1' -o mirrored.png
  clserve slice photo.png '..., 0' -o red.npy)",
                         RunSlice, arguments);
  CommandBuilder::AddFile(app, "input", arguments.input, "An image, array or table")->required();
  AddParsed(app, "slice", "TEXT", arguments.slice, ParseSlice, "Such as '1:, ::-1, ..., None, 0'")
      ->required();
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the result");
  builder.AddTableFlags(app);
}

}  // namespace

void AddArrayCommands(CommandBuilder& builder) {
  AddHistogram(builder);
  AddMultiply(builder);
  AddSlice(builder);
}

}  // namespace clserve::cli
