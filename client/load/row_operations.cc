#include "client/load/row_operations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "client/load/knn_operation.h"
#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::load {
namespace {

using Row = IndexModel::Row;
using Tensors = std::vector<Tensor>;

Tensor IdTensor(const std::vector<int64_t>& ids) {
  return Tensor::Of<int64_t>({std::ssize(ids)}, ids);
}

// Finds one query's neighbours among rows that come in the order of writing. It gives the reference
// a block at a time, after the best rows so far, so that it need not copy a whole index.
class BlockScan {
 public:
  BlockScan(Tensor query, KnnOptions options, Metric metric)
      : query_(std::move(query)), options_(std::move(options)), metric_(metric) {}

  void Add(Row row) {
    rows_.push_back(std::move(row));
    if (std::ssize(rows_) < options_.k + kBlockRows) return;
    const Tensor best = Search().indices;
    std::ranges::sort(best.As<int64_t>());
    std::vector<Row> kept;
    for (const int64_t place : best.As<int64_t>()) kept.push_back(rows_[place]);
    rows_ = std::move(kept);
  }

  // With ids for indices.
  reference::Neighbours Finish() const {
    reference::Neighbours found = Search();
    for (int64_t& index : found.indices.As<int64_t>()) index = index < 0 ? index : rows_[index].id;
    return found;
  }

 private:
  static constexpr int64_t kBlockRows = 4096;

  reference::Neighbours Search() const {
    const Tensor points =
        Tensor::Allocate({query_.spec.dtype, {std::ssize(rows_), query_.spec.shape[1]}});
    std::byte* next = points.data.data();
    for (const Row& row : rows_) next = std::ranges::copy(row.point.span(), next).out;
    return reference::Knn(points, query_, options_, metric_);
  }

  const Tensor query_;
  const KnnOptions options_;
  const Metric metric_;
  std::vector<Row> rows_;
};

// Each answer comes with its own check, since what is right depends on its generation.
class RowOperation : public Operation {
 public:
  const Tensor* points() const override { return &model_.points(); }

 protected:
  RowOperation(const std::vector<TensorSpec>& inputs, IndexModel& model, Random& random)
      : Operation(inputs, random), model_(model) {}

  IndexModel& model_;
};

class Search final : public RowOperation {
 public:
  Search(const WorkloadOptions& options, IndexModel& model, Random& random)
      : RowOperation({{options.points.dtype, {options.queries, options.points.shape[1]}}}, model,
                     random),
        options_{.k = options.k},
        metric_(options.index_options.metric),
        lots_kept_(std::llround(options.filter.value_or(1) * IndexModel::kLots)) {
    if (options.filter) {
      selection_.where =
          absl::StrCat("{\"", IndexModel::kLotName, R"(": {"$lt": )", lots_kept_, "}}");
    }
  }

  absl::StatusOr<Answer> Call(const Request& request) const override {
    ASSIGN_OR_RETURN(
        KnnResult result,
        request.client.Knn(request.index, selection_, request.inputs[0], options_, request.call));
    return Answer{.outputs = {std::move(result.indices), std::move(result.distances)},
                  .execution = std::move(result.execution),
                  .find_mistake = std::bind_front(&Search::FindMistakeAt, this, result.generation)};
  }

 private:
  // Scans the generation for one query.
  std::string FindMistakeAt(uint64_t generation, size_t which_case, const Tensors& outputs,
                            Random& random) const {
    const Tensor& queries = cases()[which_case][0];
    const reference::Neighbours found{outputs[0], outputs[1]};
    std::string mistake = CheckShapes(found, {queries.spec.shape[0], options_.k});
    if (!mistake.empty()) return mistake;
    const auto query = static_cast<int64_t>(random() % queries.spec.shape[0]);
    const IndexModel::State state = model_.At(generation);
    const reference::Neighbours expected = Scan(state, RowsOf(queries, query, 1));
    // The scan leaves out the uncertain rows. With those skipped, the answer must match its start.
    for (int64_t place = 0, rank = 0; place < options_.k; ++place) {
      const int64_t id = found.indices.As<int64_t>()[query * options_.k + place];
      if (state.uncertain.contains(id)) continue;
      const double distance = found.distances.At(query * options_.k + place);
      const int64_t right_id = expected.indices.As<int64_t>()[rank];
      const double right_distance = expected.distances.At(rank++);
      if (id != right_id || distance != right_distance) {
        return absl::StrFormat(
            "generation %d, query %d: neighbour %d is %d at %.17g, not %d at %.17g", generation,
            query, place, id, distance, right_id, right_distance);
      }
    }
    return "";
  }

  reference::Neighbours Scan(const IndexModel::State& state, const Tensor& query) const {
    BlockScan scan(query, options_, metric_);
    const auto add = [&](const Row& row) {
      const bool is_eligible = row.point.size() > 0 && row.lot < lots_kept_;
      if (is_eligible && !state.uncertain.contains(row.id)) scan.Add(row);
    };
    for (int64_t id = 0; id < std::ssize(model_.lots()); ++id) {
      if (!state.changed.contains(id)) add(model_.FirstRow(id));
    }
    std::vector<const Row*> written;
    written.reserve(state.changed.size());
    for (const auto& [id, row] : state.changed) written.push_back(&row);
    std::ranges::sort(written, {}, &Row::number);
    for (const Row* row : written) add(*row);
    return scan.Finish();
  }

  const KnnOptions options_;
  const Metric metric_;
  // Rows match if their lot is below this.
  const int64_t lots_kept_;
  Selection selection_;
};

// Upserts or deletes the rows of random ids.
class Change final : public RowOperation {
 public:
  Change(bool upserts, IndexModel& model, Random& random)
      : RowOperation({}, model, random), upserts_(upserts) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    const IndexModel::Write write = model_.Begin(upserts_);
    const Tensor ids = IdTensor(write.ids);
    const std::string& name = request.index.info.name;
    const UpsertOptions labels{.ids = ids,
                               .attributes = {{IndexModel::kLotName, Series::Of(write.lots)}}};
    const absl::StatusOr<ChangeResult> result =
        write.points ? request.client.Upsert(name, *write.points, labels, request.call)
                     : request.client.DeleteRows(name, Input(ids), std::nullopt, request.call);
    const std::optional<int64_t> expected = model_.End(write, result);
    RETURN_IF_ERROR(result.status());
    const int64_t removed = result->removed_rows;
    return Answer{.further_bytes = ids.data.size() + (write.points ? write.points->data.size() : 0),
                  .find_mistake = [=](size_t, const Tensors&, Random&) {
                    if (expected.value_or(removed) == removed) return std::string();
                    return absl::StrCat("it removed ", removed, " rows, not ",
                                        expected.value_or(0));
                  }};
  }

 private:
  const bool upserts_;
};

class Get final : public RowOperation {
 public:
  Get(IndexModel& model, Random& random) : RowOperation({}, model, random) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    const Series ids = Series::Of(model_.RandomIds());
    ASSIGN_OR_RETURN(FoundRows got,
                     request.client.GetRows(request.index.info.name, ids, {}, request.call));
    Answer answer{.further_bytes = ids.bytes() + got.rows.points.data.size()};
    answer.find_mistake = [this, ids, got = std::move(got)](size_t, const Tensors&, Random&) {
      return FindMistakeIn(got, ids);
    };
    return answer;
  }

 private:
  std::string FindMistakeIn(const FoundRows& got, const Series& ids) const {
    const auto lots = got.rows.attributes.find(IndexModel::kLotName);
    if (std::ssize(got.found) != ids.rows || lots == got.rows.attributes.end()) {
      return "some rows or their attribute are missing";
    }
    const IndexModel::State state = model_.At(got.generation);
    for (int64_t i = 0; i < ids.rows; ++i) {
      const int64_t id = ids.Int64At(i);
      const Row row = state.changed.contains(id) ? state.changed.at(id) : model_.FirstRow(id);
      const bool is_right = got.found[i]
                                ? RowsOf(got.rows.points, i, 1).data.view() == row.point.view() &&
                                      lots->second.At(i) == Cell(row.lot)
                                : row.point.size() == 0;
      if (!is_right && !state.uncertain.contains(id)) {
        return absl::StrCat("generation ", got.generation, ": row ", id,
                            " is not as it was written");
      }
    }
    return "";
  }
};

}  // namespace

bool IsAboutRows(const std::string& name) {
  return name == "upsert" || name == "remove" || name == "get";
}

bool NeedsIndexModel(const WorkloadOptions& options) {
  return options.filter || std::ranges::any_of(options.mix, IsAboutRows, &WeightedOperation::name);
}

void AddLabels(const IndexModel& model, CreateIndexOptions& options) {
  std::vector<int64_t> ids(model.lots().size());
  std::iota(ids.begin(), ids.end(), 0);
  options.ids = IdTensor(ids);
  options.attributes[IndexModel::kLotName] = Series::Of(model.lots());
}

std::unique_ptr<Operation> MakeRowOperation(const std::string& name, const WorkloadOptions& options,
                                            IndexModel& model, Random& random) {
  if (name == "knn") return std::make_unique<Search>(options, model, random);
  if (!IsAboutRows(name)) return nullptr;
  if (name == "get") return std::make_unique<Get>(model, random);
  return std::make_unique<Change>(name == "upsert", model, random);
}

}  // namespace clserve::load
