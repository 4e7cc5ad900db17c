#include "server/rpc/pipeline/codecs.h"

#include <google/protobuf/io/coded_stream.h>

#include "proto/wire.h"
#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/histogram.h"
#include "server/ops/knn/knn.h"
#include "server/ops/multiply/multiply.h"
#include "server/ops/slice/slice.h"

namespace clserve {
namespace {

template <typename Repeated>
auto ToVector(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

std::optional<double> IfPresent(bool present, double value) {
  return present ? std::optional(value) : std::nullopt;
}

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
  const int64_t total = pipeline.AddBins(std::max(counts.elements(), counts.shape.back()));
  if (total <= histogram::kMaxBins) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("this step brings the bins to ", total,
                                                   "; a request may have at most ",
                                                   histogram::kMaxBins, " bins in all"));
}

absl::Status Add(const v1::HistogramRequest& request, v1::HistogramResponse& response,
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

absl::Status Add(const v1::MultiplyRequest& request, v1::MultiplyResponse& response,
                 PipelineCall& pipeline) {
  MultiplyOptions options;
  if (request.has_scale()) options.scale = request.scale();
  ASSIGN_OR_RETURN(options.overflow,
                   DecodeEnum(request.overflow(), options.overflow, Overflow::kWrap, "overflow"));
  ASSIGN_OR_RETURN(options.rounding,
                   DecodeEnum(request.rounding(), options.rounding, Rounding::kToZero, "rounding"));
  if (request.output_dtype() != v1::DATA_TYPE_UNSPECIFIED) {
    ASSIGN_OR_RETURN(options.output_dtype, DecodeEnum(request.output_dtype(), DataType::kUint8,
                                                      DataType::kFloat64, "output_dtype"));
  }
  ASSIGN_OR_RETURN(const TensorSpec a, pipeline.AddInput(request.a(), "a"));
  ASSIGN_OR_RETURN(const TensorSpec b, pipeline.AddInput(request.b(), "b"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeMultiply(a, b, options)));
  return pipeline.ReturnValue(*response.mutable_product());
}

absl::Status Add(const v1::SliceRequest& request, v1::SliceResponse& response,
                 PipelineCall& pipeline) {
  const SliceOptions options{
      .begin = ToVector(request.begin()),
      .end = ToVector(request.end()),
      .strides = ToVector(request.strides()),
      .begin_mask = static_cast<uint64_t>(request.begin_mask()),
      .end_mask = static_cast<uint64_t>(request.end_mask()),
      .ellipsis_mask = static_cast<uint64_t>(request.ellipsis_mask()),
      .new_axis_mask = static_cast<uint64_t>(request.new_axis_mask()),
      .shrink_axis_mask = static_cast<uint64_t>(request.shrink_axis_mask()),
  };
  ASSIGN_OR_RETURN(const TensorSpec input, pipeline.AddInput(request.input(), "input"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeSlice(input, options)));
  return pipeline.ReturnValue(*response.mutable_output());
}

absl::Status Add(const v1::KnnRequest& request, v1::KnnResponse& response, PipelineCall& pipeline) {
  const KnnOptions options{request.k(),
                           IfPresent(request.has_max_distance(), request.max_distance())};
  if (request.index().empty() != request.has_points()) {
    return Invalid(
        request.has_points() ? "index and points are both set" : "neither index nor points is set",
        "; give one of them");
  }
  if (request.has_points()) {
    ASSIGN_OR_RETURN(const IndexOptions index_options, DecodeIndexOptions(request.options()));
    ASSIGN_OR_RETURN(const TensorSpec points, pipeline.AddInput(request.points(), "points"));
    ASSIGN_OR_RETURN(const TensorSpec queries, pipeline.AddInput(request.queries(), "queries"));
    RETURN_IF_ERROR(
        pipeline.SetOperation(MakePointsSearch(points, index_options, queries, options)));
  } else {
    if (request.options().ByteSizeLong() != 0) {
      return Invalid("options is set beside index; an index keeps the options it was made with");
    }
    ASSIGN_OR_RETURN(const BuiltIndex index, pipeline.FindIndex(request.index()));
    ASSIGN_OR_RETURN(const TensorSpec queries, pipeline.AddInput(request.queries(), "queries"));
    RETURN_IF_ERROR(pipeline.SetOperation(MakeIndexSearch(index.index, queries, options)));
    response.set_generation(index.info.generation);
  }
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_indices()));
  RETURN_IF_ERROR(pipeline.ReturnValue(*response.mutable_distances()));
  pipeline.ReturnDetails([&response](const std::any& details) {
    const auto& report = std::any_cast<const KnnReport&>(details);
    response.set_algorithm(static_cast<v1::Algorithm>(report.algorithm));
    response.set_rescanned_queries(report.rescanned_queries);
  });
  return absl::OkStatus();
}

}  // namespace

absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline) {
  if (step.has_histogram()) return Add(step.histogram(), *result.mutable_histogram(), pipeline);
  if (step.has_multiply()) return Add(step.multiply(), *result.mutable_multiply(), pipeline);
  if (step.has_slice()) return Add(step.slice(), *result.mutable_slice(), pipeline);
  if (step.has_knn()) return Add(step.knn(), *result.mutable_knn(), pipeline);
  return absl::InternalError("the operation has no line in server/rpc/pipeline/codecs.cc");
}

}  // namespace clserve
