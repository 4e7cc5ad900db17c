#include "client/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "client/cli/array_flags.h"
#include "client/cli/command_builder.h"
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

class CommandLine : public CommandBuilder {
 public:
  CommandLine() {
    app_.name("clserve")->description(
        "Runs exact k-NN, histograms and arithmetic on arrays on a clserve server.");
    asked_.call.lease = kLease;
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
    AddArrayCommands(*this);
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
  static std::vector<CLI::Option*> AddIndexFlags(CLI::App& app, IndexOptions& options) {
    return {AddChoice(app, "--metric", options.metric),
            AddChoice(app, "--algorithm", options.algorithm),
            AddChoice(app, "--splitting", options.splitting),
            AddParsed(app, "--leaf-size", "N", options.leaf_size, ParseNumber<int>,
                      "Points in a leaf of the tree"),
            AddParsed(app, "--tree-depth", "N", options.tree_depth, ParseNumber<int>,
                      "Levels of the tree, in place of --leaf-size")};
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
