#include <google/protobuf/io/coded_stream.h>

#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/histogram.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

absl::StatusOr<RealBins> DecodeBins(const v1::RealBins& message) {
  RealBins bins{message.count()};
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

// From the operation's output kHistogramEdges.
void EncodeEdges(const Tensor& edges, v1::HistogramResponse& response) {
  const std::span<const double> values = edges.As<double>().first(edges.spec.shape[1]);
  const std::span<const double> remainders = edges.As<double>().subspan(values.size());
  response.mutable_edges()->Assign(values.begin(), values.end());
  if (std::any_of(remainders.begin(), remainders.end(), [](double rest) { return rest != 0; })) {
    response.mutable_edge_remainders()->Assign(remainders.begin(), remainders.end());
  }
}

absl::StatusOr<HistogramOptions> DecodeOptions(const v1::HistogramRequest& request) {
  HistogramOptions options{.per_axis = ToVector(request.per_axis())};
  if (request.has_integer_bins()) {
    const v1::IntegerBins& bins = request.integer_bins();
    options.binning = IntegerBins{bins.count(), bins.offset(), bins.range()};
  } else if (request.has_real_bins()) {
    ASSIGN_OR_RETURN(options.binning, DecodeBins(request.real_bins()));
  } else if (request.has_edges()) {
    options.binning =
        Edges{ToVector(request.edges().values()), ToVector(request.edges().remainders())};
  }
  return options;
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
  ASSIGN_OR_RETURN(HistogramOptions options, DecodeOptions(request));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeHistogram(input, std::move(options))));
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
  pipeline.ReturnFields(kHistogramEdges, pipeline.OutputSpec(kHistogramEdges).bytes(),
                        [&response](const Tensor& tensor) { EncodeEdges(tensor, response); });
  return absl::OkStatus();
}

const CodecRegistration kHistogramCodec(AddHistogramStep);

}  // namespace
}  // namespace clserve
