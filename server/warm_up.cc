#include "server/warm_up.h"

#include <future>
#include <random>

#include "server/ops/arithmetic/arithmetic.h"
#include "server/ops/histogram/histogram.h"
#include "server/ops/knn/knn.h"
#include "server/ops/slice/slice.h"

namespace clserve {
namespace {

absl::StatusOr<OperationPtr> MakeSearch(const Value& points, const Value& queries) {
  ASSIGN_OR_RETURN(const knn::Corpus corpus, knn::Corpus::OfPoints(points.spec(), {}));
  return MakeKnn(corpus, queries.spec(), {.k = 10});
}

template <typename T>
ValuePtr SampleValue(Shape shape) {
  std::minstd_rand random;
  std::vector<T> values(TensorSpec{.shape = shape}.elements());
  for (T& value : values) value = static_cast<T>(random() % 256);
  return Value::Borrowing(Tensor::Of(std::move(shape), std::move(values)));
}

absl::StatusOr<std::vector<JobStep>> CommonSteps() {
  const ValuePtr image = SampleValue<uint8_t>({64, 64});
  // Enough for brute force to use its screen.
  const ValuePtr points = SampleValue<float>({16384, 128});
  const ValuePtr queries = SampleValue<float>({256, 128});
  const ValuePtr few_rows = SampleValue<float>({100, 8});
  std::vector<JobStep> steps = {{.inputs = {image}},
                                {.inputs = {image, image}},
                                {.inputs = {image}},
                                {.inputs = {points, queries}},
                                {.inputs = {few_rows, few_rows}}};
  ASSIGN_OR_RETURN(steps[0].operation, MakeHistogram(image->spec(), {}));
  ASSIGN_OR_RETURN(steps[1].operation,
                   MakeMultiply(image->spec(), image->spec(), {.scale = 1.0 / 255}));
  ASSIGN_OR_RETURN(steps[2].operation,
                   MakeSlice(image->spec(), {.begin = {1, 1}, .end = {60, 60}}));
  ASSIGN_OR_RETURN(steps[3].operation, MakeSearch(*points, *queries));
  ASSIGN_OR_RETURN(steps[4].operation, MakeSearch(*few_rows, *few_rows));
  return steps;
}

}  // namespace

absl::Status WarmUp(Scheduler& scheduler) {
  ASSIGN_OR_RETURN(const std::vector<JobStep> steps, CommonSteps());
  std::vector<std::future<absl::Status>> runs;
  for (const auto& queue : scheduler.queues()) {
    for (const JobStep& step : steps) {
      runs.push_back(std::async(std::launch::async, [&] {
        Job job{.steps = {step}, .device_selector = queue->device().facts().id};
        return scheduler.Run(job);
      }));
    }
  }
  for (std::future<absl::Status>& run : runs) {
    // A tiny queue or budget may refuse a sample, which says nothing against the device.
    absl::Status status = run.get();
    if (!absl::IsUnavailable(status) && !absl::IsResourceExhausted(status)) RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace clserve
