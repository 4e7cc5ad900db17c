#include <google/protobuf/io/coded_stream.h>

#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/histogram.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

HistogramOptions DecodeOptions(const v1::HistogramRequest& request) {
  HistogramOptions options{.per_axis = ToVector(request.per_axis())};
  if (request.has_integer_bins()) {
    const v1::IntegerBins& bins = request.integer_bins();
    options.binning = IntegerBins{bins.count(), bins.offset(), bins.range()};
  } else if (request.has_real_bins()) {
    const v1::RealBins& bins = request.real_bins();
    options.binning = RealBins{bins.count(), IfPresent(bins.has_low(), bins.low()),
                               IfPresent(bins.has_high(), bins.high())};
  } else if (request.has_edges()) {
    options.binning = Edges{ToVector(request.edges().values())};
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

}  // namespace

absl::Status AddHistogramStep(const v1::HistogramRequest& request, v1::HistogramResponse& response,
                              PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(const TensorSpec input, pipeline.AddInput(request.input(), "input"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeHistogram(input, DecodeOptions(request))));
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
                        [&response](const Tensor& tensor) {
                          const std::span<const double> edges = tensor.As<double>();
                          response.mutable_edges()->Assign(edges.begin(), edges.end());
                        });
  return absl::OkStatus();
}

}  // namespace clserve
