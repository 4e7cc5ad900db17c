#include "client/cli/search_flags.h"

#include "client/cli/cross_match_command.h"
#include "client/cli/index_flags.h"
#include "client/cli/search_commands.h"

namespace clserve::cli {
namespace {

constexpr auto AddFile = CommandBuilder::AddFile;
constexpr auto AddSwitch = CommandBuilder::AddSwitch;

// The flags that come first: what is searched, and for what.
void AddOperands(CLI::App& app, SearchArguments& search) {
  auto* points = AddFile(app, "--points", search.points, "The points, one in each row");
  auto* index = app.add_option("--index", search.index, "A named index, in place of --points")
                    ->type_name("NAME");
  auto* queries = AddFile(app, "--queries", search.queries,
                          "The queries, one in each row; by default each point, without itself");
  app.parse_complete_callback([points, index, queries, &search] {
    if (points->count() + index->count() != 1) {
      throw CLI::ValidationError("give either --points or --index");
    }
    if (queries->count() > 0 && search.queries.empty()) {
      throw CLI::ValidationError("--queries is empty; give a file, or leave the flag out");
    }
  });
}

// The flags that follow the command's own.
void AddSettings(CommandBuilder& builder, CLI::App& app, SearchArguments& search) {
  CLI::Option* index = app.get_option("--index");
  for (CLI::Option* option : AddIndexFlags(app, search.index_options)) option->excludes(index);
  AddSelectionFlags(app, search.selection, index);
  builder.AddTableFlags(app);
  for (CLI::Option* option : {
           AddParsed(app, "--query-columns", "LIST", search.query_columns, ParseColumns,
                     "The queries' columns, in the order of the points'"),
           AddSwitch(app, "--query-header", search.query_header, true,
                     "--header, for the queries alone"),
           AddSwitch(app, "--no-query-header", search.query_header, false,
                     "--no-header, for the queries alone"),
       }) {
    option->group("Tables")->needs("--queries");
  }
}

void AddQueryIds(CLI::App& app, SearchOutputs& files) {
  AddFile(app, "--query-ids", files.query_ids, "Without --queries, write whose each result is")
      ->excludes("--queries");
}

void DeclareKnn(CommandBuilder& builder, CLI::App& app) {
  auto& knn = builder.NewArguments<KnnArguments>();
  builder.SetAction(app, R"(
  clserve knn --points points.csv --queries queries.csv -k 5
  clserve knn --points points.csv --queries queries.csv -k 5 -o near.npy --distances far.npy
  clserve knn --points points.csv -k 2)",
                    RunKnn, knn);
  AddOperands(app, knn.search);
  AddParsed(app, "-k", "N", knn.options.k, ParseNumber<int64_t>, "Neighbours of each query")
      ->default_str("1");
  AddParsed(app, "--max-distance", "NUMBER", knn.options.max_distance, ParseFraction,
            "Leave out neighbours farther than this");
  AddFile(app, "-o,--output", knn.files.output,
          "Write the indices, or with string ids or --fetch a table of the neighbours");
  AddFile(app, "--distances", knn.files.distances, "Write the distances");
  AddQueryIds(app, knn.files);
  AddSettings(builder, app, knn.search);
}

void DeclareRadius(CommandBuilder& builder, CLI::App& app) {
  auto& radius = builder.NewArguments<RadiusArguments>();
  builder.SetAction(app, R"(
  clserve radius --points points.csv --queries queries.csv -r 0.5
  clserve radius --points points.csv -r 0.5 -o pairs.csv
  clserve radius --points points.csv -r 0.5 --counts)",
                    RunRadius, radius);
  AddOperands(app, radius.search);
  AddParsed(app, "-r,--radius", "NUMBER", radius.radius, ParseFraction,
            "The largest distance, or the least inner product");
  AddFile(app, "--radii", radius.radii, "A radius for each query")->excludes("--radius");
  app.add_flag("--counts", radius.counts, "Give only how many points each query has");
  AddFile(app, "-o,--output", radius.files.output,
          "Write a table of the neighbours, or with --offsets their indices, or the counts");
  AddFile(app, "--offsets", radius.files.offsets, "Write where each query's list starts");
  AddFile(app, "--distances", radius.files.distances, "Write the distances, end to end");
  AddQueryIds(app, radius.files);
  AddSettings(builder, app, radius.search);
  app.get_option("--counts")->excludes("--offsets", "--distances", "--fetch", "--fetch-all");
}

void DeclarePairCounts(CommandBuilder& builder, CLI::App& app) {
  auto& pairs = builder.NewArguments<PairCountsArguments>();
  builder.SetAction(app, R"(
  clserve pair-counts --points points.csv --edges 0,0.5,1,2
  clserve pair-counts --points points.csv --queries queries.csv --edges 0,0.5,1,2 -o counts.csv)",
                    RunPairCounts, pairs);
  AddOperands(app, pairs.search);
  AddParsed(app, "--edges", "A,B,...", pairs.edges, ParseNumbers<double>,
            "A bin has the distances above one edge and up to the next")
      ->required();
  AddFile(app, "--weights", pairs.weights, "A weight for each point");
  app.add_option("--weight-attribute", pairs.weight_attribute, "The attribute that holds them")
      ->type_name("NAME")
      ->needs("--index")
      ->excludes("--weights");
  AddFile(app, "--query-weights", pairs.query_weights, "A weight for each query")
      ->needs("--queries");
  AddFile(app, "-o,--output", pairs.output, "Write the counts");
  AddSettings(builder, app, pairs.search);
  for (const char* flag : {"--fetch", "--fetch-all"}) app.remove_option(app.get_option(flag));
}

// `file` is the argument that names the catalogue.
void AddCatalogueFlags(CLI::App& app, CatalogueArguments& catalogue, CLI::Option* file) {
  const std::string start = "--" + catalogue.side;
  const auto add = [&](const std::string& flags, std::string& column, const std::string& help) {
    return app.add_option(flags, column, help + " of the " + catalogue.side)
        ->type_name("COLUMN")
        ->group("Columns, where their names do not tell")
        ->needs(file);
  };
  add(start + "-lon," + start + "-ra", catalogue.longitude, "The longitude or right ascension");
  add(start + "-lat," + start + "-dec", catalogue.latitude, "The latitude or declination");
  add(start + "-id", catalogue.id, "The ids")->excludes("--row-numbers");
}

void DeclareCrossMatch(CommandBuilder& builder, CLI::App& app) {
  auto& match = builder.NewArguments<CrossMatchArguments>();
  builder.SetAction(app, R"(
  clserve cross-match detections.csv stars.csv --radius 2arcsec -o matches.csv
  clserve cross-match stars.csv --radius 10deg --all)",
                    RunCrossMatch, match);
  CLI::Option* left =
      AddFile(app, "left", match.left.path, "The rows to find matches for")->required();
  CLI::Option* right =
      AddFile(app, "right", match.right.path,
              "The rows to look among; by default the other rows of the left")
          ->check([](const std::string& path) { return path.empty() ? "the name is empty" : ""; });
  AddParsed(app, "-r,--radius", "DISTANCE", match.radius, ParseSeparation,
            "The farthest match, in mas, arcsec, arcmin, deg, rad, m, km or mi")
      ->required();
  app.add_flag("--all", match.all, "Give every match within the radius, not only the nearest");
  app.add_flag("--keep-unmatched", match.keep_unmatched, "List the rows that have no match too");
  app.add_flag("--row-numbers", match.rules.row_numbers, "Give rows' numbers in place of ids");
  app.add_flag("--degrees", match.rules.degrees, "Ignore the units that the files state");
  AddFile(app, "-o,--output", match.output, "Write the table of matches");
  AddCatalogueFlags(app, match.left, left);
  AddCatalogueFlags(app, match.right, right);
  builder.AddTableFlags(app);
  for (const char* flag : {"--columns", "--dtype"}) app.remove_option(app.get_option(flag));
}

}  // namespace

void AddSearchCommands(CommandBuilder& builder) {
  CLI::App& program = builder.program();
  builder.AddCommand(program, "knn", "Find the exact nearest neighbours", DeclareKnn);
  builder.AddCommand(program, "radius", "Find all the points within a distance", DeclareRadius);
  builder.AddCommand(program, "pair-counts", "Count pairs by their distance", DeclarePairCounts);
  builder.AddCommand(program, "cross-match", "Match two catalogues by position on the sky or a map",
                     DeclareCrossMatch);
}

}  // namespace clserve::cli
