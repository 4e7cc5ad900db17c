// The device tallies each query's pairs by bin and adds the queries up, all in integers. So
// weighted counts too have the same bits however the pairs were found.

#include <bit>
#include <cmath>

#include "absl/numeric/int128.h"
#include "server/opencl/device.h"
#include "server/ops/knn/radius/pair_search.h"
#include "server/ops/knn/radius/radius.h"
#include "server/ops/knn/radius/weights.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

constexpr size_t kMaxEdges = 65537;
// The tallies of a page take at most this, so that a cache holds them.
constexpr size_t kMaxTallyBytes = 16 * kMiB;
// With this many rows of tallies, a GPU's queries seldom add to the same one at once.
constexpr size_t kSharedTallyRows = 4096;
// See AddUpTallies in kernels/knn/radius/weights.cl.
constexpr int kWordsInTotal = 4;
// This share of a total is well below the last bit of a float64.
constexpr ExactNumber kNegligibleShare = 0x1p-60;

absl::Status CheckEdges(std::span<const double> edges) {
  if (edges.size() < 2 || edges.size() > kMaxEdges) {
    return Invalid("edges has ", edges.size(), " entries; it must have 2 to ", kMaxEdges);
  }
  for (size_t i = 1; i < edges.size(); ++i) {
    if (edges[i - 1] < edges[i]) continue;
    return Invalid("edges[", i, "] is ", edges[i], " after ", edges[i - 1],
                   "; the edges must rise");
  }
  return absl::OkStatus();
}

// The sum of 128 bits that four `words` of AddUpTallies stand for.
ExactNumber SumOfWords(std::span<const uint64_t> words) {
  absl::uint128 sum = 0;
  for (int i = 0; i < kWordsInTotal; ++i) sum += absl::uint128(words[i]) << (32 * i);
  return static_cast<ExactNumber>(absl::int128(sum));
}

class PairCounts final : public PairOperation {
 public:
  PairCounts(const Corpus& corpus, SearchSpec spec, const TensorSpec& queries,
             PairCountsTerms terms)
      : PairOperation(corpus, std::move(spec), queries), terms_(std::move(terms)) {}

  std::vector<TensorSpec> OutputSpecs() const override {
    return {{is_weighted() ? DataType::kFloat64 : DataType::kInt64, {bins() - 1}}};
  }

  std::vector<OutputRole> OutputRoles() const override { return {OutputRole::kCounts}; }

  // Weighted totals are rounded, so the totals of shares would add up to other bits.
  SearchOperationPtr Part(RowShare share) const override {
    if (is_weighted()) return nullptr;
    return std::make_shared<PairCounts>(corpus_, SpecOfPart(std::move(share)), QueriesSpec(),
                                        terms_);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device,
                                        std::span<const PlannedInput> /*inputs*/,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    ASSIGN_OR_RETURN(MemoryNeed need, PlanPages(device.facts()));
    const TensorSpec by_position{DataType::kFloat64, {PositionCount(*corpus_.snapshot())}};
    const TensorSpec by_query{DataType::kFloat64, {queries_}};
    size_t totals = bins() * kWordsInTotal * sizeof(uint64_t);
    for (const auto& [terms, weights] :
         {std::pair(terms_.point_weights, by_position),
          std::pair(terms_.query_weights, corpus_.own_positions() ? by_position : by_query)}) {
      if (!terms.is_given()) continue;
      RETURN_IF_ERROR(CheckFitsOneBuffer(weights, device.facts()));
      // The weights, and two generations of their remainders.
      need.device_bytes += 3 * weights.bytes();
      need.host_bytes += weights.bytes();
      totals *= MAX_LIMBS;
    }
    need.device_bytes += bins() * sizeof(double) + totals;
    need.host_bytes += totals + (is_weighted() ? 3 * by_position.bytes() : 0);
    return need;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(PairSearch search, PairSearch::Start(*this, queue, inputs));
    std::span<const ValuePtr> weight_inputs = search.other_inputs();
    ASSIGN_OR_RETURN(const Weights of_points,
                     ReadWeights(queue, search, terms_.point_weights, "point_weights",
                                 /*by_position=*/true, weight_inputs));
    ASSIGN_OR_RETURN(const Weights of_queries,
                     ReadWeights(queue, search, terms_.query_weights, "query_weights",
                                 corpus_.own_positions().has_value(), weight_inputs));
    ASSIGN_OR_RETURN(std::vector<ExactNumber> totals, Totals(queue, search, of_points, of_queries));
    RETURN_IF_ERROR(search.CheckPoints());

    // The first bin has the pairs that are nearer than the first edge.
    totals.erase(totals.begin());
    if (!spec_.space.rule().is_distance()) std::ranges::reverse(totals);
    const Shape shape = {bins() - 1};
    const Tensor counts =
        is_weighted() ? Tensor::Of(shape, std::vector<double>(totals.begin(), totals.end()))
                      : Tensor::Of(shape, std::vector<int64_t>(totals.begin(), totals.end()));
    return Outcome{{Value::Borrowing(counts)}, search.report()};
  }

 private:
  // The device has a bin for each edge. Its first takes the pairs that are nearer than every edge,
  // and is not returned.
  int64_t bins() const { return std::ssize(terms_.edges); }
  bool is_weighted() const {
    return terms_.point_weights.is_given() || terms_.query_weights.is_given();
  }
  size_t OwnBytesPerQuery(const DeviceFacts& /*facts*/) const override {
    return bins() * (terms_.point_weights.is_given() ? MAX_LIMBS : 1) * sizeof(int64_t) +
           sizeof(uint32_t);
  }

  // The largest sum in each bin, in ascending order.
  std::vector<double> BinLimits() const {
    const Space& space = spec_.space;
    std::vector<double> limits;
    for (const double edge : terms_.edges) {
      // A product is above an edge if it is at least the next number, and its sum is then smaller.
      const bool is_product = !space.rule().is_distance();
      limits.push_back(LimitOfRadius(space, is_product ? std::nextafter(edge, HUGE_VAL) : edge));
    }
    std::ranges::sort(limits);
    return limits;
  }

  // One side's weights. If they are an input, it takes that off the front of `inputs`.
  static absl::StatusOr<Weights> ReadWeights(CommandQueue& queue, const PairSearch& search,
                                             const WeightsTerms& terms, absl::string_view field,
                                             bool by_position, std::span<const ValuePtr>& inputs) {
    if (!terms.is_given()) return Weights{};
    ValuePtr values;
    if (terms.values) {
      values = inputs[0];
      inputs = inputs.subspan(1);
    }
    if (by_position) {
      ASSIGN_OR_RETURN(values, WeightsByPosition(queue, search.snapshot(), search.scope(), terms,
                                                 values, field));
    }
    return Weights::Of(queue, *values, field);
  }

  // The total of each bin. Weights of very different sizes have more bits than the limbs hold. The
  // pairs are then tallied again with the remainders, until what is left could change no total.
  absl::StatusOr<std::vector<ExactNumber>> Totals(CommandQueue& queue, PairSearch& search,
                                                  const Weights& of_points,
                                                  const Weights& of_queries) const {
    if (of_points.largest_remainder == 0 && of_queries.largest_remainder == 0) {
      return Tally(queue, search, of_points, of_queries);
    }
    ASSIGN_OR_RETURN(const std::vector<ExactNumber> pairs, Tally(queue, search, {}, {}));
    std::vector<ExactNumber> totals(bins());
    const auto could_matter = [&](ExactNumber weight_of_pair) {
      for (int64_t bin = 1; bin < bins(); ++bin) {
        if (pairs[bin] * weight_of_pair > kNegligibleShare * std::abs(totals[bin])) return true;
      }
      return false;
    };
    for (Weights points = of_points;;) {
      for (Weights queries = of_queries;;) {
        RETURN_IF_ERROR(queue.EndTile());
        ASSIGN_OR_RETURN(const std::vector<ExactNumber> part,
                         Tally(queue, search, points, queries));
        std::ranges::transform(totals, part, totals.begin(), std::plus());
        if (!could_matter(points.largest() * queries.largest_remainder)) break;
        ASSIGN_OR_RETURN(queries, queries.Remainders(queue));
      }
      if (!could_matter(points.largest_remainder * of_queries.largest())) return totals;
      ASSIGN_OR_RETURN(points, points.Remainders(queue));
    }
  }

  // The total of each bin, of as much of the weights as their limbs hold.
  absl::StatusOr<std::vector<ExactNumber>> Tally(CommandQueue& queue, PairSearch& search,
                                                 const Weights& of_points,
                                                 const Weights& of_queries) const {
    Sink sink{.numbers = {.weight_scale = of_points.scale,
                          .bins = static_cast<uint32_t>(bins()),
                          .limbs = of_points.limbs},
              .weights = of_points.values};
    ASSIGN_OR_RETURN(sink.bin_limits, UploadLimits(queue, spec_.space, BinLimits()));
    const size_t width = bins() * of_points.limbs;
    int64_t page = search.page_queries();
    size_t most_rows = std::max<size_t>(kMaxTallyBytes / (width * sizeof(int64_t)), 1);
    if (HasGpuShape(queue.facts()) && !is_weighted()) {
      // With many bins, a row for each query would take longer to clear than to fill.
      most_rows = std::bit_floor(std::min(most_rows, kSharedTallyRows));
      sink.numbers.ignored_query_bits = ~static_cast<uint32_t>(most_rows - 1);
    } else {
      page = std::min<int64_t>(page, most_rows);
    }
    const size_t word_count = width * of_queries.limbs * kWordsInTotal;
    ASSIGN_OR_RETURN(const Buffer totals, queue.Allocate(word_count * sizeof(uint64_t)));
    RETURN_IF_ERROR(queue.Fill(totals, 0));
    for (int64_t first = 0; first < queries_; first += page) {
      if (first > 0) RETURN_IF_ERROR(queue.EndTile());
      const int64_t count = std::min(page, queries_ - first);
      const int64_t rows = std::min<int64_t>(count, most_rows);
      sink.tallies = {};
      ASSIGN_OR_RETURN(sink.tallies, queue.Allocate(rows * width * sizeof(int64_t)));
      RETURN_IF_ERROR(queue.Fill(sink.tallies, 0));
      RETURN_IF_ERROR(search.Find(first, count, sink));
      RETURN_IF_ERROR(AddUp(queue, sink.tallies, first, rows, width, of_queries, totals));
    }
    ASSIGN_OR_RETURN(const std::vector<uint64_t> words, queue.Fetch<uint64_t>(totals, word_count));
    std::vector<ExactNumber> of_bins(bins());
    for (size_t i = 0; i < word_count / kWordsInTotal; ++i) {
      const size_t column = i / of_queries.limbs;
      const auto limbs_down = static_cast<int>(i % of_queries.limbs + column % of_points.limbs);
      const ExactNumber sum = SumOfWords(std::span(words).subspan(i * kWordsInTotal));
      of_bins[column / of_points.limbs] +=
          std::ldexp(sum, -LIMB_BITS * limbs_down) / of_points.scale / of_queries.scale;
    }
    return of_bins;
  }

  // Adds the `rows` of `tallies`, which are those of the queries from `first` on, to `totals`.
  absl::Status AddUp(CommandQueue& queue, const Buffer& tallies, int64_t first, size_t rows,
                     size_t width, const Weights& of_queries, const Buffer& totals) const {
    Buffer own;
    if (of_queries.values && corpus_.own_positions()) {
      const std::span positions = corpus_.own_positions()->As<int64_t>().subspan(first, rows);
      ASSIGN_OR_RETURN(own,
                       queue.Upload(std::vector<uint32_t>(positions.begin(), positions.end())));
    }
    const uint32_t rows_of_item = HasGpuShape(queue.facts()) ? 64 : 1024;
    return queue.Launch(Program("knn/radius/weights.cl"), "AddUpTallies",
                        ItemGrid(queue.facts(), width * CeilDiv(rows, rows_of_item)), tallies,
                        static_cast<uint32_t>(rows), static_cast<uint32_t>(width), rows_of_item,
                        of_queries.values, own, static_cast<uint64_t>(first), of_queries.scale,
                        of_queries.limbs, totals);
  }

  const PairCountsTerms terms_;
};

}  // namespace
}  // namespace clserve::knn

namespace clserve {

absl::StatusOr<OperationPtr> MakePairCounts(const knn::Corpus& corpus, const TensorSpec& queries,
                                            PairCountsTerms terms) {
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::PairOperation::Check(corpus, queries, terms.query_columns));
  RETURN_IF_ERROR(knn::CheckEdges(terms.edges));
  const IndexInfo* index = corpus.is_index() ? &corpus.snapshot()->info : nullptr;
  const int64_t rows = corpus.spec().count;
  const bool own = corpus.own_positions().has_value();
  RETURN_IF_ERROR(knn::CheckWeights(terms.point_weights, "point_weights", rows, index));
  RETURN_IF_ERROR(knn::CheckWeights(terms.query_weights, "query_weights",
                                    own ? rows : queries.shape[0], own ? index : nullptr));
  return std::make_shared<knn::PairCounts>(corpus, std::move(spec), queries, std::move(terms));
}

}  // namespace clserve
