#include "client/cli/index_flags.h"

#include "client/cli/index_commands.h"

namespace clserve::cli {
namespace {

// A shell variable that is not set must not come to mean "every row".
absl::StatusOr<std::string> ParseWhere(const std::string& text) {
  if (text.empty()) return Invalid(R"(it is empty; give JSON, such as '{"year": 2021}')");
  return IsUtf8(text) ? absl::StatusOr<std::string>(text) : Invalid("it is not UTF-8");
}

absl::StatusOr<TypedColumns> ParseIdsColumn(const std::string& text) {
  if (text.empty()) return Invalid("it is empty; give a name or a number");
  return ParseTypedColumns(text);
}

absl::StatusOr<std::vector<TypedColumns>> ParseAttributes(const std::string& text) {
  ASSIGN_OR_RETURN(const std::vector<std::string> entries, ParseColumns(text));
  std::vector<TypedColumns> attributes;
  std::ranges::transform(entries, std::back_inserter(attributes), ParseTypedColumns);
  return attributes;
}

absl::StatusOr<uint64_t> ParseGeneration(const std::string& text) {
  absl::StatusOr<uint64_t> generation = ParseNumber<uint64_t>(text);
  return generation.value_or(1) == 0 ? Invalid("generations start at 1") : generation;
}

CLI::Option* AddWhere(CLI::App& app, std::string& where) {
  return AddParsed(app, "--where", "JSON", where, ParseWhere,
                   R"(Only rows that match, such as '{"year": {"$gte": 2020}}')");
}

CLI::Option* AddIdFile(CLI::App& app, const char* flag, std::optional<std::string>& path,
                       const char* help) {
  const auto assign = [&path](const std::string& text) { path = text; };
  return app.add_option_function<std::string>(flag, assign, help)->type_name("FILE");
}

void AddIdsColumn(CLI::App& app, auto& column, const char* help) {
  AddParsed(app, "--ids-column", "COLUMN", column, ParseIdsColumn, help);
}

void AddIfGeneration(CLI::App& app, std::optional<uint64_t>& generation, const char* more = "") {
  AddParsed(app, "--if-generation", "N", generation, ParseNumber<uint64_t>,
            absl::StrCat("Fail unless the index is at this generation", more));
}

std::vector<CLI::Option*> AddFreshness(CLI::App& app, Freshness& freshness) {
  auto* least = AddParsed(app, "--min-generation", "N", freshness.min_generation,
                          ParseNumber<uint64_t>, "Read this generation or a later one");
  auto* exact = AddParsed(app, "--at-generation", "N", freshness.at_generation, ParseGeneration,
                          "Read exactly this generation");
  return {least, exact->excludes(least)};
}

void AddName(CLI::App& app, std::string& name) {
  app.add_option("name", name, "The index")->required();
}

void AddRowFlags(CommandBuilder& builder, CLI::App& app, RowArguments& rows) {
  CommandBuilder::AddFile(app, "points,--points", rows.points, "The points, one in each row")
      ->required();
  auto* ids = CommandBuilder::AddFile(app, "--ids", rows.ids, "An id for each point");
  CommandBuilder::AddFile(app, "--labels", rows.labels,
                          "A table with the columns below, beside the points")
      ->excludes(ids);
  AddIdsColumn(app, rows.ids_column, "The ids' column, in --ids, --labels or the points");
  AddParsed(app, "--attributes", "LIST", rows.attributes, ParseAttributes,
            "Columns to store beside each row, such as year,zip:string");
  builder.AddTableFlags(app);
}

// The flags that pick rows, of which one must be given.
void AddRowPickingFlags(CommandBuilder& builder, CLI::App& app, PickedRowsArguments& picked,
                        std::vector<CLI::Option*> ways, const char* choices) {
  AddName(app, picked.name);
  // With extra arguments, CLI11 would take the id "[a,b]" for two.
  ways.push_back(app.add_option("--id", picked.ids, "An id; repeat the flag for more")
                     ->type_name("ID")
                     ->allow_extra_args(false));
  ways.push_back(AddIdFile(app, "--ids", picked.ids_file, "A list of ids"));
  AddIdsColumn(app, picked.ids_column, "The column of --ids, if it has several");
  builder.AddTableFlags(app);
  app.parse_complete_callback([ways, choices] {
    if (std::ranges::count_if(ways, &CLI::Option::count) == 1) return;
    throw CLI::ValidationError(absl::StrCat("give one of ", choices));
  });
}

void AddWholeIndexCommands(CommandBuilder& builder, CLI::App& index) {
  auto& creation = builder.NewArguments<CreateIndexArguments>();
  CLI::App& create =
      builder.AddCommand(index, "create", "Store points on the server under a name", R"(
  clserve index create stars points.csv --metric cosine --replace
  clserve index create docs vectors.npy --labels docs.csv --ids-column id --attributes tenant,year)",
                         RunCreateIndex, creation);
  create.add_option("name", creation.index.name, "Letters, digits and . _ -")->required();
  AddRowFlags(builder, create, creation.rows);
  create.add_flag("--replace", creation.index.replace, "Replace an index of that name");
  AddIfGeneration(create, creation.index.if_generation, "; 0 means absent");
  AddIndexFlags(create, creation.index.options);

  auto& name = builder.NewArguments<std::string>();
  auto& freshness = builder.NewArguments<Freshness>();
  CLI::App& show =
      builder.AddCommand(index, "show", "Describe an index, where it resides and what it costs",
                         "\n  clserve index show stars", RunShowIndex, name, freshness);
  AddName(show, name);
  AddFreshness(show, freshness);
  builder
      .AddCommand(index, "list", "List the named indexes",
                  "\n  clserve index list --prefix team-a.", RunListIndexes, name)
      .add_option("--prefix", name, "Only names that start with this");
  auto& if_generation = builder.NewArguments<std::optional<uint64_t>>();
  CLI::App& destroy =
      builder.AddCommand(index, "delete", "Delete a named index", "\n  clserve index delete stars",
                         RunDeleteIndex, name, if_generation);
  AddName(destroy, name);
  AddIfGeneration(destroy, if_generation);
}

void AddRowCommands(CommandBuilder& builder, CLI::App& index) {
  auto& written = builder.NewArguments<UpsertArguments>();
  CLI::App& upsert =
      builder.AddCommand(index, "upsert", "Add rows, in place of any that have their ids", R"(
  clserve index upsert docs new.csv --ids-column id)",
                         RunUpsert, written);
  AddName(upsert, written.name);
  AddRowFlags(builder, upsert, written.rows);
  AddIfGeneration(upsert, written.if_generation);

  auto& picked = builder.NewArguments<PickedRowsArguments>();
  CLI::App& remove = builder.AddCommand(index, "remove", "Delete some of an index's rows", R"(
  clserve index remove docs --id 'a#1' --id 'a#2'
  clserve index remove docs --where '{"tenant": "x"}')",
                                        RunRemoveRows, picked);
  AddRowPickingFlags(builder, remove, picked, {AddWhere(remove, picked.where)},
                     "--id, --ids and --where");
  AddIfGeneration(remove, picked.if_generation);
  CLI::App& get = builder.AddCommand(index, "get", "Print the rows that have some ids",
                                     "\n  clserve index get docs --id 'a#1'", RunGetRows, picked);
  AddRowPickingFlags(builder, get, picked, {}, "--id and --ids");
  AddFreshness(get, picked.freshness);

  auto& exported = builder.NewArguments<ExportArguments>();
  CLI::App& save =
      builder.AddCommand(index, "export", "Write the rows of one generation to a table",
                         "\n  clserve index export docs -o docs.csv", RunExport, exported);
  AddName(save, exported.name);
  CommandBuilder::AddFile(save, "-o,--output", exported.output, "A .csv or .tsv file")->required();
  AddWhere(save, exported.scan.where);
  AddFreshness(save, exported.scan.freshness);
}

}  // namespace

void AddIndexCommands(CommandBuilder& builder) {
  CLI::App& index =
      *builder.program().add_subcommand("index", "Create, change, read or delete named indexes");
  index.require_subcommand(1)->footer(R"(Examples:
  clserve index create stars points.csv
  clserve knn --index stars --queries queries.csv -k 3
  clserve index show stars
  clserve index delete stars)");
  AddWholeIndexCommands(builder, index);
  AddRowCommands(builder, index);
}

std::vector<CLI::Option*> AddIndexFlags(CLI::App& app, IndexOptions& options) {
  return {AddChoice(app, "--metric", options.metric),
          AddParsed(app, "-p,--power", "NUMBER", options.p, ParseFraction,
                    "Of minkowski: from 1 up, or inf")
              ->default_str("2"),
          app.add_flag("--degrees", options.degrees, "For haversine: all angles are in degrees"),
          AddParsed(app, "--box", "LIST", options.box, ParseFractions,
                    "The length of a periodic box, or one for each axis, where 0 is open"),
          AddChoice(app, "--algorithm", options.algorithm),
          AddChoice(app, "--splitting", options.splitting),
          AddParsed(app, "--leaf-size", "N", options.leaf_size, ParseNumber<int>,
                    "Points in a leaf of the tree"),
          AddParsed(app, "--tree-depth", "N", options.tree_depth, ParseNumber<int>,
                    "Levels of the tree, in place of --leaf-size"),
          app.add_flag("--spread", options.spread,
                       "Divide an index among devices and servers, even if one could hold it")};
}

void AddSelectionFlags(CLI::App& app, SelectionArguments& arguments, CLI::Option* index) {
  Selection& selection = arguments.selection;
  AddWhere(app, selection.where)->needs(index);
  AddIdFile(app, "--allow-ids", arguments.allow_ids, "Only rows with these ids");
  AddIdFile(app, "--deny-ids", arguments.deny_ids, "No rows with these ids");
  AddIdsColumn(app, arguments.ids_column, "The column of those two, if they have several");
  AddParsed(app, "--fetch", "LIST", selection.fetch, ParseColumns,
            "Attributes to give for each neighbour")
      ->needs(index);
  app.add_flag("--fetch-all", selection.fetch_all, "Give all its attributes")->needs(index);
  for (CLI::Option* option : AddFreshness(app, selection.freshness)) option->needs(index);
}

}  // namespace clserve::cli
