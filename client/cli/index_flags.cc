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

void DeclareCreate(CommandBuilder& builder, CLI::App& app) {
  auto& creation = builder.NewArguments<CreateIndexArguments>();
  builder.SetAction(app, R"(
  clserve index create stars points.csv --metric cosine --replace
  clserve index create docs vectors.npy --labels docs.csv --ids-column id --attributes tenant,year)",
                    RunCreateIndex, creation);
  app.add_option("name", creation.index.name, "Letters, digits and . _ -")->required();
  AddRowFlags(builder, app, creation.rows);
  app.add_flag("--replace", creation.index.replace, "Replace an index of that name");
  AddIfGeneration(app, creation.index.if_generation, "; 0 means absent");
  AddIndexFlags(app, creation.index.options);
}

void DeclareShow(CommandBuilder& builder, CLI::App& app) {
  auto& name = builder.NewArguments<std::string>();
  auto& freshness = builder.NewArguments<Freshness>();
  builder.SetAction(app, "\n  clserve index show stars", RunShowIndex, name, freshness);
  AddName(app, name);
  AddFreshness(app, freshness);
}

void DeclareList(CommandBuilder& builder, CLI::App& app) {
  auto& prefix = builder.NewArguments<std::string>();
  builder.SetAction(app, "\n  clserve index list --prefix team-a.", RunListIndexes, prefix);
  app.add_option("--prefix", prefix, "Only names that start with this");
}

void DeclareDelete(CommandBuilder& builder, CLI::App& app) {
  auto& name = builder.NewArguments<std::string>();
  auto& if_generation = builder.NewArguments<std::optional<uint64_t>>();
  builder.SetAction(app, "\n  clserve index delete stars", RunDeleteIndex, name, if_generation);
  AddName(app, name);
  AddIfGeneration(app, if_generation);
}

void DeclareUpsert(CommandBuilder& builder, CLI::App& app) {
  auto& written = builder.NewArguments<UpsertArguments>();
  builder.SetAction(app, "\n  clserve index upsert docs new.csv --ids-column id", RunUpsert,
                    written);
  AddName(app, written.name);
  AddRowFlags(builder, app, written.rows);
  AddIfGeneration(app, written.if_generation);
}

void DeclareRemove(CommandBuilder& builder, CLI::App& app) {
  auto& picked = builder.NewArguments<PickedRowsArguments>();
  builder.SetAction(app, R"(
  clserve index remove docs --id 'a#1' --id 'a#2'
  clserve index remove docs --where '{"tenant": "x"}')",
                    RunRemoveRows, picked);
  AddRowPickingFlags(builder, app, picked, {AddWhere(app, picked.where)},
                     "--id, --ids and --where");
  AddIfGeneration(app, picked.if_generation);
}

void DeclareGet(CommandBuilder& builder, CLI::App& app) {
  auto& picked = builder.NewArguments<PickedRowsArguments>();
  builder.SetAction(app, "\n  clserve index get docs --id 'a#1'", RunGetRows, picked);
  AddRowPickingFlags(builder, app, picked, {}, "--id and --ids");
  AddFreshness(app, picked.freshness);
}

void DeclareExport(CommandBuilder& builder, CLI::App& app) {
  auto& exported = builder.NewArguments<ExportArguments>();
  builder.SetAction(app, "\n  clserve index export docs -o docs.csv", RunExport, exported);
  AddName(app, exported.name);
  CommandBuilder::AddFile(app, "-o,--output", exported.output, "A .csv or .tsv file")->required();
  AddWhere(app, exported.scan.where);
  AddFreshness(app, exported.scan.freshness);
}

void DeclareIndex(CommandBuilder& builder, CLI::App& index) {
  index.require_subcommand(1)->footer(R"(Examples:
  clserve index create stars points.csv
  clserve knn --index stars --queries queries.csv -k 3
  clserve index show stars
  clserve index delete stars)");
  builder.AddCommand(index, "create", "Store points on the server under a name", DeclareCreate);
  builder.AddCommand(index, "show", "Describe an index, where it resides and what it costs",
                     DeclareShow);
  builder.AddCommand(index, "list", "List the named indexes", DeclareList);
  builder.AddCommand(index, "delete", "Delete a named index", DeclareDelete);
  builder.AddCommand(index, "upsert", "Add rows, in place of any that have their ids",
                     DeclareUpsert);
  builder.AddCommand(index, "remove", "Delete some of an index's rows", DeclareRemove);
  builder.AddCommand(index, "get", "Print the rows that have some ids", DeclareGet);
  builder.AddCommand(index, "export", "Write the rows of one generation to a table", DeclareExport);
}

}  // namespace

void AddIndexCommands(CommandBuilder& builder) {
  builder.AddCommand(builder.program(), "index", "Create, change, read or delete named indexes",
                     DeclareIndex);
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
