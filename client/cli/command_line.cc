#include "client/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "client/cli/commands.h"
#include "client/cli/formats/arguments.h"
#include "client/program/flags.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr Seconds kHealthTimeout{5};
// Ctrl-C leaves a command's uploads on the server until this runs out.
constexpr Seconds kLease{30};

// Shows a flag with its value and its default alone; CLI11 would add all that it excludes.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    std::string text = option->get_type_size() != 0 ? " " + option->get_type_name() : "";
    if (!option->get_default_str().empty()) text += "=" + option->get_default_str();
    return text;
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    const std::string& variable = option->get_envname();
    return option->get_description() + (variable.empty() ? "" : " [$" + variable + "]");
  }
};

class CommandLine {
 public:
  CommandLine() {
    app_.fallthrough()->require_subcommand(0, 1);
    app_.formatter(std::make_shared<HelpFormatter>())->get_formatter()->column_width(32);
    app_.set_version_flag("--version", "clserve " CLSERVE_VERSION);
    AddJsonFlag(app_);
    AddClientFlags(app_, asked_.client);
    app_.add_option("--device", asked_.call.device, "Run on a device that matches, such as gpu:0")
        ->type_name("SELECTOR")
        ->group("Connection");
    AddParsed(app_, "--timeout", "SECONDS", asked_.call.timeout, ParseTimeout,
              "The longest that a call may take")
        ->group("Connection");
    AddChoice(app_, "--transport", asked_.call.transport)->group("Connection");
    app_.footer(R"(Examples:
  clserve histogram photo.png
  clserve multiply photo.png vignette.png --scale 1/255 -o shaded.png
  clserve slice photo.png '10:110, ::-1' -o mirrored.png
  clserve knn --points points.csv --queries queries.csv -k 5 --json

Reads .npy, PNG, JPEG, TIFF, CSV, TSV, .fvecs, .bvecs and .ivecs, also in gzip; - is standard input.
Writes .npy, .png, .jpg, .tiff, .csv and .tsv. Each command has a --help of its own.)");
    AddHistogram();
    AddMultiply();
    AddSlice();
    AddKnn();
    AddIndexCommands();
    AddServerCommands();
  }

  absl::StatusOr<Invocation> Parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return Invocation();
    } catch (const CLI::ParseError& error) {
      std::string command = "clserve";
      for (const CLI::App* app = &app_; !app->get_subcommands().empty();) {
        app = app->get_subcommands().front();
        command += " " + app->get_name();
      }
      return Invalid(error.what(), "; see `", command, " --help`");
    }
    if (asked_.command) return asked_;
    std::fputs(app_.help().c_str(), stderr);
    return Invalid("name a command");
  }

 private:
  void AddJsonFlag(CLI::App& app) {
    app.add_flag("--json", asked_.json, "Print one JSON object, with every value exact");
  }

  // If it is chosen, `run` gets what the parse leaves in `arguments`.
  template <typename Run, typename... Arguments>
  CLI::App& AddCommand(CLI::App& parent, const std::string& name, const std::string& summary,
                       const std::string& examples, Run run, const Arguments&... arguments) {
    CLI::App& app = *parent.add_subcommand(name, summary);
    AddJsonFlag(app);
    app.footer("Examples:" + examples + "\n\nFor --server and credentials, see `clserve --help`.");
    app.callback([this, run, &arguments...] {
      asked_.command = [=](const Workspace& workspace) { return run(workspace, arguments...); };
    });
    return app;
  }

  static CLI::Option* AddFile(CLI::App& app, const std::string& flag, std::string& path,
                              const std::string& help) {
    return app.add_option(flag, path, help)->type_name("FILE");
  }

  // A flag that gives `setting` a value, where leaving it unset means something else.
  static CLI::Option* AddSwitch(CLI::App& app, const std::string& flag,
                                std::optional<bool>& setting, bool value, const std::string& help) {
    return app.add_flag_callback(
        flag, [&setting, value] { setting = value; }, help);
  }

  void AddTableFlags(CLI::App& app) {
    for (CLI::Option* option : {
             AddParsed(app, "--columns", "LIST", asked_.table.columns, ParseColumns,
                       "Names, numbers from 1 or ranges, such as x,y or 2-"),
             AddParsed(app, "--dtype", "TYPE", asked_.table.dtype, ParseDataType,
                       "Read as this type, such as float32, in place of float64"),
             AddParsed(app, "--missing", "NUMBER", asked_.table.missing, ParseMissing,
                       "What a blank or n/a cell stands for, such as nan"),
             AddParsed(app, "--delimiter", "CHAR", asked_.table.delimiter, ParseDelimiter,
                       "A character, tab or space"),
             AddParsed(app, "--decimal", "CHAR", asked_.table.decimal_mark, ParseDecimalMark,
                       "The decimal mark: . or ,"),
             AddParsed(app, "--skip", "N", asked_.table.skip, ParseNumber<uint32_t>,
                       "Drop this many lines from the top"),
             AddSwitch(app, "--header", asked_.table.header, true,
                       "The first line names the columns"),
             AddSwitch(app, "--no-header", asked_.table.header, false, "The first line is data"),
             AddSwitch(app, "--comment-header", asked_.table.comment_header, true,
                       "The first comment with a word for each column names them"),
             AddSwitch(app, "--no-comment-header", asked_.table.comment_header, false,
                       "No comment names the columns"),
             app.add_flag("--units", asked_.table.has_units,
                          "Leave out lines of words between the header and the numbers"),
             AddSwitch(app, "--comments", asked_.table.comments, true,
                       "Lines that start with # are comments"),
             AddSwitch(app, "--no-comments", asked_.table.comments, false,
                       "Lines that start with # are data"),
             app.add_flag(
                 "--skip-blank-rows", asked_.table.skip_blank_rows,
                 "Leave out rows whose cells are all blank, and empty lines in one column"),
         }) {
      option->group("Tables");
    }
  }

  static std::vector<CLI::Option*> AddIndexFlags(CLI::App& app, IndexOptions& options) {
    return {AddChoice(app, "--metric", options.metric),
            AddChoice(app, "--algorithm", options.algorithm),
            AddChoice(app, "--splitting", options.splitting),
            AddParsed(app, "--leaf-size", "N", options.leaf_size, ParseNumber<int>,
                      "Points in a leaf of the tree"),
            AddParsed(app, "--tree-depth", "N", options.tree_depth, ParseNumber<int>,
                      "Levels of the tree, in place of --leaf-size")};
  }

  void AddHistogram() {
    CLI::App& app = AddCommand(app_, "histogram", "Count values in bins", R"(
  clserve histogram photo.png --bins 16
  clserve histogram points.csv --columns z --bins 10 --range -3:3 --json)",
                               RunHistogram, histogram_);
    AddFile(app, "input", histogram_.input, "An image, array or table")->required();
    auto* bins = AddParsed(app, "--bins", "N", histogram_.bins, ParseNumber<int64_t>,
                           "Equal bins, over the whole type for 8-bit and 16-bit integers");
    auto* range = AddParsed(app, "--range", "LOW:HIGH", histogram_.range, ParseRange,
                            "What the bins cover; a bound left out is the data's own");
    auto* edges = AddParsed(app, "--edges", "A,B,...", histogram_.edges, ParseEdges,
                            "The edges of unequal bins; the outer ones may be -inf and inf")
                      ->excludes(bins, range);
    AddParsed(app, "--integer-bins", "COUNT,OFFSET,RANGE", histogram_.integer_bins,
              ParseIntegerBins, "Bins in exact integers, as in OpenVX")
        ->excludes(bins, range, edges);
    auto* per_axis = AddParsed(app, "--per-axis", "AXES", histogram_.per_axis, ParseNumbers<int>,
                               "A histogram for each index of these; 1 is a table's columns");
    app.add_flag("--flat", histogram_.flat, "One histogram for all channels")->excludes(per_axis);
    AddFile(app, "-o,--output", histogram_.output, "Write the counts");
    AddTableFlags(app);
  }

  void AddMultiply() {
    CLI::App& app = AddCommand(app_, "multiply", "Multiply element by element", R"(
  clserve multiply photo.png vignette.png --scale 1/255 -o shaded.png
  clserve multiply photo.png photo.png --output-dtype uint16 -o squared.tiff)",
                               RunMultiply, multiply_);
    MultiplyOptions& options = multiply_.options;
    AddFile(app, "a", multiply_.a, "An image, array or table")->required();
    AddFile(app, "b", multiply_.b, "Another; the two broadcast as in NumPy")->required();
    AddParsed(app, "--scale", "NUMBER", options.scale, ParseFraction,
              "A third factor, such as 0.5 or 1/255");
    AddChoice(app, "--rounding", options.rounding);
    AddChoice(app, "--overflow", options.overflow);
    AddParsed(app, "--output-dtype", "TYPE", options.output_dtype, ParseDataType,
              "The product's type, such as int16");
    AddParsed(app, "--fraction-bits", "N", multiply_.fraction_bits, ParseNumber<int>,
              "Take int8 or int16 inputs as fixed point");
    AddFile(app, "-o,--output", multiply_.output, "Write the product");
    AddTableFlags(app);
  }

  void AddSlice() {
    CLI::App& app = AddCommand(app_, "slice", "Crop, flip or pick, as in NumPy", R"(
  clserve slice photo.png '10:110, ::-1' -o mirrored.png
  clserve slice photo.png '..., 0' -o red.npy)",
                               RunSlice, slice_);
    AddFile(app, "input", slice_.input, "An image, array or table")->required();
    AddParsed(app, "slice", "TEXT", slice_.slice, ParseSlice, "Such as '1:, ::-1, ..., None, 0'")
        ->required();
    AddFile(app, "-o,--output", slice_.output, "Write the result");
    AddTableFlags(app);
  }

  void AddKnn() {
    CLI::App& app = AddCommand(app_, "knn", "Find the exact nearest neighbours", R"(
  clserve knn --points points.csv --queries queries.csv -k 5
  clserve knn --points points.csv --queries queries.csv -k 5 -o near.npy --distances far.npy)",
                               RunKnn, knn_);
    auto* points = AddFile(app, "--points", knn_.points, "The points, one in each row");
    auto* index = app.add_option("--index", knn_.index, "A named index, in place of --points")
                      ->type_name("NAME");
    app.parse_complete_callback([points, index] {
      if (points->count() + index->count() == 1) return;
      throw CLI::ValidationError("give either --points or --index");
    });
    AddFile(app, "--queries", knn_.queries, "The queries, one in each row")->required();
    AddParsed(app, "-k", "N", knn_.options.k, ParseNumber<int64_t>, "Neighbours of each query")
        ->default_str("1");
    AddParsed(app, "--max-distance", "NUMBER", knn_.options.max_distance, ParseFraction,
              "Leave out neighbours farther than this");
    for (CLI::Option* option : AddIndexFlags(app, knn_.index_options)) option->excludes(index);
    AddFile(app, "-o,--output", knn_.output, "Write the indices");
    AddFile(app, "--distances", knn_.distances_output, "Write the distances");
    AddTableFlags(app);
    for (CLI::Option* option : {
             AddParsed(app, "--query-columns", "LIST", knn_.query_columns, ParseColumns,
                       "The queries' columns, in the order of the points'"),
             AddSwitch(app, "--query-header", knn_.query_header, true,
                       "--header, for the queries alone"),
             AddSwitch(app, "--no-query-header", knn_.query_header, false,
                       "--no-header, for the queries alone"),
         }) {
      option->group("Tables");
    }
  }

  void AddIndexCommands() {
    CLI::App& index = *app_.add_subcommand("index", "Create, show, list or delete named indexes");
    index.require_subcommand(1)->footer(R"(Examples:
  clserve index create stars points.csv
  clserve knn --index stars --queries queries.csv -k 3
  clserve index show stars
  clserve index delete stars)");
    CLI::App& create = AddCommand(index, "create", "Store points on the server under a name", R"(
  clserve index create stars points.csv --metric cosine --replace)",
                                  RunCreateIndex, create_);
    create.add_option("name", create_.index.name, "Letters, digits and . _ -")->required();
    AddFile(create, "points,--points", create_.points, "The points, one in each row")->required();
    AddFile(create, "--ids", create_.ids, "Integers that searches return in place of rows");
    create.add_option("--ids-column", create_.ids_column,
                      "The ids' column, in --ids or the points");
    create.add_flag("--replace", create_.index.replace, "Replace an index of that name");
    AddParsed(create, "--if-generation", "N", create_.index.if_generation, ParseNumber<uint64_t>,
              "Fail unless the index is at this generation; 0 means absent");
    AddIndexFlags(create, create_.index.options);
    AddTableFlags(create);

    AddCommand(index, "show", "Describe an index, where it resides and what it costs",
               "\n  clserve index show stars", RunShowIndex, name_)
        .add_option("name", name_, "The index")
        ->required();
    AddCommand(index, "list", "List the named indexes", "\n  clserve index list --prefix team-a.",
               RunListIndexes, name_)
        .add_option("--prefix", name_, "Only names that start with this");
    CLI::App& remove =
        AddCommand(index, "delete", "Delete a named index", "\n  clserve index delete stars",
                   RunDeleteIndex, name_, if_generation_);
    remove.add_option("name", name_, "The index")->required();
    AddParsed(remove, "--if-generation", "N", if_generation_, ParseNumber<uint64_t>,
              "Fail unless the index is at this generation");
  }

  void AddServerCommands() {
    AddCommand(app_, "devices", "List the server's devices", "\n  clserve devices", RunDevices);
    CLI::App& health = AddCommand(app_, "health", "Exit with 0 only if the server is serving",
                                  "\n  clserve health\n  clserve health liveness --timeout 2",
                                  RunHealth, asked_.client.server, name_);
    health.add_option("service,--service", name_, "liveness also passes during start and drain");
    // A probe wants a prompt answer. Flags and variables are applied after this.
    health.preparse_callback([this](size_t /*arguments*/) {
      asked_.client.retries = 0;
      asked_.call.timeout = kHealthTimeout;
    });
  }

  CLI::App app_{"Runs histogram, multiply, slice and exact k-NN on a clserve server.", "clserve"};
  Invocation asked_{.call = {.lease = kLease}};
  HistogramArguments histogram_;
  MultiplyArguments multiply_;
  SliceArguments slice_;
  KnnArguments knn_;
  CreateIndexArguments create_;
  // An index's name or the start of one, or a service to check.
  std::string name_;
  // Of an index to delete.
  std::optional<uint64_t> if_generation_;
};

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(int argc, char** argv) {
  return CommandLine().Parse(argc, argv);
}

}  // namespace clserve::cli
