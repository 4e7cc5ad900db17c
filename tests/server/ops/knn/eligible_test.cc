// Whichever rows are deleted or filtered out, and however they are then searched, the result has
// the bits of a naive scan of the others.

#include <numeric>

#include "common/rows.h"
#include "reference/knn.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/snapshots.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using Keeps = std::function<bool(int64_t row)>;

bool KeepsAll(int64_t /*row*/) { return true; }

// The value of each row's attribute "v": scattered evenly from 0 to 999.
int64_t ValueOf(int64_t row) { return (row * 7919 + row / 1000) % 1000; }
int64_t IdOf(int64_t row) { return 5'000'000 - 3 * row; }

struct TestFilter {
  FilterTerms terms;
  Keeps keeps = KeepsAll;
};

TestFilter Scattered(int64_t thousandths) {
  return {{absl::StrCat(R"({"v": {"$lt": )", thousandths, "}}")},
          [=](int64_t row) { return ValueOf(row) < thousandths; }};
}

TestFilter From(int64_t first) {
  return {{absl::StrCat(R"({"row": {"$gte": )", first, "}}")},
          [=](int64_t row) { return row >= first; }};
}

TestFilter DenyingEvery(int64_t step, int64_t n) {
  std::vector<int64_t> ids;
  for (int64_t row = 0; row < n; row += step) ids.push_back(IdOf(row));
  return {{.deny_ids = Series::Of(ids)}, [=](int64_t row) { return row % step != 0; }};
}

class EligibleTest : public testing::TestWithParam<KernelVariant> {
 protected:
  void Open(size_t budget_bytes) {
    snapshot_.reset();
    queue_.reset();
    machine_.emplace(budget_bytes, 256 * kMiB, 1, GetParam().device);
    queue_.emplace(machine_->Borrow());
  }

  // An index of `data.points`, in segments that end at `ends`.
  void MakeIndex(KnnData data, const std::vector<int64_t>& ends, const IndexOptions& options) {
    data_ = std::move(data);
    Snapshot snapshot{{.points = data_.points.spec, .options = options, .has_ids = true}};
    snapshot.info.attribute_types = {{"v", SeriesType::kInt64}, {"row", SeriesType::kInt64}};
    int64_t first = 0;
    for (const int64_t end : ends) {
      const auto series = [&](int64_t (*of_row)(int64_t)) {
        SeriesBuilder builder(SeriesType::kInt64);
        for (int64_t row = first; row < end; ++row) builder.AddInt64(of_row(row));
        return std::move(builder).Build();
      };
      RowLabels labels{.rows = end - first, .first_number = first, .ids = series(IdOf)};
      labels.attributes = {{"v", series(ValueOf)}, {"row", series([](int64_t r) { return r; })}};
      snapshot.segments.push_back(
          MakeSegment(Value::Mapped(RowsOf(data_.points, first, end - first)), labels, options)
              .value());
      first = end;
    }
    snapshot_ = std::make_shared<const Snapshot>(std::move(snapshot));
    is_live_ = KeepsAll;
    ASSERT_OK(Run(*MakeIndexLoad(snapshot_, /*start_an_index=*/true), {}));
  }

  // The next generation, in which only these rows are live.
  void KeepLive(const Keeps& is_live) {
    Snapshot next = *snapshot_;
    for (LiveSegment& part : next.segments) {
      part.live = RowSet::Where(part.live.size(), 0, [&](int64_t row) {
        return is_live(part.labels->first_number + row);
      });
    }
    snapshot_ = std::make_shared<const Snapshot>(std::move(next));
    is_live_ = is_live;
  }

  // Within the memory that the operation plans.
  absl::StatusOr<std::vector<Tensor>> Run(const Operation& operation,
                                          const std::optional<Tensor>& queries) {
    CommandQueue& queue = **queue_;
    std::vector<PlannedInput> planned;
    std::vector<ValuePtr> inputs;
    std::vector<PlannedOutput> outputs;
    if (queries) planned.push_back({inputs.emplace_back(Value::Borrowing(*queries))->spec()});
    for (const TensorSpec& spec : operation.OutputSpecs()) outputs.push_back({spec});
    ASSIGN_OR_RETURN(const MemoryNeed need, operation.PlanMemory(queue.device(), planned, outputs));
    const std::unique_ptr<Reservation> reservation = queue.device().reservations().TryReserve(need);
    queue.set_reservation(reservation.get());
    const absl::StatusOr<Outcome> outcome = operation.Run(queue, inputs);
    queue.set_reservation(nullptr);
    RETURN_IF_ERROR(outcome.status());
    std::vector<Tensor> results;
    for (const ValuePtr& output : outcome->outputs) {
      RETURN_IF_ERROR(
          output->ReadInto(queue, 0, results.emplace_back(Tensor::Allocate(output->spec())).data));
    }
    RETURN_IF_ERROR(queue.Finish());
    return results;
  }

  reference::Neighbours Expected(const Tensor& queries, const Keeps& keeps, int64_t k) const {
    std::vector<int64_t> rows;
    std::string kept;
    for (int64_t row = 0; row < data_.points.spec.shape[0]; ++row) {
      if (!is_live_(row) || !keeps(row)) continue;
      rows.push_back(row);
      absl::StrAppend(&kept, RowsOf(data_.points, row, 1).data.view());
    }
    TensorSpec spec = data_.points.spec;
    spec.shape[0] = std::ssize(rows);
    reference::Neighbours expected =
        reference::Knn({spec, Bytes::Own(kept)}, queries, {k}, snapshot_->info.options.metric);
    for (int64_t& index : expected.indices.As<int64_t>())
      index = index < 0 ? -1 : IdOf(rows[index]);
    return expected;
  }

  // `times` lets the search go over to a copy of the filter's rows.
  void ExpectExact(const TestFilter& filter, int64_t k, int times = 1) {
    SCOPED_TRACE(absl::StrCat(filter.terms.where, " k=", k));
    const reference::Neighbours expected = Expected(data_.queries, filter.keeps, k);
    for (int i = 0; i < times; ++i) {
      const bool with_positions = i % 2 == 1;
      ASSERT_OK_AND_ASSIGN(
          const OperationPtr search,
          MakeIndexSearch(snapshot_, data_.queries.spec, {k}, filter.terms, with_positions));
      ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, Run(*search, data_.queries));
      ASSERT_TRUE(SameTensor(found[0], expected.indices)) << i;
      ASSERT_TRUE(SameTensor(found[1], expected.distances)) << i;
      for (int64_t place = 0; with_positions && place < found[2].spec.elements(); ++place) {
        const int64_t position = found[2].As<int64_t>()[place];
        ASSERT_EQ(position < 0 ? -1 : IdOf(position), found[0].As<int64_t>()[place]);
      }
    }
  }

  void ExpectEveryFilterExact(int64_t k) {
    const int64_t n = data_.points.spec.shape[0];
    for (const TestFilter& filter :
         {TestFilter(), Scattered(0), Scattered(3), Scattered(200), Scattered(950), From(n / 3),
          From(n - 3), DenyingEvery(9, n)}) {
      ExpectExact(filter, k, 2);
    }
  }

  size_t HeldBytes() const { return DescribeWithResidences(*snapshot_).residences.at(0).bytes; }

  Random random_{13};
  std::optional<TestDevices> machine_;
  std::optional<Device::QueueLoan> queue_;
  KnnData data_;
  SnapshotPtr snapshot_;
  Keeps is_live_;
};

// Small enough for Oclgrind.
using EligibleKnnKernelTest = EligibleTest;

INSTANTIATE_TEST_SUITE_P(Variants, EligibleTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, EligibleKnnKernelTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(EligibleKnnKernelTest, HidesAndTestsRows) {
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 515, 2, 3), {515},
            {.algorithm = Algorithm::kBruteForce});
  KeepLive([](int64_t row) { return row % 50 != 0; });
  ExpectExact({}, 3);
}

TEST_P(EligibleTest, BruteForceOverSeveralSegments) {
  Open(64 * kMiB);
  for (const DataKind kind : {DataKind::kSorted, DataKind::kLattice, DataKind::kDuplicated}) {
    SCOPED_TRACE(NameOf(kind));
    const Metric metric = kind == DataKind::kLattice ? Metric::kInnerProduct : Metric::kEuclidean;
    MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, 6100, 37, 16), {5001, 6000, 6100},
              {metric, Algorithm::kBruteForce});
    ExpectEveryFilterExact(10);
    KeepLive([](int64_t row) { return row % 7 != 0 && row < 6000; });
    ExpectEveryFilterExact(kind == DataKind::kSorted ? 70 : 1);
  }
}

TEST_P(EligibleTest, TheTree) {
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kSorted, DataType::kFloat32, 9000, 37, 3), {9000},
            {.algorithm = Algorithm::kKdTree});
  ExpectEveryFilterExact(10);
  KeepLive([](int64_t row) { return row % 7 != 0 && (row < 3000 || row > 5000); });
  ExpectEveryFilterExact(10);
}

TEST_P(EligibleTest, TheTreeWithAWorkItemForEachQuery) {
  Open(256 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kLattice, DataType::kFloat32, 700, 600, 3), {700},
            {.algorithm = Algorithm::kKdTree});
  KeepLive([](int64_t row) { return row % 20 != 0; });
  ExpectExact({}, 10);
}

TEST_P(EligibleTest, RowsThatAreFetchedOrStreamed) {
  for (const size_t budget : {kMiB, 3 * kMiB}) {
    Open(budget);
    const Metric metric = budget == kMiB ? Metric::kEuclidean : Metric::kCosine;
    const int64_t queries = budget == kMiB ? 150 : 5;
    MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 16000, queries, 33),
              {15000, 16000}, {metric, Algorithm::kBruteForce});
    KeepLive([](int64_t row) { return row % 11 != 0 && (row < 9000 || row > 12000); });
    ExpectEveryFilterExact(10);
  }
}

TEST_P(EligibleTest, OnlyTheLastOfManyEqualRowsMatchOrAreLive) {
  Open(64 * kMiB);
  constexpr int64_t kCount = 5000;
  MakeIndex({Tensor::Of({kCount, 3}, std::vector<float>(kCount * 3, 1)),
             Tensor::Of({40, 3}, std::vector<float>(120, 0))},
            {kCount}, {.algorithm = Algorithm::kBruteForce});
  // This finds the copies, which later searches then hide.
  ExpectExact({}, 3, 2);
  ExpectExact(From(kCount - 3), 3);
  for (const int64_t first : {int64_t{2}, kCount - 3}) {
    KeepLive([=](int64_t row) { return row >= first; });
    ExpectExact({}, 3);
  }
}

TEST_P(EligibleTest, AFilterThatIsUsedOftenGetsACopyThatOutlastsDeletions) {
  if (GetParam().device.emulate_tensor_cores) GTEST_SKIP() << "an emulated screen saves no time";
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 30000, 20, 16), {30000},
            {.algorithm = Algorithm::kBruteForce});
  ExpectExact({}, 10);
  const size_t before = HeldBytes();
  constexpr size_t kCopyBytes = 6000 * 16 * sizeof(float);
  for (int i = 0; i < 50 && HeldBytes() < before + kCopyBytes; ++i) ExpectExact(Scattered(200), 10);
  ASSERT_GE(HeldBytes(), before + kCopyBytes);
  KeepLive([](int64_t row) { return row % 3 != 0; });
  ExpectExact(Scattered(200), 10, 2);
  KeepLive([](int64_t row) { return ValueOf(row) >= 200; });
  ExpectExact(Scattered(200), 10);
}

TEST_P(EligibleTest, SearchesWithDifferentFiltersRunAsOne) {
  Open(64 * kMiB);
  constexpr int64_t kCount = 20000;
  MakeIndex(MakeKnnData(random_, DataKind::kSorted, DataType::kFloat32, kCount, 14, 16),
            {19000, kCount}, {.algorithm = Algorithm::kBruteForce});
  KeepLive([](int64_t row) { return row % 7 != 0; });
  const std::vector filters = {Scattered(900), Scattered(500), From(kCount / 2),       Scattered(2),
                               Scattered(900), Scattered(0),   DenyingEvery(2, kCount)};
  std::vector<MergedPart> parts;
  for (const TestFilter& filter : filters) {
    parts.push_back(
        {MakeIndexSearch(snapshot_, RowsOf(data_.queries, 0, 2).spec, {5}, filter.terms).value(),
         2});
    ASSERT_EQ(parts.back().operation->RowwiseKey(), parts[0].operation->RowwiseKey());
  }
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found,
                       Run(*parts[0].operation->Merged(parts), data_.queries));
  for (int64_t i = 0; i < std::ssize(filters); ++i) {
    const reference::Neighbours expected =
        Expected(RowsOf(data_.queries, 2 * i, 2), filters[i].keeps, 5);
    EXPECT_TRUE(SameTensor(RowsOf(found[0], 2 * i, 2), expected.indices)) << i;
    EXPECT_TRUE(SameTensor(RowsOf(found[1], 2 * i, 2), expected.distances)) << i;
  }
}

}  // namespace
}  // namespace clserve
