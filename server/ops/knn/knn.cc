#include "server/ops/knn/knn.h"

#include <bit>
#include <utility>

#include "common/arithmetic.h"
#include "server/opencl/device.h"
#include "server/ops/knn/chooser.h"
#include "server/ops/knn/launch.h"
#include "server/ops/knn/search.h"

namespace clserve {

class KnnIndex : public knn::PointSet {
 public:
  using PointSet::PointSet;
};

namespace knn {
namespace {

constexpr int64_t kMaxCoordinates = int64_t{1} << 30;
constexpr int kMaxRequestedDepth = 30;
// Bytes a second through pageable host memory.
constexpr double kLoadRate = 8e9;
// Each device that helps with a search of points must load them all, which fewer do not repay.
constexpr int64_t kQueriesWorthSplitting = 4096;

absl::Status CheckMatrix(absl::string_view field, const TensorSpec& spec) {
  if (spec.rank() != 2) {
    return Invalid(field, " has shape ", FormatShape(spec.shape), "; it must be [rows, d]");
  }
  if (spec.fraction_bits != 0) {
    return Invalid(field, " has fraction_bits ", spec.fraction_bits, "; k-NN accepts only 0");
  }
  return absl::OkStatus();
}

absl::Status CheckIndexOptions(const IndexOptions& options) {
  if (options.metric == Metric::kInnerProduct && options.algorithm == Algorithm::kKdTree) {
    return Invalid("options.algorithm is KD_TREE; the INNER_PRODUCT metric needs BRUTE_FORCE");
  }
  if (options.leaf_size < 0) {
    return Invalid("options.leaf_size is ", options.leaf_size,
                   "; it must be positive, or 0 for the server's choice");
  }
  if (options.tree_depth < 0 || options.tree_depth > kMaxRequestedDepth) {
    return Invalid("options.tree_depth is ", options.tree_depth, "; it must be from 1 to ",
                   kMaxRequestedDepth, ", or 0 for the server's choice");
  }
  if (options.leaf_size != 0 && options.tree_depth != 0) {
    return Invalid("options has leaf_size ", options.leaf_size, " and tree_depth ",
                   options.tree_depth, "; give at most one of them");
  }
  return absl::OkStatus();
}

// Turns a depth into a leaf size, which says what a tree takes for each point of any chunk.
IndexOptions WithLeafSize(IndexOptions options, int64_t n) {
  if (options.tree_depth == 0) return options;
  const int64_t leaves = int64_t{1} << std::exchange(options.tree_depth, 0);
  options.leaf_size = static_cast<int>(std::min<int64_t>(CeilDiv(n, leaves), INT32_MAX));
  return options;
}

absl::StatusOr<PointsInfo> CheckPoints(const TensorSpec& points,
                                       const std::optional<TensorSpec>& ids,
                                       const IndexOptions& options) {
  RETURN_IF_ERROR(CheckMatrix("points", points));
  const int64_t n = points.shape[0];
  const int64_t d = points.shape[1];
  if (n == 0 || d == 0 || d > kMaxCoordinates) {
    return Invalid("points has shape ", FormatShape(points.shape),
                   "; it must have at least one row, of 1 to 2^30 coordinates");
  }
  if (const TensorSpec wanted{DataType::kInt64, {n}}; ids && *ids != wanted) {
    return Invalid("ids is ", ids->ToString(), "; it must be ", wanted.ToString(),
                   ", one for each point");
  }
  RETURN_IF_ERROR(CheckIndexOptions(options));
  const bool narrow = points.dtype == DataType::kFloat32 || SizeOf(points.dtype) <= 2;
  const Space space{narrow ? DataType::kFloat32 : DataType::kFloat64, d, options.metric};
  return PointsInfo{space, points.dtype, n, ids.has_value(), WithLeafSize(options, n)};
}

// What a search asks of its points.
struct Question {
  TensorSpec queries;
  int64_t k = 1;
  double limit = 0;

  int64_t rows() const { return queries.shape[0]; }
};

absl::StatusOr<Question> CheckQuestion(const PointsInfo& info, const TensorSpec& queries,
                                       const KnnOptions& options) {
  RETURN_IF_ERROR(CheckMatrix("queries", queries));
  if (queries.shape[1] != info.space.d) {
    return Invalid("queries has shape ", FormatShape(queries.shape), "; its rows must have ",
                   info.space.d, " coordinates, as the points do");
  }
  if (options.k < 1 || options.k > info.count) {
    return Invalid("k is ", options.k, "; it must be from 1 to ", info.count,
                   ", the number of points");
  }
  if (options.max_distance && info.space.inner_product()) {
    return Invalid("max_distance is ", *options.max_distance,
                   "; the INNER_PRODUCT metric accepts none");
  }
  if (options.max_distance && !(*options.max_distance >= 0)) {
    return Invalid("max_distance is ", *options.max_distance, "; it must be 0 or more");
  }
  RETURN_IF_ERROR(ResultSpecs(info.space, queries.shape[0], options.k)[0].Validate("indices"));
  return Question{queries, options.k, LimitOfSums(info.space, options.max_distance)};
}

// `loaded` says that the device has its chunks. Otherwise copying and building count too.
double SecondsToSearch(const DeviceFacts& facts, const PointsInfo& info, int64_t queries, int64_t k,
                       bool loaded) {
  const double bytes = static_cast<double>(info.count) * info.space.row_bytes();
  return SearcherSeconds(facts, info.space, info.options, info.count, queries, k, loaded) +
         (loaded ? 0 : bytes / kLoadRate);
}

// The device memory for the points and what is built from them.
size_t HeldBytes(const DeviceFacts& facts, const PointsInfo& info) {
  const size_t per_point = info.space.d * SizeOf(info.given) + info.space.row_bytes() +
                           SearcherFootprint(facts, info.space, info.options, 1).bytes_per_point;
  return std::min(info.count * per_point, PointBytes(facts));
}

class IndexBuild final : public Operation {
 public:
  explicit IndexBuild(const PointsInfo& info) : info_(info) {}

  std::vector<TensorSpec> OutputSpecs() const override {
    std::vector<TensorSpec> specs = {{info_.given, {info_.count, info_.space.d}}};
    if (info_.has_ids) specs.push_back({DataType::kInt64, {info_.count}});
    return specs;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    std::vector<ValuePtr> kept;
    for (const ValuePtr& input : inputs) {
      ASSIGN_OR_RETURN(kept.emplace_back(), input->Keep(queue));
    }
    auto index = std::make_shared<KnnIndex>(info_, kept[0], info_.has_ids ? kept[1] : nullptr,
                                            /*reused=*/true);
    const bool resident = PlanChunks(queue.facts(), info_).resident;
    RETURN_IF_ERROR(index->ForEachChunk(queue, [&](const Chunk& chunk) {
      return resident ? chunk.searcher->Build(queue) : absl::OkStatus();
    }));
    return Outcome{std::move(kept), std::move(index)};
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SecondsToSearch(facts, info_, 0, 1, /*loaded=*/false);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const StepInput> /*inputs*/,
                                        std::span<const StepOutput> /*outputs*/) const override {
    return MemoryNeed{.device_bytes = HeldBytes(device.facts(), info_), .is_rough = true};
  }

 private:
  const PointsInfo info_;
};

class IndexLoad final : public Operation {
 public:
  explicit IndexLoad(SnapshotPtr snapshot) : snapshot_(std::move(snapshot)) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> /*inputs*/) const override {
    for (const SegmentPtr& segment : snapshot_->segments) {
      const bool resident = PlanChunks(queue.facts(), segment->info()).resident;
      RETURN_IF_ERROR(segment->ForEachChunk(queue, [&](const Chunk& chunk) {
        return resident ? chunk.searcher->Build(queue) : absl::OkStatus();
      }));
    }
    return Outcome{};
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    double seconds = 0;
    for (const SegmentPtr& segment : snapshot_->segments) {
      seconds += SecondsToSearch(facts, segment->info(), 0, 1, /*loaded=*/false);
    }
    return seconds;
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const StepInput> /*inputs*/,
                                        std::span<const StepOutput> /*outputs*/) const override {
    MemoryNeed need{.is_rough = true};
    for (const SegmentPtr& segment : snapshot_->segments) {
      need.Share(segment.get(), HeldBytes(device.facts(), segment->info()));
    }
    return need;
  }

 private:
  const SnapshotPtr snapshot_;
};

// What both kinds of search share.
class Search : public Operation {
 public:
  Search(const PointsInfo& info, Question question) : info_(info), question_(std::move(question)) {}

  std::vector<TensorSpec> OutputSpecs() const override {
    return ResultSpecs(info_.space, question_.rows(), question_.k);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const StepInput> inputs,
                                        std::span<const StepOutput> outputs) const override {
    const DeviceFacts& facts = device.facts();
    const int64_t tile = QueriesPerTile(facts, info_, question_.queries.dtype, question_.k);
    if (tile == 0) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "k is ", question_.k, ", and one query with its neighbours does not fit the ",
          FormatBytes(facts.budget_bytes), " of ", facts.id, "; lower k or raise --device-memory"));
    }
    const int64_t queries = std::min(inputs.back().spec.shape[0], tile);
    MemoryNeed need{.device_bytes = (TileBytes(facts) + ScratchBytes(facts)) / tile * queries,
                    .is_rough = true};
    need.Share(PointsKey(), HeldBytes(facts, info_));
    for (const StepOutput& output : outputs) {
      const size_t bytes = output.spec.bytes();
      (bytes <= TileBytes(facts) / 2 ? need.device_bytes : need.host_bytes) += bytes;
    }
    return need;
  }

  std::any JoinDetails(const std::any& one, const std::any& other) const override {
    auto report = std::any_cast<KnnReport>(one);
    const auto& more = std::any_cast<const KnnReport&>(other);
    if (more.algorithm == Algorithm::kKdTree) report.algorithm = more.algorithm;
    report.rescanned_queries += more.rescanned_queries;
    return report;
  }

 protected:
  // Equal for searches that share their points.
  virtual const void* PointsKey() const { return this; }

  const PointsInfo info_;
  const Question question_;
};

class IndexSearch final : public Search {
 public:
  IndexSearch(KnnIndexPtr index, Question question)
      : Search(index->info(), std::move(question)), index_(std::move(index)) {}

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    return SearchPoints(queue, *index_, *inputs[0], question_.k, question_.limit);
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SecondsToSearch(facts, info_, question_.rows(), question_.k, index_->IsLoadedOn(facts));
  }

  // The index fixes d, and no other can have its address while this holds it.
  std::string RowwiseKey() const override {
    return absl::StrCat("knn ", std::bit_cast<uintptr_t>(index_.get()), " ", question_.k, " ",
                        std::bit_cast<uint64_t>(question_.limit), " ",
                        NameOf(question_.queries.dtype));
  }

 private:
  const void* PointsKey() const override { return index_.get(); }

  const KnnIndexPtr index_;
};

class PointsSearch final : public Search {
 public:
  using Search::Search;

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    const int64_t queries = inputs[1]->spec().shape[0];
    const int64_t tile = QueriesPerTile(queue.facts(), info_, question_.queries.dtype, question_.k);
    PointSet points(info_, inputs[0], nullptr, /*reused=*/queries > tile);
    if (queries == 0) {
      // Bad points are refused even if nothing is asked of them.
      RETURN_IF_ERROR(points.ForEachChunk(queue, [](const Chunk&) { return absl::OkStatus(); }));
    }
    return SearchPoints(queue, points, *inputs[1], question_.k, question_.limit);
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SecondsToSearch(facts, info_, question_.rows(), question_.k, /*loaded=*/false);
  }

  std::string RowwiseKey() const override {
    return question_.rows() >= kQueriesWorthSplitting ? "knn of points" : "";
  }
};

}  // namespace
}  // namespace knn

absl::Status CheckIndexSpec(const TensorSpec& points, const std::optional<TensorSpec>& ids,
                            const IndexOptions& options, std::span<const std::string> /*columns*/) {
  return knn::CheckPoints(points, ids, options).status();
}

absl::StatusOr<SegmentPtr> MakeSegment(ValuePtr points, ValuePtr ids, const IndexOptions& options) {
  ASSIGN_OR_RETURN(
      const knn::PointsInfo info,
      knn::CheckPoints(points->spec(), ids ? std::optional(ids->spec()) : std::nullopt, options));
  return std::make_shared<KnnIndex>(info, std::move(points), std::move(ids), /*reused=*/true);
}

IndexInfo DescribeWithResidences(const Snapshot& snapshot) { return snapshot.info; }

OperationPtr MakeIndexLoad(SnapshotPtr snapshot) {
  return std::make_shared<knn::IndexLoad>(std::move(snapshot));
}

absl::StatusOr<OperationPtr> MakeIndexSearch(const SnapshotPtr& snapshot, const TensorSpec& queries,
                                             const KnnOptions& options) {
  if (snapshot->segments.size() != 1) {
    return absl::UnimplementedError("only a snapshot of one segment can be searched");
  }
  return MakeIndexSearch(snapshot->segments[0], queries, options);
}

absl::StatusOr<OperationPtr> MakeIndexBuild(const TensorSpec& points,
                                            const std::optional<TensorSpec>& ids,
                                            const IndexOptions& options) {
  ASSIGN_OR_RETURN(const knn::PointsInfo info, knn::CheckPoints(points, ids, options));
  return std::make_shared<knn::IndexBuild>(info);
}

absl::StatusOr<OperationPtr> MakeIndexSearch(KnnIndexPtr index, const TensorSpec& queries,
                                             const KnnOptions& options) {
  ASSIGN_OR_RETURN(knn::Question question, knn::CheckQuestion(index->info(), queries, options));
  return std::make_shared<knn::IndexSearch>(std::move(index), std::move(question));
}

absl::StatusOr<OperationPtr> MakePointsSearch(const TensorSpec& points,
                                              const IndexOptions& index_options,
                                              const TensorSpec& queries,
                                              const KnnOptions& options) {
  ASSIGN_OR_RETURN(const knn::PointsInfo info,
                   knn::CheckPoints(points, std::nullopt, index_options));
  ASSIGN_OR_RETURN(knn::Question question, knn::CheckQuestion(info, queries, options));
  return std::make_shared<knn::PointsSearch>(info, std::move(question));
}

}  // namespace clserve
