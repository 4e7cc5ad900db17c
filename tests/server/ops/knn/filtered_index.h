// An index with ids, attributes and deleted rows, for tests that search it without a server.
#pragma once

#include "common/rows.h"
#include "reference/knn.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/snapshots.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {

using Keeps = std::function<bool(int64_t row)>;

inline bool KeepsAll(int64_t /*row*/) { return true; }

// The value of each row's attribute "v": scattered evenly from 0 to 999.
inline int64_t ValueOf(int64_t row) { return (row * 7919 + row / 1000) % 1000; }
inline int64_t IdOf(int64_t row) { return 5'000'000 - 3 * row; }

struct TestFilter {
  FilterTerms terms;
  Keeps keeps = KeepsAll;
};

inline TestFilter Scattered(int64_t thousandths) {
  return {{absl::StrCat(R"({"v": {"$lt": )", thousandths, "}}")},
          [=](int64_t row) { return ValueOf(row) < thousandths; }};
}

inline TestFilter From(int64_t first) {
  return {{absl::StrCat(R"({"row": {"$gte": )", first, "}}")},
          [=](int64_t row) { return row >= first; }};
}

inline TestFilter DenyingEvery(int64_t step, int64_t n) {
  std::vector<int64_t> ids;
  for (int64_t row = 0; row < n; row += step) ids.push_back(IdOf(row));
  return {{.deny_ids = Series::Of(ids)}, [=](int64_t row) { return row % step != 0; }};
}

// The `where` of the first, with the denied ids of the second.
inline TestFilter Both(TestFilter where, TestFilter denying) {
  denying.terms.where = where.terms.where;
  return {std::move(denying.terms),
          [first = std::move(where.keeps), second = std::move(denying.keeps)](int64_t row) {
            return first(row) && second(row);
          }};
}

class FilteredIndexTest : public testing::TestWithParam<KernelVariant> {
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
                                          const std::vector<Tensor>& given) {
    CommandQueue& queue = **queue_;
    std::vector<PlannedInput> planned;
    std::vector<ValuePtr> inputs;
    std::vector<PlannedOutput> outputs;
    for (const Tensor& input : given) {
      inputs.push_back(Value::Borrowing(input));
      planned.push_back({inputs.back()->spec()});
    }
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
        reference::Knn({spec, Bytes::Own(kept)}, queries, {k}, snapshot_->info.options);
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
      ASSERT_OK_AND_ASSIGN(const OperationPtr search,
                           MakeKnn(knn::Corpus::OfIndex(snapshot_, filter.terms).value(),
                                   data_.queries.spec, {k}, with_positions));
      ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, Run(*search, {data_.queries}));
      ASSERT_TRUE(SameTensor(found[0], expected.indices)) << i;
      ASSERT_TRUE(SameTensor(found[1], expected.distances)) << i;
      for (int64_t place = 0; with_positions && place < found[2].spec.elements(); ++place) {
        const int64_t position = found[2].As<int64_t>()[place];
        ASSERT_EQ(position < 0 ? -1 : IdOf(position), found[0].As<int64_t>()[place]);
      }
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

}  // namespace clserve
