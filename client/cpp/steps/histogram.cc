#include "client/cpp/steps/step.h"
#include "clserve/v1/histogram.pb.h"

namespace clserve {
namespace client_internal {
namespace {

struct HistogramStep {
  using Request = v1::HistogramRequest;
  using Response = v1::HistogramResponse;
  using Result = HistogramResult;

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(input, *request.mutable_input(), "input");
    if (const auto* integer = std::get_if<IntegerBins>(&options.binning)) {
      request.mutable_integer_bins()->set_count(integer->count);
      request.mutable_integer_bins()->set_offset(integer->offset);
      request.mutable_integer_bins()->set_range(integer->range);
    } else if (const auto* real = std::get_if<RealBins>(&options.binning)) {
      v1::RealBins& bins = *request.mutable_real_bins();
      bins.set_count(real->count);
      if (real->low) bins.set_low(static_cast<double>(*real->low));
      if (real->high) bins.set_high(static_cast<double>(*real->high));
      bins.set_low_remainder(RemainderOf(real->low.value_or(0)));
      bins.set_high_remainder(RemainderOf(real->high.value_or(0)));
    } else if (const auto* edges = std::get_if<Edges>(&options.binning)) {
      request.mutable_edges()->mutable_values()->Add(edges->values.begin(), edges->values.end());
      request.mutable_edges()->mutable_remainders()->Add(edges->remainders.begin(),
                                                         edges->remainders.end());
    }
    request.mutable_per_axis()->Add(options.per_axis.begin(), options.per_axis.end());
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_counts(), result.counts);
    result.edges.assign(response.edges().begin(), response.edges().end());
    result.edge_remainders.assign(response.edge_remainders().begin(),
                                  response.edge_remainders().end());
    result.below.assign(response.below().begin(), response.below().end());
    result.above.assign(response.above().begin(), response.above().end());
    result.nan.assign(response.nan().begin(), response.nan().end());
  }

  Input input;
  HistogramOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Histogram(Input input, HistogramOptions options) {
  return Add(Step::Of(HistogramStep{Checked(std::move(input)), std::move(options)}));
}

absl::StatusOr<HistogramResult> Client::Histogram(Input input, HistogramOptions options,
                                                  const CallOptions& call) const {
  return Compute(*session_, HistogramStep{std::move(input), std::move(options)}, call);
}

}  // namespace clserve
