// Radius searches, pair counts, own rows, and searches in batches.
#include <cmath>
#include <numeric>

#include "tests/client/cpp/helpers.h"

namespace clserve {
namespace {

using absl::StatusCode;
using Numbers = std::vector<int64_t>;

Numbers NumbersOf(const Output& output) {
  const std::span<const int64_t> numbers = output.tensor().As<int64_t>();
  return {numbers.begin(), numbers.end()};
}

// Points at 0, 1, 2 and so on.
Tensor Line(int64_t count) {
  std::vector<float> places(count);
  std::iota(places.begin(), places.end(), 0);
  return Tensor::Of({count, 1}, std::move(places));
}

Index Labelled(const Client& client, int64_t count) {
  std::vector<std::string> ids;
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  for (const int64_t number : numbers) ids.push_back(absl::StrCat("row ", number));
  return client
      .CreateIndex(Line(count),
                   {.string_ids = Series::Of(ids), .attributes = {{"n", Series::Of(numbers)}}})
      .value();
}

TEST(RadiusTest, GivesListsCountsAndPairs) {
  const Client& client = CommonServer().client();
  const Tensor points = Tensor::Of<float>({3, 1}, {1, 3, 5});
  const Tensor queries = Tensor::Of<float>({2, 1}, {0, 5});
  const RadiusResult found = client.Radius({points}, queries, {.radius = 4}).value();
  EXPECT_EQ(NumbersOf(found.offsets), (Numbers{0, 2, 5}));
  EXPECT_EQ(NumbersOf(found.indices), (Numbers{0, 1, 2, 1, 0}));
  EXPECT_TRUE(SameTensor(found.distances->tensor(), Tensor::Of<float>({5}, {1, 3, 0, 2, 4})));

  const RadiusOptions each{.radii = Tensor::Of<double>({2}, {0.5, 2}), .distances = false};
  EXPECT_FALSE(client.Radius({points}, queries, each)->distances);
  EXPECT_EQ(NumbersOf(client.RadiusCounts({points}, queries, each)->counts), (Numbers{0, 2}));
  EXPECT_EQ(NumbersOf(client.PairCounts({points}, kOwnRows, {.edges = {0, 2, 4}})->counts),
            (Numbers{4, 2}));
  EXPECT_TRUE(FailsWith(client.Radius({points}, queries, {}), StatusCode::kInvalidArgument,
                        "neither radius nor radii"));
}

TEST(RadiusTest, OwnRowsAreThoseThatMatch) {
  const Client& client = CommonServer().client();
  const Index index = Labelled(client, 4);
  const Selection odd{.where = R"({"n": {"$in": [1, 3]}})", .fetch = {"n"}};
  const KnnResult graph = client.Knn(index, odd, kOwnRows, {.k = 2}).value();
  EXPECT_EQ(NumbersOf(graph.indices), (Numbers{3, -1, 1, -1}));
  EXPECT_EQ(NumbersOf(graph.own_rows->indices), (Numbers{1, 3}));
  EXPECT_EQ(graph.own_rows->ids->StringAt(1), "row 3");
  const RadiusResult found = client.Radius({index, odd}, kOwnRows, {.radius = 2}).value();
  EXPECT_EQ(found.ids->StringAt(0), "row 3");
  EXPECT_EQ(found.attributes.at("n").Int64At(1), 1);
  const PairCountsOptions weighted{.edges = {0, 2}, .point_weights = "n", .query_weights = "n"};
  EXPECT_EQ(client.PairCounts({index, odd}, kOwnRows, weighted)->counts.tensor().At(0), 6);
}

TEST(RadiusTest, StepsRunInAPipelineAndMayBeKept) {
  const Client& client = CommonServer().client();
  Pipeline pipeline;
  pipeline.Return(pipeline.Radius({Line(3)}, kOwnRows, {.radius = 1}));
  pipeline.Return(pipeline.Reduce(pipeline.RadiusCounts({Line(3)}, Line(3), {.radius = 1})));
  pipeline.Return(pipeline.PairCounts({Line(3)}, Line(3), {.edges = {1, 2}}));
  const RunResult run = client.Run(pipeline, {.keep = true}).value();
  const auto fetched = [&](const Output& kept) {
    return NumbersOf({client.Download(kept.remote()).value()});
  };
  EXPECT_EQ(fetched(std::get<RadiusResult>(run.results[0]).indices), (Numbers{1, 0, 2, 1}));
  EXPECT_EQ(fetched(std::get<TensorResult>(run.results[1]).output), Numbers{7});
  EXPECT_EQ(fetched(std::get<CountsResult>(run.results[2]).counts), Numbers{2});
}

class SearchBatchesTest : public testing::Test {
 protected:
  static ServerOptions Small() {
    ServerOptions options = TestOptions();
    options.max_message_bytes = kMiB;
    return options;
  }

  const TestServer server_{Small()};
  const Client& small_ = server_.client();
  const Client& large_ = CommonServer().client();
  // No result above the limit of a message has another way to go.
  const CallOptions inline_{.transport = Transport::kInline};
};

TEST_F(SearchBatchesTest, ListsEqualThoseOfOneCall) {
  const Selection selection{.where = R"({"n": {"$gte": 7}})", .fetch = {"n"}};
  const RadiusOptions options{.radius = 40};
  int batches = 0;
  CallOptions call = inline_;
  call.on_batch = [&](int64_t /*done*/, int64_t /*total*/) { ++batches; };
  const RadiusResult found =
      small_.Radius({Labelled(small_, 3000), selection}, kOwnRows, options, call).value();
  const RadiusResult expected =
      large_.Radius({Labelled(large_, 3000), selection}, kOwnRows, options).value();
  EXPECT_GT(batches, 3);
  EXPECT_TRUE(SameTensor(found.offsets.tensor(), expected.offsets.tensor()));
  EXPECT_TRUE(SameTensor(found.indices.tensor(), expected.indices.tensor()));
  EXPECT_TRUE(SameTensor(found.distances->tensor(), expected.distances->tensor()));
  EXPECT_TRUE(SameTensor(found.own_rows->indices.tensor(), expected.own_rows->indices.tensor()));
  EXPECT_EQ(found.own_rows->ids->values.view(), expected.own_rows->ids->values.view());
  EXPECT_EQ(found.ids->values.view(), expected.ids->values.view());
  EXPECT_EQ(found.attributes.at("n").values.view(), expected.attributes.at("n").values.view());
}

TEST_F(SearchBatchesTest, QueriesAndRadiiAreDividedWhereverTheyAre) {
  const Tensor points = Line(2000);
  std::vector<double> radii(2000);
  for (size_t i = 0; i < radii.size(); ++i) radii[i] = i % 200;
  const RadiusOptions options{.radii = Tensor::Of({2000}, radii)};
  const RadiusResult found =
      small_.Radius({points}, small_.Upload(points).value(), options, inline_).value();
  EXPECT_TRUE(SameTensor(found.indices.tensor(),
                         large_.Radius({points}, points, options)->indices.tensor()));

  const Tensor many = Line(300'000);
  const PairCountsOptions bins{.edges = {0, 10, INFINITY}};
  EXPECT_EQ(NumbersOf(small_.PairCounts({Line(3)}, many, bins, inline_).value().counts),
            (Numbers{33, 900'000 - 36}));
}

TEST_F(SearchBatchesTest, AllBatchesSeeOneGeneration) {
  const Tensor points = Line(9000);
  const Index index = small_.CreateIndex(points).value();
  int64_t last_done = 0;
  const CallOptions watched{.on_batch = [&](int64_t done, int64_t total) {
    EXPECT_GT(done, std::exchange(last_done, done));
    EXPECT_EQ(total, 9000);
    EXPECT_TRUE(small_.Upsert(index.info.name, Line(3)).ok());
  }};
  const KnnResult found = small_.Knn(index, kOwnRows, {.k = 3}, watched).value();
  EXPECT_EQ(last_done, 9000);
  EXPECT_EQ(found.generation, index.info.generation);
  const KnnResult expected = large_.Knn(points, {}, kOwnRows, {.k = 3}).value();
  EXPECT_TRUE(SameTensor(found.indices.tensor(), expected.indices.tensor()));
  EXPECT_TRUE(SameTensor(found.distances.tensor(), expected.distances.tensor()));
}

TEST_F(SearchBatchesTest, SumsComeWithOneCallAndWithBatches) {
  const Tensor points = Line(9000);
  const KnnOptions options{.k = 2, .return_sums = true};
  const KnnResult squares =
      large_.Knn(points, {.metric = Metric::kSquaredEuclidean}, points, {.k = 2}).value();
  EXPECT_FALSE(squares.sums.has_value());
  for (const CallOptions& call :
       {CallOptions(), CallOptions{.on_batch = [](int64_t, int64_t) {}}}) {
    const KnnResult found = large_.Knn(points, {}, points, options, call).value();
    EXPECT_EQ(found.parts, 1);
    EXPECT_TRUE(found.sums && SameTensor(found.sums->tensor(), squares.distances.tensor()));
  }
}

TEST_F(SearchBatchesTest, AResultThatNoHostCouldHoldIsRefused) {
  EXPECT_TRUE(FailsWith(large_.Knn(Line(3), {}, Line(4'000'000), {.k = 1'000'000}),
                        StatusCode::kResourceExhausted, "this host has"));
  EXPECT_TRUE(FailsWith(small_.Radius(small_.CreateIndex(Line(1'000'000)).value(), Line(4'000'000),
                                      {.radius = INFINITY}, inline_),
                        StatusCode::kResourceExhausted, "going by a sample"));
}

}  // namespace
}  // namespace clserve
