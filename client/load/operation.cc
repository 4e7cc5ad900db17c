#include "client/load/operation.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "client/load/knn_operation.h"
#include "common/status_macros.h"
#include "reference/arithmetic.h"
#include "reference/histogram.h"
#include "reference/slice.h"

namespace clserve::load {
namespace {

// Large inputs get fewer cases, as each takes memory and a run of the reference.
constexpr size_t kMaxCases = 4;
constexpr size_t kBytesOfAllCases = 8 * kMiB;

HistogramOptions BinningFor(const WorkloadOptions& options) {
  if (options.bins == 0) return {};
  const DataType type = options.input.dtype;
  if (IsFloat(type) || SizeOf(type) > 4) {
    const double bound = IsFloat(type) ? 4 : 0x1p64;
    return {.binning = RealBins{options.bins, -bound, bound}};
  }
  const int64_t range = int64_t{1} << (8 * SizeOf(type));
  return {.binning = IntegerBins{options.bins, IsSigned(type) ? -range / 2 : 0, range}};
}

// Integers are scaled back into their range, or nearly every product would saturate.
MultiplyOptions ScalingFor(DataType type) {
  return {.scale = IsFloat(type) ? 1 : 1 / (std::exp2(8 * SizeOf(type)) - 1)};
}

// The middle half of the first two axes.
struct Crop {
  explicit Crop(TensorSpec input) : output(std::move(input)) {
    for (int64_t& size : std::span(output.shape).first(std::min(output.rank(), 2))) {
      options.begin.push_back(size / 4);
      options.end.push_back(size - size / 4);
      size -= 2 * (size / 4);
    }
  }

  TensorSpec output;
  SliceOptions options;
};

absl::StatusOr<Answer> AnswerOf(absl::StatusOr<TensorResult> result) {
  if (!result.ok()) return std::move(result).status();
  return Answer{{std::move(result->output)}, std::move(result->execution)};
}

absl::StatusOr<Answer> AnswerOf(absl::StatusOr<HistogramResult> result) {
  if (!result.ok()) return std::move(result).status();
  return Answer{{std::move(result->counts)}, std::move(result->execution)};
}

using Tensors = std::vector<Tensor>;

// An operation with one output, all of which a reference gives.
struct Recipe {
  std::vector<TensorSpec> inputs;
  std::function<absl::StatusOr<Answer>(const Request&)> call;
  std::function<Tensor(const Tensors&)> expect;
};

Recipe RecipeFor(const std::string& name, const WorkloadOptions& options) {
  const TensorSpec& input = options.input;
  const HistogramOptions bins = BinningFor(options);
  const MultiplyOptions scale = ScalingFor(input.dtype);
  const Crop crop(input);
  if (name == "histogram") {
    return {
        {input},
        [=](const Request& r) { return AnswerOf(r.client.Histogram(r.inputs[0], bins, r.call)); },
        [=](const Tensors& in) { return reference::Histogram(in[0], bins).counts; }};
  }
  if (name == "multiply") {
    return {{input, input},
            [=](const Request& r) {
              return AnswerOf(r.client.Multiply(r.inputs[0], r.inputs[1], scale, r.call));
            },
            [=](const Tensors& in) { return reference::Multiply(in[0], in[1], scale); }};
  }
  if (name == "slice") {
    return {{input},
            [=](const Request& r) {
              return AnswerOf(r.client.Slice(r.inputs[0], crop.options, r.call));
            },
            [=](const Tensors& in) { return reference::Slice(in[0], crop.options); }};
  }
  if (name == "pipeline") {
    const auto call = [=](const Request& r) -> absl::StatusOr<Answer> {
      Pipeline pipeline;
      const StepOutput cropped = pipeline.Slice(r.inputs[0], crop.options);
      pipeline.Histogram(pipeline.Multiply(cropped, r.inputs[1], scale), bins);
      ASSIGN_OR_RETURN(RunResult run, r.client.Run(pipeline, r.call));
      if (run.results.size() != 1 || !std::holds_alternative<HistogramResult>(run.results[0])) {
        return absl::InternalError("the pipeline did not return one histogram");
      }
      return Answer{{std::get<HistogramResult>(run.results[0]).counts}, std::move(run.execution)};
    };
    const auto expect = [=](const Tensors& in) {
      const Tensor cropped = reference::Slice(in[0], crop.options);
      return reference::Histogram(reference::Multiply(cropped, in[1], scale), bins).counts;
    };
    return {{input, crop.output}, call, expect};
  }
  const auto transfer = [](const Request& r) -> absl::StatusOr<Answer> {
    Answer answer{.outputs = {Output{}}};
    if (const auto* remote = std::get_if<RemoteTensor>(r.inputs.data())) {
      ASSIGN_OR_RETURN(answer.outputs[0].value, r.client.Download(*remote, r.call));
    } else {
      ASSIGN_OR_RETURN(answer.outputs[0].value,
                       r.client.Upload(std::get<Tensor>(r.inputs[0]), r.call));
    }
    return answer;
  };
  return {{input}, transfer, [](const Tensors& in) { return in[0]; }};
}

class WhollyChecked final : public Operation {
 public:
  WhollyChecked(Recipe recipe, Random& random)
      : Operation(recipe.inputs, random), recipe_(std::move(recipe)) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    ASSIGN_OR_RETURN(Answer answer, recipe_.call(request));
    answer.find_mistake = [this](size_t which_case, const Tensors& outputs, Random& /*random*/) {
      return FindDifference(outputs[0], expected_[which_case]);
    };
    return answer;
  }

  void Solve() override {
    for (const Tensors& inputs : cases()) expected_.push_back(recipe_.expect(inputs));
  }

 private:
  const Recipe recipe_;
  Tensors expected_;
};

}  // namespace

Operation::Operation(const std::vector<TensorSpec>& inputs, Random& random) {
  size_t bytes = 1;
  for (const TensorSpec& spec : inputs) bytes += spec.bytes();
  cases_.resize(std::clamp<size_t>(kBytesOfAllCases / bytes, 1, kMaxCases));
  for (std::vector<Tensor>& tensors : cases_) {
    for (const TensorSpec& spec : inputs) tensors.push_back(RandomTensor(spec, random));
  }
}

std::string FindDifference(const Tensor& actual, const Tensor& expected) {
  if (actual.spec != expected.spec) {
    return absl::StrCat("got ", actual.spec.ToString(), " for ", expected.spec.ToString());
  }
  const absl::string_view bytes = actual.data.view();
  if (bytes == expected.data.view()) return "";
  const int64_t at =
      (std::mismatch(bytes.begin(), bytes.end(), expected.data.view().begin()).first -
       bytes.begin()) /
      SizeOf(actual.spec.dtype);
  return absl::StrFormat("element %d is %.17g, not %.17g", at, actual.At(at), expected.At(at));
}

std::unique_ptr<Operation> MakeOperation(const std::string& name, const WorkloadOptions& options,
                                         Random& random) {
  if (name == "knn") return std::make_unique<KnnOperation>(options, random);
  return std::make_unique<WhollyChecked>(RecipeFor(name, options), random);
}

}  // namespace clserve::load
