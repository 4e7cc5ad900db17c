// The four operations and pipelines of them: their requests and their responses.
#include "client/cpp/client.h"
#include "client/cpp/exchange.h"
#include "client/cpp/methods.h"
#include "clserve/v1/compute.pb.h"
#include "proto/wire.h"

namespace clserve {
namespace client_internal {
namespace {

void Encode(const HistogramStep& step, v1::HistogramRequest& request, Exchange& exchange) {
  exchange.AddInput(step.input, *request.mutable_input(), "input");
  const HistogramOptions& options = step.options;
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

void Encode(const MultiplyStep& step, v1::MultiplyRequest& request, Exchange& exchange) {
  exchange.AddInput(step.a, *request.mutable_a(), "a");
  exchange.AddInput(step.b, *request.mutable_b(), "b");
  const MultiplyOptions& options = step.options;
  request.set_scale(options.scale);
  request.set_overflow(static_cast<v1::Overflow>(options.overflow));
  request.set_rounding(static_cast<v1::Rounding>(options.rounding));
  if (options.output_dtype) {
    request.set_output_dtype(static_cast<v1::DataType>(*options.output_dtype));
  }
}

void Encode(const SliceStep& step, v1::SliceRequest& request, Exchange& exchange) {
  exchange.AddInput(step.input, *request.mutable_input(), "input");
  const SliceOptions& options = step.options;
  request.mutable_begin()->Add(options.begin.begin(), options.begin.end());
  request.mutable_end()->Add(options.end.begin(), options.end.end());
  request.mutable_strides()->Add(options.strides.begin(), options.strides.end());
  request.set_begin_mask(options.begin_mask);
  request.set_end_mask(options.end_mask);
  request.set_ellipsis_mask(options.ellipsis_mask);
  request.set_new_axis_mask(options.new_axis_mask);
  request.set_shrink_axis_mask(options.shrink_axis_mask);
}

void Encode(const KnnStep& step, v1::KnnRequest& request, Exchange& exchange) {
  if (step.points) {
    exchange.AddInput(*step.points, *request.mutable_points(), "points");
    EncodeIndexOptions(step.index_options, *request.mutable_options());
  } else {
    exchange.AddHandle(step.index.info.name);
    request.set_index(step.index.info.name);
  }
  exchange.AddInput(step.queries, *request.mutable_queries(), "queries");
  const KnnOptions& options = step.options;
  request.set_k(options.k);
  if (options.max_distance) request.set_max_distance(*options.max_distance);
  request.mutable_query_columns()->Add(options.query_columns.begin(), options.query_columns.end());
  request.mutable_point_columns()->Add(options.point_columns.begin(), options.point_columns.end());
}

auto& RequestIn(v1::Step& wire, const HistogramStep& /*step*/) { return *wire.mutable_histogram(); }
auto& RequestIn(v1::Step& wire, const MultiplyStep& /*step*/) { return *wire.mutable_multiply(); }
auto& RequestIn(v1::Step& wire, const SliceStep& /*step*/) { return *wire.mutable_slice(); }
auto& RequestIn(v1::Step& wire, const KnnStep& /*step*/) { return *wire.mutable_knn(); }

void Encode(std::pair<const std::vector<Step>*, const std::vector<int>*> pipeline,
            v1::RunRequest& request, Exchange& exchange) {
  const auto [steps, returned] = pipeline;
  for (const Step& any : *steps) {
    std::visit(
        [&](const auto& step) { Encode(step, RequestIn(*request.add_steps(), step), exchange); },
        any);
  }
  request.mutable_return_steps()->Add(returned->begin(), returned->end());
  if (!returned->empty()) exchange.ExpectSteps(returned->size());
}

void Decode(v1::HistogramResponse& response, HistogramResult& result, Exchange& exchange) {
  exchange.AddOutput(*response.mutable_counts(), result.counts);
  result.edges.assign(response.edges().begin(), response.edges().end());
  result.edge_remainders.assign(response.edge_remainders().begin(),
                                response.edge_remainders().end());
  result.below.assign(response.below().begin(), response.below().end());
  result.above.assign(response.above().begin(), response.above().end());
  result.nan.assign(response.nan().begin(), response.nan().end());
}

void Decode(v1::MultiplyResponse& response, TensorResult& result, Exchange& exchange) {
  exchange.AddOutput(*response.mutable_product(), result.output);
}

void Decode(v1::SliceResponse& response, TensorResult& result, Exchange& exchange) {
  exchange.AddOutput(*response.mutable_output(), result.output);
}

void Decode(v1::KnnResponse& response, KnnResult& result, Exchange& exchange) {
  exchange.AddOutput(*response.mutable_indices(), result.indices);
  exchange.AddOutput(*response.mutable_distances(), result.distances);
  result.generation = response.generation();
  result.algorithm = static_cast<Algorithm>(response.algorithm());
  result.rescanned_queries = response.rescanned_queries();
}

void Decode(v1::RunResponse& response, RunResult& run, Exchange& exchange) {
  // Sized first, because the exchange points into the results.
  run.results.resize(response.results_size());
  for (int i = 0; i < response.results_size(); ++i) {
    v1::StepResult& step = *response.mutable_results(i);
    auto& result = run.results[i];
    if (step.has_multiply()) {
      Decode(*step.mutable_multiply(), result.emplace<TensorResult>(), exchange);
    } else if (step.has_slice()) {
      Decode(*step.mutable_slice(), result.emplace<TensorResult>(), exchange);
    } else if (step.has_knn()) {
      Decode(*step.mutable_knn(), result.emplace<KnnResult>(), exchange);
    } else {
      Decode(*step.mutable_histogram(), result.emplace<HistogramResult>(), exchange);
    }
  }
}

template <typename Request, typename Response, typename Result>
absl::StatusOr<Result> Compute(Session& session, const char* method, const auto& work,
                               const CallOptions& call) {
  return session.Retry(call, [&](Attempt& attempt) -> absl::StatusOr<Result> {
    Exchange exchange(attempt, call.keep);
    Request request;
    Encode(work, request, exchange);
    request.set_device(call.device);
    request.set_keep(call.keep);
    request.set_lease_seconds(call.lease.count());
    Response response;
    RETURN_IF_ERROR(exchange.Call(method, request, response, request.mutable_delivery()));
    Result result{.execution = DecodeExecution(response.execution())};
    Decode(response, result, exchange);
    RETURN_IF_ERROR(exchange.Collect());
    return result;
  });
}

absl::StatusOr<KnnResult> ComputeKnn(Session& session, const KnnStep& step,
                                     const CallOptions& call) {
  return Compute<v1::KnnRequest, v1::KnnResponse, KnnResult>(session, kKnnMethod, step, call);
}

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Add(Step step) {
  static std::atomic<uint64_t> last_step_id = 0;
  steps_.push_back(std::move(step));
  step_ids_.push_back(++last_step_id);
  return {.index = static_cast<int>(steps_.size()) - 1, .step_id = step_ids_.back()};
}

bool Pipeline::Owns(const StepOutput& output) const {
  return output.step_id == 0 || std::ranges::find(step_ids_, output.step_id) != step_ids_.end();
}

// The methods that add steps cannot fail, so Client::Run reports what this finds.
Input Pipeline::Checked(Input input) {
  const auto* output = std::get_if<StepOutput>(&input);
  if (output != nullptr && !Owns(*output)) has_foreign_output_ = true;
  return input;
}

StepOutput Pipeline::Histogram(Input input, HistogramOptions options) {
  return Add(HistogramStep{Checked(std::move(input)), std::move(options)});
}

StepOutput Pipeline::Multiply(Input a, Input b, MultiplyOptions options) {
  return Add(MultiplyStep{Checked(std::move(a)), Checked(std::move(b)), options});
}

StepOutput Pipeline::Slice(Input input, SliceOptions options) {
  return Add(SliceStep{Checked(std::move(input)), std::move(options)});
}

StepOutput Pipeline::Knn(Index index, Input queries, KnnOptions options) {
  return Add(
      KnnStep{std::move(index), std::nullopt, {}, Checked(std::move(queries)), std::move(options)});
}

StepOutput Pipeline::Knn(Input points, IndexOptions index_options, Input queries,
                         KnnOptions options) {
  return Add(KnnStep{{},
                     Checked(std::move(points)),
                     index_options,
                     Checked(std::move(queries)),
                     std::move(options)});
}

void Pipeline::Return(StepOutput step) {
  if (!Owns(step)) has_foreign_output_ = true;
  returned_.push_back(step.index);
}

absl::StatusOr<HistogramResult> Client::Histogram(Input input, HistogramOptions options,
                                                  const CallOptions& call) const {
  return Compute<v1::HistogramRequest, v1::HistogramResponse, HistogramResult>(
      *session_, kHistogramMethod, HistogramStep{std::move(input), std::move(options)}, call);
}

absl::StatusOr<TensorResult> Client::Multiply(Input a, Input b, MultiplyOptions options,
                                              const CallOptions& call) const {
  return Compute<v1::MultiplyRequest, v1::MultiplyResponse, TensorResult>(
      *session_, kMultiplyMethod, MultiplyStep{std::move(a), std::move(b), options}, call);
}

absl::StatusOr<TensorResult> Client::Slice(Input input, SliceOptions options,
                                           const CallOptions& call) const {
  return Compute<v1::SliceRequest, v1::SliceResponse, TensorResult>(
      *session_, kSliceMethod, SliceStep{std::move(input), std::move(options)}, call);
}

absl::StatusOr<KnnResult> Client::Knn(Index index, Input queries, KnnOptions options,
                                      const CallOptions& call) const {
  return ComputeKnn(*session_,
                    {std::move(index), std::nullopt, {}, std::move(queries), std::move(options)},
                    call);
}

absl::StatusOr<KnnResult> Client::Knn(Input points, IndexOptions index_options, Input queries,
                                      KnnOptions options, const CallOptions& call) const {
  return ComputeKnn(*session_,
                    {{}, std::move(points), index_options, std::move(queries), std::move(options)},
                    call);
}

absl::StatusOr<RunResult> Client::Run(const Pipeline& pipeline, const CallOptions& call) const {
  if (pipeline.has_foreign_output_) {
    return Invalid("a step's output can only be used with the pipeline that has the step");
  }
  return Compute<v1::RunRequest, v1::RunResponse, RunResult>(
      *session_, kRunMethod, std::pair(&pipeline.steps_, &pipeline.returned_), call);
}

}  // namespace clserve
