// The device tallies each query's pairs by bin, in integers, and the host adds the queries up in
// their order. So weighted counts too have the same bits however the pairs were found.

#include <bit>
#include <cmath>

#include "common/parallel.h"
#include "server/base/id_issuer.h"
#include "server/opencl/device.h"
#include "server/ops/knn/radius/pair_search.h"
#include "server/ops/knn/radius/radius.h"
#include "server/ops/knn/segments/key_columns.h"
#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {
namespace {

constexpr size_t kMaxEdges = 65537;
// A weight is cut into at most this many integers of LIMB_BITS, so its bits below 2^-120 of the
// largest weight are dropped.
constexpr int kMaxLimbs = 4;
// The tallies of a page, which the host reads, take at most this.
constexpr size_t kMaxTallyBytes = 16 * kMiB;
// With this many rows of tallies, a GPU's queries seldom add to the same one at once.
constexpr size_t kSharedTallyRows = 4096;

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

// `rows` is how many values there must be. `index` is null if there can be no attribute.
absl::Status CheckWeights(const WeightsTerms& weights, absl::string_view field, int64_t rows,
                          const IndexInfo* index) {
  if (const TensorSpec wanted{DataType::kFloat64, {rows}};
      weights.values && *weights.values != wanted) {
    return Invalid(field, " is ", weights.values->ToString(), "; it must be ", wanted.ToString());
  }
  if (!weights.attribute) return absl::OkStatus();
  if (index == nullptr) {
    return Invalid(field, " names an attribute, which only an index's rows have");
  }
  const auto found = index->attribute_types.find(*weights.attribute);
  if (found == index->attribute_types.end() || found->second > SeriesType::kFloat64) {
    return Invalid(field, ": the index has no attribute of numbers called ",
                   QuoteForMessage(*weights.attribute));
  }
  return absl::OkStatus();
}

absl::Status CheckFinite(std::span<const double> weights, absl::string_view field) {
  if (std::ranges::all_of(weights, [](double weight) { return std::isfinite(weight); })) {
    return absl::OkStatus();
  }
  return Invalid(field, " has a NaN or an infinity; every weight must be finite");
}

// The float64 weight at each position of `snapshot`, which is 0 for rows outside `scope`. Without
// an attribute, `values` has one for each live row.
absl::StatusOr<Tensor> WeightsByPosition(const Snapshot& snapshot, const Scope& scope,
                                         const WeightsTerms& terms, std::span<const double> values,
                                         absl::string_view field, CommandQueue& queue) {
  Budget& budget = queue.device().host_budget();
  const int64_t positions = PositionCount(snapshot);
  ASSIGN_OR_RETURN(const Tensor weights, AllocateTensor({DataType::kFloat64, {positions}}, budget));
  std::span<double> rest = weights.As<double>();
  std::ranges::fill(rest, 0);
  size_t next_value = 0;
  bool any_missing = false;
  for (size_t i = 0; i < snapshot.segments.size(); ++i) {
    const LiveSegment& part = snapshot.segments[i];
    const Attributes& attributes = part.labels->attributes;
    const auto series = terms.attribute ? attributes.find(*terms.attribute) : attributes.end();
    RowSet matching = part.live;
    if (!scope.segments.empty()) {
      ASSIGN_OR_RETURN(matching,
                       scope.segments[i].matching.OnHost(*part.labels, budget, EndingTiles(queue)));
    }
    part.live.ForEach([&](int64_t row) {
      const size_t number = next_value++;
      if (!matching.Contains(row)) return;
      if (!terms.attribute) {
        rest[row] = values[number];
      } else if (series == attributes.end() || !series->second.Has(row)) {
        any_missing = true;
      } else if (series->second.type == SeriesType::kInt64) {
        rest[row] = static_cast<double>(series->second.Int64At(row));
      } else {
        rest[row] = series->second.Float64At(row);
      }
    });
    rest = rest.subspan(part.live.size());
  }
  if (any_missing) {
    return Invalid(field, ": some rows lack the attribute ",
                   QuoteForMessage(terms.attribute.value_or("")), "; leave them out with a filter");
  }
  RETURN_IF_ERROR(CheckFinite(weights.As<double>(), field));
  return weights;
}

// Sets the scale of the weights, and as few limbs as hold them all exactly.
void ChooseLimbs(std::span<const double> weights, SinkArguments& numbers) {
  constexpr int kFractionBits = std::numeric_limits<double>::digits - 1;
  constexpr int kBias = std::numeric_limits<double>::max_exponent - 1;
  // Every weight is below 2^high, and a multiple of 2^low. The least `high` keeps the scale finite.
  int high = -960;
  int low = INT_MAX;
  for (const double weight : weights) {
    if (weight == 0) continue;
    // The weight's size is `digits` times 2^`exponent`. Taking it apart by its bits is many times
    // faster than std::frexp.
    const auto bits = std::bit_cast<uint64_t>(std::abs(weight));
    const int biased = std::max(static_cast<int>(bits >> kFractionBits), 1);
    const uint64_t digits = bits - (static_cast<uint64_t>(biased - 1) << kFractionBits);
    const int exponent = biased - kBias - kFractionBits;
    high = std::max(high, exponent + static_cast<int>(std::bit_width(digits)));
    low = std::min(low, exponent + std::countr_zero(digits));
  }
  numbers.weight_scale = std::ldexp(1.0, LIMB_BITS - high);
  numbers.limbs = low == INT_MAX ? 1 : std::min(CeilDiv(high - low, LIMB_BITS), kMaxLimbs);
}

// Adds each row of `tallies`, times its weight, to `totals`, in the order of the rows.
void AddRows(std::span<const int64_t> tallies, std::span<const double> weights,
             std::span<ExactNumber> totals) {
  // A total is slow to load and store, so it takes in several rows at a time.
  constexpr size_t kRowsAtOnce = 32;
  const size_t width = totals.size();
  ForEachRun(width, tallies.size_bytes(), [&](size_t begin, size_t end) {
    // Threads that wrote to neighbouring totals would fight over their cache lines.
    std::vector<ExactNumber> own(totals.data() + begin, totals.data() + end);
    for (size_t first = 0; first < weights.size(); first += kRowsAtOnce) {
      const size_t last = std::min(first + kRowsAtOnce, weights.size());
      for (size_t column = begin; column < end; ++column) {
        ExactNumber total = own[column - begin];
        for (size_t row = first; row < last; ++row) {
          total += ExactNumber{weights[row]} * tallies[row * width + column];
        }
        own[column - begin] = total;
      }
    }
    std::ranges::copy(own, totals.data() + begin);
  });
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

  // Weighted totals are rounded as each query is added, so totals of shares would have other bits.
  SearchOperationPtr Part(RowShare share) const override {
    if (is_weighted()) return nullptr;
    return std::make_shared<PairCounts>(corpus_, SpecOfPart(std::move(share)), QueriesSpec(),
                                        terms_);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device,
                                        std::span<const PlannedInput> /*inputs*/,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    ASSIGN_OR_RETURN(MemoryNeed need, PlanPages(device.facts()));
    const TensorSpec weights{DataType::kFloat64, {PositionCount(*corpus_.snapshot())}};
    need.device_bytes += bins() * sizeof(double);
    if (terms_.point_weights.is_given()) {
      RETURN_IF_ERROR(CheckFitsOneBuffer(weights, device.facts()));
      need.device_bytes += weights.bytes();
    }
    if (is_weighted()) need.host_bytes += 3 * weights.bytes() + queries_ * sizeof(double);
    return need;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(PairSearch search, PairSearch::Start(*this, queue, inputs));
    Sink sink{.numbers = {.weight_scale = 1, .bins = static_cast<uint32_t>(bins()), .limbs = 1}};
    ASSIGN_OR_RETURN(sink.bin_limits, UploadLimits(queue, spec_.space, BinLimits()));
    std::span<const ValuePtr> weight_inputs = search.other_inputs();
    if (terms_.point_weights.is_given()) {
      ASSIGN_OR_RETURN(const Tensor weights,
                       ReadWeights(queue, search, terms_.point_weights, "point_weights",
                                   /*by_position=*/true, weight_inputs));
      ChooseLimbs(weights.As<double>(), sink.numbers);
      ASSIGN_OR_RETURN(sink.weights, Value::OnHost(weights)->On(queue));
    }
    std::optional<Tensor> query_weights;
    if (terms_.query_weights.is_given()) {
      ASSIGN_OR_RETURN(query_weights,
                       ReadWeights(queue, search, terms_.query_weights, "query_weights",
                                   corpus_.own_positions().has_value(), weight_inputs));
    }
    ASSIGN_OR_RETURN(std::vector<ExactNumber> totals, Tally(queue, search, sink, query_weights));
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
    return bins() * (terms_.point_weights.is_given() ? kMaxLimbs : 1) * sizeof(int64_t);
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
  absl::StatusOr<Tensor> ReadWeights(CommandQueue& queue, const PairSearch& search,
                                     const WeightsTerms& terms, absl::string_view field,
                                     bool by_position, std::span<const ValuePtr>& inputs) const {
    Tensor values = Tensor::Of<double>({0}, {});
    if (terms.values) {
      ASSIGN_OR_RETURN(values, ReadToHost(queue, *inputs[0]));
      inputs = inputs.subspan(1);
    }
    if (by_position) {
      return WeightsByPosition(search.snapshot(), search.scope(), terms, values.As<double>(), field,
                               queue);
    }
    RETURN_IF_ERROR(CheckFinite(values.As<double>(), field));
    return values;
  }

  // The total of each bin.
  absl::StatusOr<std::vector<ExactNumber>> Tally(CommandQueue& queue, PairSearch& search, Sink sink,
                                                 const std::optional<Tensor>& query_weights) const {
    const size_t limbs = sink.numbers.limbs;
    const size_t width = bins() * limbs;
    int64_t page = search.page_queries();
    size_t most_rows = std::max<size_t>(kMaxTallyBytes / (width * sizeof(int64_t)), 1);
    if (HasGpuShape(queue.facts()) && !is_weighted()) {
      // A GPU would find the pairs faster than the host could add up a row for each query.
      most_rows = std::bit_floor(std::min(most_rows, kSharedTallyRows));
      sink.numbers.ignored_query_bits = ~static_cast<uint32_t>(most_rows - 1);
    } else {
      page = std::min<int64_t>(page, most_rows);
    }
    std::vector<ExactNumber> of_limbs(width);
    const Tensor on_host = Tensor::Allocate(
        {DataType::kInt64, {static_cast<int64_t>(std::min<size_t>(page, most_rows) * width)}});
    for (int64_t first = 0; first < queries_; first += page) {
      if (first > 0) RETURN_IF_ERROR(queue.EndTile());
      const int64_t count = std::min(page, queries_ - first);
      const int64_t rows = std::min<int64_t>(count, most_rows);
      sink.tallies = {};
      ASSIGN_OR_RETURN(sink.tallies, queue.Allocate(rows * width * sizeof(int64_t)));
      RETURN_IF_ERROR(queue.Fill(sink.tallies, 0));
      RETURN_IF_ERROR(search.Find(first, count, sink));
      RETURN_IF_ERROR(queue.Read(sink.tallies, 0, on_host.data.Sub(0, sink.tallies.size())));
      std::vector<double> weights(rows, 1);
      for (int64_t i = 0; query_weights && i < rows; ++i)
        weights[i] = WeightOfQuery(*query_weights, first + i);
      RETURN_IF_ERROR(queue.Finish());
      AddRows(on_host.As<int64_t>().first(rows * width), weights, of_limbs);
    }
    std::vector<ExactNumber> totals(bins());
    for (size_t j = 0; j < width; ++j) {
      const int shift = -LIMB_BITS * static_cast<int>(j % limbs);
      totals[j / limbs] += std::ldexp(of_limbs[j], shift) / sink.numbers.weight_scale;
    }
    return totals;
  }

  double WeightOfQuery(const Tensor& weights, int64_t query) const {
    const std::optional<Tensor>& own = corpus_.own_positions();
    return weights.As<double>()[own ? own->As<int64_t>()[query] : query];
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
