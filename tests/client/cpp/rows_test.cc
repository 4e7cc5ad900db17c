// Ids, attributes and filters in the C++ library. ../policy covers their retries and large calls.
#include "tests/client/cpp/helpers.h"

namespace clserve {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

Tensor At(std::vector<float> places) {
  const int64_t rows = std::ssize(places);
  return Tensor::Of<float>({rows, 1}, std::move(places));
}

std::vector<Cell> Cells(const Series& series) {
  std::vector<Cell> cells(series.rows);
  for (int64_t row = 0; row < series.rows; ++row) cells[row] = series.At(row);
  return cells;
}

class RowsTest : public testing::Test {
 protected:
  const Client client_ = CommonServer().client();
  const Index index_ =
      client_
          .CreateIndex(At({0, 1, 2}), {.string_ids = Series::Of<std::string>({"a", "b", "c"}),
                                       .attributes = {{"year", Series::Of<int64_t>({1, 2, 3})}}})
          .value();
  const std::string name_ = index_.info.name;
};

TEST_F(RowsTest, ASearchAndAStepFilterAndFetch) {
  const Selection selection{.where = R"({"year": {"$gt": 1}})",
                            .deny_ids = Series::Of<std::string>({"b"}),
                            .fetch = {"year"}};
  Pipeline pipeline;
  pipeline.Knn(index_, selection, At({0}), {.k = 2});
  ASSERT_OK_AND_ASSIGN(const RunResult run, client_.Run(pipeline));
  ASSERT_OK_AND_ASSIGN(const KnnResult alone, client_.Knn(index_, selection, At({0}), {.k = 2}));
  for (const KnnResult& found : {alone, std::get<KnnResult>(run.results[0])}) {
    EXPECT_THAT(Cells(found.ids.value()), ElementsAre(Cell("c"), Cell()));
    EXPECT_THAT(Cells(found.attributes.at("year")), ElementsAre(Cell(int64_t{3}), Cell()));
  }
}

TEST_F(RowsTest, PointsTakeListsOfEveryKindAndAnEmptyOneAllowsNoRow) {
  const Tensor second = Tensor::Of<int64_t>({1}, {1});
  const std::pair<IdList, int64_t> cases[] = {{Series::Of<int64_t>({1}), 1},
                                              {second, 1},
                                              {client_.Upload(second).value(), 1},
                                              {Series(), -1}};
  for (const auto& [ids, nearest] : cases) {
    ASSERT_OK_AND_ASSIGN(const KnnResult found,
                         client_.Knn(At({0, 1}), {}, {.allow_ids = ids}, At({0}), {}));
    EXPECT_THAT(found.indices.tensor().As<int64_t>(), ElementsAre(nearest));
  }
}

TEST_F(RowsTest, BatchesMayLeaveOutAttributes) {
  const Index index = client_.CreateIndex(At({})).value();
  float row = -1;
  const auto source = [&]() -> std::optional<RowBatch> {
    if (++row == 3) return std::nullopt;
    if (row != 1) return RowBatch{At({row})};
    return RowBatch{.points = At({row}), .attributes = {{"middle", Series::Of<bool>({true})}}};
  };
  ASSERT_OK(client_.UpsertFromBatches(index.info.name, source).status());
  ASSERT_OK_AND_ASSIGN(const FoundRows got,
                       client_.GetRows(index.info.name, Series::Of<int64_t>({2, 1, 0, 3})));
  EXPECT_THAT(got.found, ElementsAre(true, true, true, false));
  EXPECT_TRUE(SameTensor(got.rows.points, At({2, 1, 0, 0})));
  EXPECT_THAT(Cells(got.rows.attributes.at("middle")),
              ElementsAre(Cell(), Cell(true), Cell(), Cell()));
}

TEST_F(RowsTest, MalformedLabelsAreRefusedBeforeTheyAreRead) {
  const Series hollow{.type = SeriesType::kString, .rows = 1};
  SeriesBuilder gap(SeriesType::kString);
  gap.AddMissing();
  const std::pair<Series, const char*> cases[] = {{hollow, "malformed"},
                                                  {std::move(gap).Build(), "no value in row 0"},
                                                  {Series::Of<double>({1}), "int64 or strings"}};
  for (const auto& [ids, text] : cases) {
    for (const absl::Status& status :
         {client_.Upsert(name_, At({0}), {.string_ids = ids}).status(),
          client_.DeleteRows(name_, ids).status(), client_.GetRows(name_, ids).status(),
          client_.Knn(index_, {.allow_ids = ids}, At({0}), {}).status()}) {
      EXPECT_TRUE(FailsWith(status, StatusCode::kInvalidArgument, text));
    }
  }
}

TEST_F(RowsTest, AnErrorOfTheSinkEndsAScanAndIsNotRetried) {
  int calls = 0;
  const auto refuse = [&](const IndexInfo& /*index*/, const RowBatch& /*rows*/) {
    ++calls;
    return absl::UnavailableError("the disk has gone");
  };
  EXPECT_TRUE(FailsWith(client_.ScanRows(name_, refuse), StatusCode::kUnavailable, "the disk"));
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace clserve
