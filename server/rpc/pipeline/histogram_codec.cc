#include <google/protobuf/io/coded_stream.h>

#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/histogram.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

absl::StatusOr<RealBins> DecodeBins(const v1::RealBins& message) {
  RealBins bins{.count = message.count(), .outer_edges_suffice = message.outer_edges_suffice()};
  if (message.has_low() || message.low_remainder() != 0) {
    ASSIGN_OR_RETURN(bins.low, histogram::WithRemainder(message.low(), message.low_remainder(),
                                                        "real_bins.low_remainder"));
  }
  if (message.has_high() || message.high_remainder() != 0) {
    ASSIGN_OR_RETURN(bins.high, histogram::WithRemainder(message.high(), message.high_remainder(),
                                                         "real_bins.high_remainder"));
  }
  return bins;
}

// For a HistogramRequest or a Binning.
template <typename Bins>
absl::StatusOr<BinChoice> DecodeBinChoice(const Bins& message) {
  if (message.has_integer_bins()) {
    const v1::IntegerBins& bins = message.integer_bins();
    return IntegerBins{bins.count(), bins.offset(), bins.range()};
  }
  if (message.has_real_bins()) return DecodeBins(message.real_bins());
  if (!message.has_edges()) return BinChoice();
  return Edges{ToVector(message.edges().values()), ToVector(message.edges().remainders())};
}

template <typename Request>
absl::StatusOr<WeightingSpecs> AddWeighting(const Request& request, PipelineCall& pipeline) {
  WeightingSpecs specs;
  if (request.has_mask()) {
    ASSIGN_OR_RETURN(specs.mask, pipeline.AddInput(request.mask(), "mask"));
  }
  if (request.has_weights()) {
    ASSIGN_OR_RETURN(specs.weights, pipeline.AddInput(request.weights(), "weights"));
  }
  return specs;
}

// `output` is laid out as kHistogramEdges is.
void ReturnEdges(int output, google::protobuf::RepeatedField<double>* values_field,
                 google::protobuf::RepeatedField<double>* remainders_field,
                 PipelineCall& pipeline) {
  pipeline.ReturnFields(output, pipeline.OutputSpec(output).bytes(), [=](const Tensor& edges) {
    const std::span<const double> values = edges.As<double>().first(edges.spec.shape[1]);
    const std::span<const double> remainders = edges.As<double>().subspan(values.size());
    values_field->Assign(values.begin(), values.end());
    if (std::any_of(remainders.begin(), remainders.end(), [](double rest) { return rest != 0; })) {
      remainders_field->Assign(remainders.begin(), remainders.end());
    }
  });
}

absl::Status CheckBinsOfAllSteps(PipelineCall& pipeline) {
  const TensorSpec& counts = pipeline.OutputSpec(kHistogramCounts);
  // Edges are made even for no histograms.
  const int64_t total =
      pipeline.AddToTotal("bins", std::max(counts.elements(), counts.shape.back()));
  if (total <= histogram::kMaxBins) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("this step brings the bins to ", total,
                                                   "; a request may have at most ",
                                                   histogram::kMaxBins, " bins in all"));
}

absl::Status AddHistogramStep(const v1::HistogramRequest& request, v1::HistogramResponse& response,
                              PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(const TensorSpec input, pipeline.AddInput(request.input(), "input"));
  ASSIGN_OR_RETURN(const WeightingSpecs weighting, AddWeighting(request, pipeline));
  HistogramOptions options{.per_axis = ToVector(request.per_axis())};
  ASSIGN_OR_RETURN(options.binning, DecodeBinChoice(request));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeHistogram(input, std::move(options), weighting)));
  RETURN_IF_ERROR(CheckBinsOfAllSteps(pipeline));
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_counts()));

  const TensorSpec& uncounted = pipeline.OutputSpec(kHistogramUncounted);
  const int64_t largest_count = input.elements() / std::max<int64_t>(uncounted.shape[0], 1);
  pipeline.ReturnFields(
      kHistogramUncounted,
      uncounted.elements() * google::protobuf::io::CodedOutputStream::VarintSize64(largest_count),
      [&response](const Tensor& tensor) {
        const std::span<const uint64_t> counts = tensor.As<uint64_t>();
        for (size_t i = 0; i < counts.size(); i += 3) {
          response.add_below(counts[i]);
          response.add_above(counts[i + 1]);
          response.add_nan(counts[i + 2]);
        }
      });
  ReturnEdges(kHistogramEdges, response.mutable_edges(), response.mutable_edge_remainders(),
              pipeline);
  return absl::OkStatus();
}

absl::Status AddHistogramddStep(const v1::HistogramddRequest& request,
                                v1::HistogramddResponse& response, PipelineCall& pipeline) {
  std::vector<TensorSpec> inputs;
  ASSIGN_OR_RETURN(inputs.emplace_back(), pipeline.AddInput(request.x(), "x"));
  ASSIGN_OR_RETURN(inputs.emplace_back(), pipeline.AddInput(request.y(), "y"));
  if (request.has_z()) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), pipeline.AddInput(request.z(), "z"));
  }
  ASSIGN_OR_RETURN(const WeightingSpecs weighting, AddWeighting(request, pipeline));
  HistogramddOptions options;
  for (const v1::Binning& bins : request.bins()) {
    ASSIGN_OR_RETURN(options.binning.emplace_back(), DecodeBinChoice(bins));
  }
  RETURN_IF_ERROR(pipeline.SetOperation(MakeHistogramdd(inputs, std::move(options), weighting)));
  RETURN_IF_ERROR(CheckBinsOfAllSteps(pipeline));
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_counts()));

  pipeline.ReturnFields(kHistogramUncounted, sizeof(uint64_t), [&response](const Tensor& tensor) {
    for (const uint64_t count : tensor.As<uint64_t>()) {
      response.set_outside(response.outside() + count);
    }
  });
  for (int i = 0; i < std::ssize(inputs); ++i) {
    v1::Edges& edges = *response.add_edges();
    ReturnEdges(kHistogramEdges + i, edges.mutable_values(), edges.mutable_remainders(), pipeline);
  }
  return absl::OkStatus();
}

const CodecRegistration kHistogramCodec(AddHistogramStep);
const CodecRegistration kHistogramddCodec(AddHistogramddStep);

}  // namespace
}  // namespace clserve
