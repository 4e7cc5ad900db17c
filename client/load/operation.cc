#include "client/load/operation.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "client/load/knn_operation.h"
#include "common/status_macros.h"
#include "reference/histogram.h"
#include "reference/multiply.h"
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

// An operation with one output, all of which the reference gives.
class WhollyChecked : public Operation {
 public:
  void Solve() final {
    for (const std::vector<Tensor>& inputs : cases()) expected_.push_back(Expect(inputs));
  }

  std::string FindMistake(size_t which_case, const std::vector<Tensor>& outputs,
                          Random& /*random*/) const final {
    return FindDifference(outputs[0], expected_[which_case]);
  }

 protected:
  using Operation::Operation;

 private:
  virtual Tensor Expect(const std::vector<Tensor>& inputs) const = 0;

  std::vector<Tensor> expected_;
};

class HistogramOperation : public WhollyChecked {
 public:
  HistogramOperation(const WorkloadOptions& options, Random& random)
      : WhollyChecked({options.input}, random), binning_(BinningFor(options)) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    ASSIGN_OR_RETURN(HistogramResult result,
                     request.client.Histogram(request.inputs[0], binning_, request.call));
    return Answer{{std::move(result.counts)}, std::move(result.execution)};
  }

 private:
  Tensor Expect(const std::vector<Tensor>& inputs) const override {
    return reference::Histogram(inputs[0], binning_).counts;
  }

  const HistogramOptions binning_;
};

class MultiplyOperation : public WhollyChecked {
 public:
  MultiplyOperation(const WorkloadOptions& options, Random& random)
      : WhollyChecked({options.input, options.input}, random),
        scaling_(ScalingFor(options.input.dtype)) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    return AnswerOf(
        request.client.Multiply(request.inputs[0], request.inputs[1], scaling_, request.call));
  }

 private:
  Tensor Expect(const std::vector<Tensor>& inputs) const override {
    return reference::Multiply(inputs[0], inputs[1], scaling_);
  }

  const MultiplyOptions scaling_;
};

class SliceOperation : public WhollyChecked {
 public:
  SliceOperation(const WorkloadOptions& options, Random& random)
      : WhollyChecked({options.input}, random), crop_(options.input) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    return AnswerOf(request.client.Slice(request.inputs[0], crop_.options, request.call));
  }

 private:
  Tensor Expect(const std::vector<Tensor>& inputs) const override {
    return reference::Slice(inputs[0], crop_.options);
  }

  const Crop crop_;
};

// Crop, gain, histogram.
class PipelineOperation : public WhollyChecked {
 public:
  PipelineOperation(const WorkloadOptions& options, Random& random)
      : WhollyChecked({options.input, Crop(options.input).output}, random),
        crop_(options.input),
        scaling_(ScalingFor(options.input.dtype)),
        binning_(BinningFor(options)) {}

  absl::StatusOr<Answer> Call(const Request& request) const override {
    Pipeline pipeline;
    const StepOutput cropped = pipeline.Slice(request.inputs[0], crop_.options);
    pipeline.Histogram(pipeline.Multiply(cropped, request.inputs[1], scaling_), binning_);
    ASSIGN_OR_RETURN(RunResult run, request.client.Run(pipeline, request.call));
    if (run.results.size() != 1 || !std::holds_alternative<HistogramResult>(run.results[0])) {
      return absl::InternalError("the pipeline did not return one histogram");
    }
    return Answer{{std::get<HistogramResult>(run.results[0]).counts}, std::move(run.execution)};
  }

 private:
  Tensor Expect(const std::vector<Tensor>& inputs) const override {
    const Tensor cropped = reference::Slice(inputs[0], crop_.options);
    return reference::Histogram(reference::Multiply(cropped, inputs[1], scaling_), binning_).counts;
  }

  const Crop crop_;
  const MultiplyOptions scaling_;
  const HistogramOptions binning_;
};

class TransferOperation : public WhollyChecked {
 public:
  TransferOperation(const WorkloadOptions& options, bool download, Random& random)
      : WhollyChecked({options.input}, random), download_(download) {}

  bool IsResident(Data /*data*/) const override { return download_; }
  Transport TransportFor(Data data) const override {
    return data == Data::kShared ? Transport::kShared : Operation::TransportFor(data);
  }

  absl::StatusOr<Answer> Call(const Request& request) const override {
    const Input& input = request.inputs[0];
    Answer answer{.outputs = {Output{}}};
    if (download_) {
      ASSIGN_OR_RETURN(answer.outputs[0].value,
                       request.client.Download(std::get<RemoteTensor>(input), request.call));
    } else {
      ASSIGN_OR_RETURN(answer.outputs[0].value,
                       request.client.Upload(std::get<Tensor>(input), request.call));
    }
    return answer;
  }

 private:
  Tensor Expect(const std::vector<Tensor>& inputs) const override { return inputs[0]; }

  const bool download_;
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

Transport Operation::TransportFor(Data data) const {
  if (data == Data::kInline) return Transport::kInline;
  return data == Data::kStream ? Transport::kStream : Transport::kAuto;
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
  if (name == "histogram") return std::make_unique<HistogramOperation>(options, random);
  if (name == "multiply") return std::make_unique<MultiplyOperation>(options, random);
  if (name == "slice") return std::make_unique<SliceOperation>(options, random);
  if (name == "pipeline") return std::make_unique<PipelineOperation>(options, random);
  if (name == "knn") return std::make_unique<KnnOperation>(options, random);
  return std::make_unique<TransferOperation>(options, name == "download", random);
}

}  // namespace clserve::load
