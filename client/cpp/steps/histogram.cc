#include "client/cpp/steps/step.h"
#include "clserve/v1/histogram.pb.h"

namespace clserve {
namespace client_internal {
namespace {

// For a HistogramRequest or a Binning.
void EncodeBins(const BinChoice& binning, auto& message) {
  if (const auto* integer = std::get_if<IntegerBins>(&binning)) {
    message.mutable_integer_bins()->set_count(integer->count);
    message.mutable_integer_bins()->set_offset(integer->offset);
    message.mutable_integer_bins()->set_range(integer->range);
  } else if (const auto* real = std::get_if<RealBins>(&binning)) {
    v1::RealBins& bins = *message.mutable_real_bins();
    bins.set_count(real->count);
    if (real->low) bins.set_low(static_cast<double>(*real->low));
    if (real->high) bins.set_high(static_cast<double>(*real->high));
    bins.set_low_remainder(RemainderOf(real->low.value_or(0)));
    bins.set_high_remainder(RemainderOf(real->high.value_or(0)));
  } else if (const auto* edges = std::get_if<Edges>(&binning)) {
    message.mutable_edges()->mutable_values()->Add(edges->values.begin(), edges->values.end());
    message.mutable_edges()->mutable_remainders()->Add(edges->remainders.begin(),
                                                       edges->remainders.end());
  }
}

void EncodeWeighting(const Weighting& weighting, auto& request, Exchange& exchange) {
  if (weighting.mask) exchange.AddInput(*weighting.mask, *request.mutable_mask(), "mask");
  if (weighting.weights) {
    exchange.AddInput(*weighting.weights, *request.mutable_weights(), "weights");
  }
}

struct HistogramStep {
  using Request = v1::HistogramRequest;
  using Response = v1::HistogramResponse;
  using Result = HistogramResult;

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(input, *request.mutable_input(), "input");
    EncodeBins(options.binning, request);
    EncodeWeighting(weighting, request, exchange);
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
  Weighting weighting;
  HistogramOptions options;
};

struct HistogramddStep {
  using Request = v1::HistogramddRequest;
  using Response = v1::HistogramddResponse;
  using Result = HistogramddResult;

  absl::Status Check() const {
    if (inputs.size() == 2 || inputs.size() == 3) return absl::OkStatus();
    return Invalid("inputs has ", inputs.size(), " entries; a histogram of several takes 2 or 3");
  }

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(inputs[0], *request.mutable_x(), "x");
    exchange.AddInput(inputs[1], *request.mutable_y(), "y");
    if (inputs.size() == 3) exchange.AddInput(inputs[2], *request.mutable_z(), "z");
    for (const BinChoice& binning : options.binning) EncodeBins(binning, *request.add_bins());
    EncodeWeighting(weighting, request, exchange);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_counts(), result.counts);
    for (const v1::Edges& edges : response.edges()) {
      result.edges.push_back({{edges.values().begin(), edges.values().end()},
                              {edges.remainders().begin(), edges.remainders().end()}});
    }
    result.outside = response.outside();
  }

  std::vector<Input> inputs;
  Weighting weighting;
  HistogramddOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

Weighting Pipeline::Checked(Weighting weighting) {
  return {CheckedIfAny(std::move(weighting.mask)), CheckedIfAny(std::move(weighting.weights))};
}

StepOutput Pipeline::Histogram(Input input, HistogramOptions options) {
  return WeightedHistogram(std::move(input), {}, std::move(options));
}

StepOutput Pipeline::WeightedHistogram(Input input, Weighting weighting, HistogramOptions options) {
  return Append(Step::Of(
      HistogramStep{Checked(std::move(input)), Checked(std::move(weighting)), std::move(options)}));
}

StepOutput Pipeline::Histogramdd(std::vector<Input> inputs, HistogramddOptions options,
                                 Weighting weighting) {
  for (Input& input : inputs) input = Checked(std::move(input));
  HistogramddStep step{std::move(inputs), Checked(std::move(weighting)), std::move(options)};
  first_error_.Update(step.Check());
  return Append(Step::Of(std::move(step)));
}

absl::StatusOr<HistogramResult> Client::Histogram(Input input, HistogramOptions options,
                                                  const CallOptions& call) const {
  return WeightedHistogram(std::move(input), {}, std::move(options), call);
}

absl::StatusOr<HistogramResult> Client::WeightedHistogram(Input input, Weighting weighting,
                                                          HistogramOptions options,
                                                          const CallOptions& call) const {
  return Compute(*session_,
                 HistogramStep{std::move(input), std::move(weighting), std::move(options)}, call);
}

absl::StatusOr<HistogramddResult> Client::Histogramdd(std::vector<Input> inputs,
                                                      HistogramddOptions options,
                                                      Weighting weighting,
                                                      const CallOptions& call) const {
  const HistogramddStep step{std::move(inputs), std::move(weighting), std::move(options)};
  RETURN_IF_ERROR(step.Check());
  return Compute(*session_, step, call);
}

}  // namespace clserve
