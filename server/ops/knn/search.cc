#include "server/ops/knn/search.h"

#include <bit>
#include <cmath>

#include "server/opencl/device.h"
#include "server/ops/knn/chooser.h"
#include "server/ops/knn/knn.h"
#include "server/ops/knn/launch.h"
#include "server/values/value_builder.h"

namespace clserve::knn {
namespace {

constexpr int64_t kMaxTileQueries = int64_t{1} << 22;
// A search shorter than this starts before its queries are checked, which saves a wait.
constexpr double kCheckFirstSeconds = 0.02;
// Results this small go to host memory at once, within the wait that a search needs anyway.
constexpr size_t kEagerResultBytes = 64 * kKiB;

// As in kernels/knn/fold.cl.
enum class Report : uint32_t { kSum, kRoot, kHalf, kNegated };

struct Folding {
  int64_t first_row;
  uint64_t indices_offset;
  uint64_t values_offset;
  double limit;
  uint32_t places;
  uint32_t k;
  uint32_t chunk_k;
  Report report;
};

Report ReportOf(Metric metric) {
  switch (metric) {
    case Metric::kEuclidean:
      return Report::kRoot;
    case Metric::kCosine:
      return Report::kHalf;
    case Metric::kInnerProduct:
      return Report::kNegated;
    case Metric::kSquaredEuclidean:
      break;
  }
  return Report::kSum;
}

// Bisects the bit patterns of the finite sums, which are ordered as the sums are.
template <typename Real, typename Bits>
Real LargestSumWithin(Report report, double max_distance) {
  Bits within = 0;
  Bits beyond = std::bit_cast<Bits>(std::numeric_limits<Real>::infinity());
  while (beyond - within > 1) {
    const Bits middle = within + (beyond - within) / 2;
    const Real sum = std::bit_cast<Real>(middle);
    const Real distance = report == Report::kRoot   ? std::sqrt(sum)
                          : report == Report::kHalf ? sum / 2
                                                    : sum;
    (distance <= max_distance ? within : beyond) = middle;
  }
  return std::bit_cast<Real>(within);
}

// [queries, k] sums or distances, and their indices.
struct Best {
  Buffer values;
  Buffer indices;
  // For the next chunk, if there is one.
  Buffer limits;
};

// One call of SearchPoints.
class TiledSearch {
 public:
  TiledSearch(CommandQueue& queue, PointSet& points, Value& queries, int64_t k, double limit,
              const ValueBuilder& indices, const ValueBuilder& distances)
      : queue_(queue),
        points_(points),
        space_(points.info().space),
        queries_(queries),
        k_(k),
        limit_(limit),
        indices_(indices),
        distances_(distances),
        preparer_(space_, queries.spec().dtype, Role::kQueries) {}

  // Searches for all the queries, `tile` at a time.
  absl::Status Run(int64_t tile) {
    if (tile < query_count() && !PlanChunks(queue_.facts(), points_.info()).resident) {
      // Without room in host memory, each tile streams the points for itself.
      const absl::StatusOr<Bytes> parking =
          queue_.device().host_budget().Allocate(query_count() * ParkedBytesPerQuery());
      if (parking.ok()) return RunChunkByChunk(tile, *parking);
    }
    return ForEachTile(tile, [&](int64_t first, const Rows& queries) {
      Best best;
      return points_.ForEachChunk(
          queue_, [&](const Chunk& chunk) { return SearchChunk(chunk, first, queries, best); });
    });
  }

  const KnnReport& report() const { return report_; }

 private:
  int64_t query_count() const { return queries_.spec().shape[0]; }

  absl::Status ForEachTile(int64_t tile,
                           absl::FunctionRef<absl::Status(int64_t first, const Rows&)> visit) {
    for (int64_t first = 0; first < query_count(); first += tile) {
      if (first > 0) RETURN_IF_ERROR(queue_.EndTile());
      ASSIGN_OR_RETURN(const Rows queries,
                       PrepareTile(first, std::min(tile, query_count() - first)));
      RETURN_IF_ERROR(visit(first, queries));
    }
    return absl::OkStatus();
  }

  // Streams the points once, so that each chunk's tree or filter serves every tile. Between chunks,
  // a tile's best so far waits in `parking`.
  absl::Status RunChunkByChunk(int64_t tile, const Bytes& parking) {
    return points_.ForEachChunk(queue_, [&](const Chunk& chunk) {
      return ForEachTile(tile, [&](int64_t first, const Rows& queries) -> absl::Status {
        const Bytes parked =
            parking.Sub(first * ParkedBytesPerQuery(), queries.count * ParkedBytesPerQuery());
        Best best;
        if (chunk.first_row > 0) {
          ASSIGN_OR_RETURN(best, Unpark(parked, queries.count));
        }
        RETURN_IF_ERROR(SearchChunk(chunk, first, queries, best));
        return best.limits ? Park(best, parked) : absl::OkStatus();
      });
    });
  }

  size_t ParkedBytesPerQuery() const {
    return k_ * (sizeof(int64_t) + space_.real_bytes()) + space_.real_bytes();
  }

  // The bytes have arrived by the time of Unpark, since making a chunk waits for the queue.
  absl::Status Park(const Best& best, const Bytes& parked) {
    size_t offset = 0;
    for (const Buffer& part : {best.indices, best.values, best.limits}) {
      RETURN_IF_ERROR(queue_.Read(part, 0, parked.Sub(offset, part.size())));
      offset += part.size();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Best> Unpark(const Bytes& parked, int64_t queries) {
    Best best;
    ASSIGN_OR_RETURN(best.indices, queue_.Allocate(queries * k_ * sizeof(int64_t)));
    ASSIGN_OR_RETURN(best.values, queue_.Allocate(queries * k_ * space_.real_bytes()));
    ASSIGN_OR_RETURN(best.limits, queue_.Allocate(queries * space_.real_bytes()));
    size_t offset = 0;
    for (const Buffer& part : {best.indices, best.values, best.limits}) {
      RETURN_IF_ERROR(queue_.Write(parked.Sub(offset, part.size()), part));
      offset += part.size();
    }
    return best;
  }

  // Folds the chunk's neighbours of a tile into `best`.
  absl::Status SearchChunk(const Chunk& chunk, int64_t first_query, const Rows& queries,
                           Best& best) {
    SearchTask task{.queries = queries,
                    .k = std::min(k_, chunk.count),
                    .limit = limit_,
                    .limits = best.limits,
                    .rescanned = &report_.rescanned_queries};
    RETURN_IF_ERROR(task.AllocateResults(queue_));
    Best folded;
    task.deliver = [&]() -> absl::Status {
      if (chunk.fetch_next) RETURN_IF_ERROR(chunk.fetch_next());
      ASSIGN_OR_RETURN(folded, Fold(chunk, first_query, task, best));
      return preparer_.QueueCheck(queue_);
    };
    ASSIGN_OR_RETURN(const Algorithm used, chunk.searcher->Search(queue_, task));
    if (used == Algorithm::kKdTree) report_.algorithm = used;
    if (!folded.values) RETURN_IF_ERROR(task.deliver());
    best = folded;
    return preparer_.Check(queue_);
  }

  absl::StatusOr<Rows> PrepareTile(int64_t first, int64_t count) {
    Buffer given;
    if (count == query_count()) {
      ASSIGN_OR_RETURN(given, queries_.On(queue_));
    } else {
      const size_t row_bytes = space_.d * SizeOf(queries_.spec().dtype);
      ASSIGN_OR_RETURN(given, queue_.Allocate(count * row_bytes));
      RETURN_IF_ERROR(queries_.CopyTo(queue_, first * row_bytes, count * row_bytes, given));
    }
    ASSIGN_OR_RETURN(Rows rows, preparer_.Prepare(queue_, given, first, count));
    const PointsInfo& info = points_.info();
    if (SearcherSeconds(queue_.facts(), space_, info.options, info.count, count, k_,
                        points_.IsLoadedOn(queue_.facts())) > kCheckFirstSeconds) {
      RETURN_IF_ERROR(preparer_.Check(queue_));
    }
    return rows;
  }

  // The best of `best` and the task's results. After the last chunk, it also writes the outputs.
  absl::StatusOr<Best> Fold(const Chunk& chunk, int64_t first_query, const SearchTask& task,
                            const Best& best) {
    const bool is_last = chunk.first_row + chunk.count == points_.info().count;
    const size_t places = task.queries.count * k_;
    const size_t first_place = first_query * k_;
    const bool into_indices = is_last && indices_.buffer();
    const bool into_distances = is_last && distances_.buffer();
    Best folded;
    ASSIGN_OR_RETURN(folded.indices,
                     into_indices ? indices_.buffer() : queue_.Allocate(places * sizeof(int64_t)));
    ASSIGN_OR_RETURN(folded.values, into_distances ? distances_.buffer()
                                                   : queue_.Allocate(places * space_.real_bytes()));
    ASSIGN_OR_RETURN(
        folded.limits,
        is_last ? Buffer() : queue_.Allocate(task.queries.count * space_.real_bytes()));
    const Folding folding{.first_row = chunk.first_row,
                          .indices_offset = into_indices ? first_place : 0,
                          .values_offset = into_distances ? first_place : 0,
                          .limit = limit_,
                          .places = static_cast<uint32_t>(places),
                          .k = static_cast<uint32_t>(k_),
                          .chunk_k = static_cast<uint32_t>(task.k),
                          .report = is_last ? ReportOf(space_.metric) : Report::kSum};
    const auto launch = [&](const char* kernel, size_t elements, const auto&... rest) {
      return queue_.Launch(Program("knn/fold.cl").DefineType("REAL", space_.type), kernel,
                           ElementGrid(queue_.facts(), elements), folding, task.sums, task.rows,
                           chunk.ids, folded.values, folded.indices, rest...);
    };
    RETURN_IF_ERROR(is_last && chunk.first_row == 0
                        ? launch("ReportChunk", CeilDiv(places, 4))
                        : launch("FoldChunk", places, best.values, best.indices, folded.limits));
    if (is_last && !into_indices) RETURN_IF_ERROR(WriteTile(indices_, first_place, folded.indices));
    if (is_last && !into_distances) {
      RETURN_IF_ERROR(WriteTile(distances_, first_place, folded.values));
    }
    return folded;
  }

  absl::Status WriteTile(const ValueBuilder& output, size_t first_place, const Buffer& tile) {
    return output.Write(queue_, first_place * SizeOf(output.spec().dtype), tile, tile.size());
  }

  CommandQueue& queue_;
  PointSet& points_;
  const Space space_;
  Value& queries_;
  const int64_t k_;
  const double limit_;
  const ValueBuilder& indices_;
  const ValueBuilder& distances_;
  Preparer preparer_;
  KnnReport report_;
};

}  // namespace

double LimitOfSums(const Space& space, std::optional<double> max_distance) {
  if (!max_distance) return std::numeric_limits<double>::infinity();
  const Report report = ReportOf(space.metric);
  return space.type == DataType::kFloat32
             ? LargestSumWithin<float, uint32_t>(report, *max_distance)
             : LargestSumWithin<double, uint64_t>(report, *max_distance);
}

std::vector<TensorSpec> ResultSpecs(const Space& space, int64_t queries, int64_t k) {
  return {{DataType::kInt64, {queries, k}}, {space.type, {queries, k}}};
}

int64_t QueriesPerTile(const DeviceFacts& facts, const PointsInfo& info, DataType given,
                       int64_t k) {
  const Space& space = info.space;
  const size_t chunk_place = space.real_bytes() + sizeof(uint32_t);
  const size_t best_place = space.real_bytes() + sizeof(int64_t);
  const size_t per_query = space.d * SizeOf(given) + space.row_bytes() +
                           k * (chunk_place + 2 * best_place) + 2 * space.real_bytes() +
                           SearcherFootprint(facts, space, info.options, k).bytes_per_query;
  // One query may take more than a tile's share, and find room or fail when it allocates.
  const bool one_fits = per_query <= facts.budget_bytes && k <= INT32_MAX;
  return std::clamp<int64_t>(TileBytes(facts) / per_query, one_fits ? 1 : 0, kMaxTileQueries);
}

absl::StatusOr<Outcome> SearchPoints(CommandQueue& queue, PointSet& points, Value& queries,
                                     int64_t k, double limit) {
  const DeviceFacts& facts = queue.facts();
  const int64_t count = queries.spec().shape[0];
  const int64_t most = QueriesPerTile(facts, points.info(), queries.spec().dtype, k);
  if (most == 0) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "k is ", k, ", and one query with its neighbours does not fit the ",
        FormatBytes(facts.budget_bytes), " of ", facts.id, "; lower k or raise --device-memory"));
  }
  const std::vector<TensorSpec> specs = ResultSpecs(points.info().space, count, k);
  const size_t on_device = specs[0].bytes() <= kEagerResultBytes ? 0 : TileBytes(facts) / 2;
  ASSIGN_OR_RETURN(const ValueBuilder indices, ValueBuilder::Create(queue, specs[0], on_device));
  ASSIGN_OR_RETURN(const ValueBuilder distances, ValueBuilder::Create(queue, specs[1], on_device));

  TiledSearch search(queue, points, queries, k, limit, indices, distances);
  RETURN_IF_ERROR(search.Run(CeilDiv(count, std::max<int64_t>(CeilDiv(count, most), 1))));

  Outcome outcome{.details = search.report()};
  ASSIGN_OR_RETURN(outcome.outputs.emplace_back(), indices.Build(queue));
  ASSIGN_OR_RETURN(outcome.outputs.emplace_back(), distances.Build(queue));
  return outcome;
}

}  // namespace clserve::knn
