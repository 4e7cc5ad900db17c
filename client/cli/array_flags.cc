#include "client/cli/array_flags.h"

#include "client/cli/array_commands.h"

namespace clserve::cli {
namespace {

void AddWeightingFlags(CLI::App& app, WeightingArguments& arguments) {
  CommandBuilder::AddFile(app, "--mask", arguments.mask.file, "Count only where this is not 0");
  app.add_option("--mask-column", arguments.mask.column, "Its column, in --mask or the input");
  CommandBuilder::AddFile(app, "--weights", arguments.weights.file, "What each value counts for");
  app.add_option("--weights-column", arguments.weights.column,
                 "Their column, in --weights or the input");
}

absl::StatusOr<std::vector<RealBins>> ParseRanges(const std::string& text) {
  std::vector<RealBins> ranges;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(ranges.emplace_back(), ParseRange(part));
  }
  return ranges;
}

// Lists of edges, with colons between them.
absl::StatusOr<std::vector<std::vector<ExactNumber>>> ParseEdgeLists(const std::string& text) {
  std::vector<std::vector<ExactNumber>> lists;
  for (const absl::string_view part : absl::StrSplit(text, ':')) {
    ASSIGN_OR_RETURN(lists.emplace_back(), ParseEdges(std::string(part)));
  }
  return lists;
}

absl::StatusOr<ExactNumber> ParseFill(const std::string& text) {
  if (absl::EqualsIgnoreCase(text, "nan")) return NAN;
  ASSIGN_OR_RETURN(const std::vector<ExactNumber> numbers, ParseEdges(text));
  if (numbers.size() != 1) return Invalid(Quoted(text), " is not one number");
  return numbers[0];
}

void DeclareHistogram(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<HistogramArguments>();
  builder.SetAction(app, R"(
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
  AddWeightingFlags(app, arguments.weighting);
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the counts");
  builder.AddTableFlags(app);
}

void DeclareHistogramdd(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<HistogramddArguments>();
  builder.SetAction(app, R"(
  clserve histogramdd points.csv --columns x,y --bins 4,8 --range -3:3 --weights-column z
  clserve histogramdd photo.png --bins 8 --range 0:256 -o colours.npy)",
                    RunHistogramdd, arguments);
  app.add_option("input", arguments.inputs,
                 "A file with 2 or 3 columns or channels, or one for each")
      ->type_name("FILE")
      ->required()
      ->expected(1, 3);
  auto* bins = AddParsed(app, "--bins", "N,...", arguments.bins, ParseNumbers<int64_t>,
                         "Equal bins, for all the coordinates or for each")
                   ->default_str("10");
  auto* range = AddParsed(app, "--range", "LOW:HIGH,...", arguments.ranges, ParseRanges,
                          "What they cover; a bound left out is the data's own");
  AddParsed(app, "--edges", "A,B,...:...", arguments.edges, ParseEdgeLists,
            "The edges of unequal bins, with a colon before the next coordinate's")
      ->excludes(bins, range);
  AddWeightingFlags(app, arguments.weighting);
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the counts");
  builder.AddTableFlags(app);
}

void AddArithmeticFlags(CommandBuilder& builder, CLI::App& app, ArithmeticArguments& arguments) {
  CommandBuilder::AddFile(app, "a", arguments.a, "An image, array or table")->required();
  CommandBuilder::AddFile(app, "b", arguments.b, "Another; the two broadcast as in NumPy")
      ->required();
  AddChoice(app, "--overflow", arguments.options.overflow);
  AddParsed(app, "--output-dtype", "TYPE", arguments.options.output_dtype, ParseDataType,
            "The result's type, such as int16");
  AddParsed(app, "--fraction-bits", "N", arguments.fraction_bits, ParseNumber<int>,
            "Take int8 or int16 inputs as fixed point");
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the result");
  builder.AddTableFlags(app);
}

void DeclareMultiply(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<ArithmeticArguments>();
  builder.SetAction(app, R"(
  clserve multiply photo.png vignette.png --scale 1/255 -o shaded.png
  clserve multiply photo.png photo.png --output-dtype uint16 -o squared.tiff)",
                    RunMultiply, arguments);
  MultiplyOptions& options = arguments.options;
  AddParsed(app, "--scale", "NUMBER", options.scale, ParseFraction,
            "A third factor, such as 0.5 or 1/255");
  AddChoice(app, "--rounding", options.rounding);
  AddParsed(app, "--a-zero", "N", options.a_zero, ParseNumber<int32_t>, "Taken from a first");
  AddParsed(app, "--b-zero", "N", options.b_zero, ParseNumber<int32_t>, "Taken from b first");
  AddParsed(app, "--output-zero", "N", options.output_zero, ParseNumber<int32_t>,
            "Added to the rounded product");
  AddArithmeticFlags(builder, app, arguments);
}

void DeclareAdd(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<ArithmeticArguments>();
  builder.SetAction(app, R"(
  clserve add photo.png vignette.png --output-dtype uint16 -o sum.tiff)",
                    RunAdd, arguments);
  AddArithmeticFlags(builder, app, arguments);
}

void DeclareSubtract(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<ArithmeticArguments>();
  builder.SetAction(app, R"(
  clserve subtract photo.png vignette.png -o darker.png)",
                    RunSubtract, arguments);
  AddArithmeticFlags(builder, app, arguments);
}

void DeclareTake(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<TakeArguments>();
  builder.SetAction(app, R"(
  clserve take points.csv vignette.png --columns z --fill nan -o looked-up.npy)",
                    RunTake, arguments);
  CommandBuilder::AddFile(app, "table", arguments.table,
                          "An array or table, with an entry in each row")
      ->required();
  CommandBuilder::AddFile(app, "indices", arguments.indices, "An image, array or table of integers")
      ->required();
  AddParsed(app, "--fill", "NUMBER", arguments.options.fill, ParseFill,
            "What a negative or too large index gives, in place of an error");
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the result");
  builder.AddTableFlags(app);
  for (const bool has_header : {true, false}) {
    CommandBuilder::AddSwitch(app, has_header ? "--indices-header" : "--no-indices-header",
                              arguments.indices_header, has_header,
                              "For the indices; the flags above are for the table alone")
        ->group("Tables");
  }
}

void DeclareReduce(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<ReduceArguments>();
  builder.SetAction(app, R"(
  clserve reduce mean points.csv --axis 0
  clserve reduce max photo.png --axis 0,1)",
                    RunReduce, arguments);
  AddChoice(app, "reduction", arguments.options.reduction)->default_str("")->required();
  CommandBuilder::AddFile(app, "input", arguments.input, "An image, array or table")->required();
  AddParsed(app, "--axis", "AXES", arguments.options.axes, ParseNumbers<int>,
            "Along these, by default all; 0 gives a result for each column of a table");
  CommandBuilder::AddFile(app, "-o,--output", arguments.output, "Write the result");
  builder.AddTableFlags(app);
}

void DeclareSlice(CommandBuilder& builder, CLI::App& app) {
  auto& arguments = builder.NewArguments<SliceArguments>();
  builder.SetAction(app, R"(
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
  CLI::App& program = builder.program();
  builder.AddCommand(program, "histogram", "Count values in bins", DeclareHistogram);
  builder.AddCommand(program, "histogramdd", "Count points in a grid of bins", DeclareHistogramdd);
  builder.AddCommand(program, "multiply", "Multiply element by element", DeclareMultiply);
  builder.AddCommand(program, "add", "Add element by element", DeclareAdd);
  builder.AddCommand(program, "subtract", "Subtract element by element", DeclareSubtract);
  builder.AddCommand(program, "slice", "Crop, flip or pick, as in NumPy", DeclareSlice);
  builder.AddCommand(program, "take", "Look indices up in a table", DeclareTake);
  builder.AddCommand(program, "reduce", "Take a sum, mean, min or max", DeclareReduce);
}

}  // namespace clserve::cli
