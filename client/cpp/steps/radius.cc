// Questions about all the points within some distance: their lists, their counts, and pair counts.
#include <numeric>

#include "client/cpp/policy.h"
#include "client/cpp/search_batches.h"
#include "clserve/v1/radius.pb.h"

namespace clserve {
namespace client_internal {
namespace {

// What the steps for lists and for their lengths share.
struct Within {
  using Request = v1::RadiusRequest;
  using Response = v1::RadiusResponse;

  Within(Searched searched, Queries queries, const RadiusOptions& options)
      : search(SearchOf(std::move(searched), std::move(queries), options)), radius(options.radius) {
    search.radii = options.radii;
  }

  void Encode(Request& request, Exchange& exchange) const {
    search.Encode(request, exchange);
    if (radius) request.set_radius(*radius);
    if (search.radii) exchange.AddInput(*search.radii, *request.mutable_radii(), "radii");
  }

  Search search;
  std::optional<double> radius;
};

struct ListsStep : Within {
  using Result = RadiusResult;

  ListsStep(Searched searched, Queries queries, const RadiusOptions& options)
      : Within(std::move(searched), std::move(queries), options),
        sort(options.sort),
        distances(options.distances) {}

  void Encode(Request& request, Exchange& exchange) const {
    Within::Encode(request, exchange);
    request.set_unsorted(!sort);
    request.set_omit_distances(!distances);
  }

  void Decode(Response& response, Result& result, Exchange& exchange) const {
    exchange.AddOutput(*response.mutable_offsets(), result.offsets);
    exchange.AddOutput(*response.mutable_indices(), result.indices);
    if (distances) exchange.AddOutput(*response.mutable_distances(), result.distances.emplace());
    DecodeSearch(response, result, exchange);
    exchange.FailIfError(DecodeFetched(response, ElementsOf(response.indices()), result));
  }

  bool sort;
  bool distances;
};

template <typename Response>
void DecodeCounts(Response& response, CountsResult& result, Exchange& exchange) {
  exchange.AddOutput(*response.mutable_counts(), result.counts);
  DecodeSearch(response, result, exchange);
}

struct CountsStep : Within {
  using Result = CountsResult;

  void Encode(Request& request, Exchange& exchange) const {
    Within::Encode(request, exchange);
    request.set_counts_only(true);
    request.clear_fetch();
    request.clear_fetch_all();
  }

  static constexpr auto Decode = DecodeCounts<Response>;
};

struct PairCountsStep {
  using Request = v1::PairCountsRequest;
  using Response = v1::PairCountsResponse;
  using Result = CountsResult;

  static void EncodeWeights(const PairWeights& weights, v1::PairWeights& message, const char* field,
                            Exchange& exchange) {
    if (const auto* name = std::get_if<std::string>(&weights)) return message.set_attribute(*name);
    exchange.AddInput(std::get<Input>(weights), *message.mutable_values(), field);
  }

  void Encode(Request& request, Exchange& exchange) const {
    search.Encode(request, exchange);
    request.mutable_edges()->Add(options.edges.begin(), options.edges.end());
    if (options.point_weights) {
      EncodeWeights(*options.point_weights, *request.mutable_point_weights(), "point_weights",
                    exchange);
    }
    if (options.query_weights) {
      EncodeWeights(*options.query_weights, *request.mutable_query_weights(), "query_weights",
                    exchange);
    }
  }

  static constexpr auto Decode = DecodeCounts<Response>;

  Search search;
  PairCountsOptions options;
};

double CostOfCounts(int64_t end) { return kNeighbourBytes * end; }

// Counts for a few queries first, and gives up early if the lists are far too large for this host.
absl::Status CheckASample(const CountsStep& step, double entry_bytes, SearchBatches& batches) {
  std::vector<double> counts;
  for (int i = 0; i < kSampledQueries; ++i) {
    ASSIGN_OR_RETURN(const CountsResult one,
                     batches.Sample(step, (batches.total() - 1) * i / (kSampledQueries - 1)));
    counts.push_back(one.counts.tensor().At(0));
  }
  std::ranges::sort(counts);
  const double median = counts[kSampledQueries / 2];
  return CheckFitsThisHost(median * batches.total() * entry_bytes / kSampleMargin,
                           "going by a sample of the queries, the lists take over");
}

// Counts each query's neighbours. If their lists are to follow, `entry_bytes` is the size of one
// neighbour, and the count fails as soon as it shows that the lists would not fit this host.
absl::Status CountInBatches(const CountsStep& step, double entry_bytes, SearchBatches& batches,
                            CountsResult& whole) {
  double pairs = 0;
  return batches.ForEach(step, CostOfCounts, [&](int64_t first, const CountsResult& batch) {
    PlaceRows(batch.counts, first, batches.total(), whole.counts);
    const std::span<const int64_t> counts = batch.counts.tensor().As<int64_t>();
    pairs = std::accumulate(counts.begin(), counts.end(), pairs);
    RETURN_IF_ERROR(CheckFitsThisHost(
        pairs * entry_bytes,
        absl::StrCat("the lists of the first ", first + std::ssize(counts), " queries take")));
    const bool samples = entry_bytes > 0 && first == 0 && batches.total() >= kFewestSampledQueries;
    return samples ? CheckASample(step, entry_bytes, batches) : absl::OkStatus();
  });
}

absl::Status ListInBatches(const ListsStep& step, SearchBatches& batches, RadiusResult& whole) {
  CountsResult counted;
  const double least_entry_bytes = sizeof(int64_t) + (step.distances ? sizeof(float) : 0);
  RETURN_IF_ERROR(CountInBatches({step}, least_entry_bytes, batches, counted));
  const std::span<const int64_t> counts = counted.counts.tensor().As<int64_t>();
  whole.offsets.value = Tensor::Allocate({DataType::kInt64, {batches.total() + 1}});
  const std::span<int64_t> offsets = whole.offsets.tensor().As<int64_t>();
  offsets[0] = 0;
  std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);

  if (step.distances) whole.distances.emplace();
  JoinedLabels labels;
  const auto cost = [&](int64_t end) { return CostOfCounts(end) + kNeighbourBytes * offsets[end]; };
  RETURN_IF_ERROR(batches.ForEach(step, cost, [&](int64_t first, const RadiusResult& batch) {
    if (batch.indices.tensor().spec.elements() > offsets.back() - offsets[first]) {
      return absl::InternalError("the server sent longer lists than it had counted");
    }
    PlaceRows(batch.indices, offsets[first], offsets.back(), whole.indices);
    if (batch.distances && whole.distances) {
      PlaceRows(*batch.distances, offsets[first], offsets.back(), *whole.distances);
    }
    labels.Add(batch.ids, batch.attributes);
    return absl::OkStatus();
  }));
  whole.ids = labels.TakeIds();
  whole.attributes = labels.TakeAttributes();
  return absl::OkStatus();
}

absl::Status CountPairsInBatches(const PairCountsStep& step, SearchBatches& batches,
                                 CountsResult& whole) {
  const auto no_cost = [](int64_t /*end*/) { return 0.0; };
  std::vector<int64_t> sums;
  RETURN_IF_ERROR(batches.ForEach(step, no_cost, [&](int64_t /*first*/, const CountsResult& batch) {
    const std::span<const int64_t> counts = batch.counts.tensor().As<int64_t>();
    sums.resize(counts.size());
    std::ranges::transform(sums, counts, sums.begin(), std::plus());
    return absl::OkStatus();
  }));
  const Shape shape = {std::ssize(sums)};
  whole.counts.value = Tensor::Of(shape, std::move(sums));
  return absl::OkStatus();
}

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Radius(Searched searched, Queries queries, RadiusOptions options) {
  options.radii = CheckedIfAny(std::move(options.radii));
  return Append(Step::Of(
      ListsStep(CheckedSearched(std::move(searched)), CheckedIfAny(std::move(queries)), options)));
}

StepOutput Pipeline::RadiusCounts(Searched searched, Queries queries, RadiusOptions options) {
  options.radii = CheckedIfAny(std::move(options.radii));
  return Append(Step::Of(CountsStep{
      {CheckedSearched(std::move(searched)), CheckedIfAny(std::move(queries)), options}}));
}

StepOutput Pipeline::PairCounts(Searched searched, Queries queries, PairCountsOptions options) {
  for (std::optional<PairWeights>* weights : {&options.point_weights, &options.query_weights}) {
    if (auto* input = *weights ? std::get_if<Input>(&**weights) : nullptr) *input = Checked(*input);
  }
  Search search =
      SearchOf(CheckedSearched(std::move(searched)), CheckedIfAny(std::move(queries)), options);
  return Append(Step::Of(PairCountsStep{std::move(search), std::move(options)}));
}

absl::StatusOr<RadiusResult> Client::Radius(Searched searched, Queries queries,
                                            const RadiusOptions& options,
                                            const CallOptions& call) const {
  const ListsStep step(std::move(searched), std::move(queries), options);
  return RunSearch(*this, *session_, step, call, std::bind_front(ListInBatches, std::cref(step)));
}

absl::StatusOr<CountsResult> Client::RadiusCounts(Searched searched, Queries queries,
                                                  const RadiusOptions& options,
                                                  const CallOptions& call) const {
  const CountsStep step{{std::move(searched), std::move(queries), options}};
  return RunSearch(*this, *session_, step, call,
                   std::bind_front(CountInBatches, std::cref(step), /*entry_bytes=*/0));
}

absl::StatusOr<CountsResult> Client::PairCounts(Searched searched, Queries queries,
                                                const PairCountsOptions& options,
                                                const CallOptions& call) const {
  const PairCountsStep step{SearchOf(std::move(searched), std::move(queries), options), options};
  // Weighted counts are never divided, since each batch's sums would be rounded. Nor are those of
  // rows that are their own queries, as the response does not say how many there are.
  if (!step.search.queries || options.point_weights || options.query_weights) {
    return Compute(*session_, step, call);
  }
  return RunSearch(*this, *session_, step, call,
                   std::bind_front(CountPairsInBatches, std::cref(step)));
}

}  // namespace clserve
