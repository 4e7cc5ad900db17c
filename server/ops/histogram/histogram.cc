#include "server/ops/histogram/histogram.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <utility>

#include "server/opencl/device.h"
#include "server/ops/histogram/bins.h"
#include "server/ops/histogram/box.h"
#include "server/ops/histogram/extremes.h"
#include "server/ops/histogram/plan.h"
#include "server/ops/histogram/tally/tally.h"
#include "server/ops/primitives/axes.h"

namespace clserve {
namespace histogram {
namespace {

// If no element can miss the bins, the uncounted slots are all zeros. For up to this many
// histograms, those are made on the host.
constexpr int64_t kMaxHistogramsOnHost = 4096;
// The time on one compute unit, to within a factor of a few for any bins.
constexpr double kCpuSecondsPerElement = 1e-9;
constexpr double kGpuSecondsPerElement = 2e-10;

// A token for kernels/histogram/clearing.cl, which is never the same twice. The first is random, so
// that no client can plant a later one in a buffer.
uint64_t NewToken() {
  static std::atomic<uint64_t> next = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<uint64_t>()(entropy);
  }();
  return next++;
}

class HistogramOperation final : public Operation {
 public:
  HistogramOperation(TensorSpec input, std::vector<int> axes, Binning binning, TensorSpec counts,
                     int64_t histograms)
      : input_(std::move(input)),
        axes_(std::move(axes)),
        binning_(std::move(binning)),
        histograms_(histograms),
        counts_(std::move(counts)),
        uncounted_{DataType::kUint64, {histograms, kUncountedSlots}} {}

  std::vector<TensorSpec> OutputSpecs() const override {
    return {counts_, uncounted_, EdgesSpec(binning_, input_.dtype)};
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    // The counts are allocated first. Until the reader holds the input, that can still be evicted
    // to make room for them.
    ASSIGN_OR_RETURN(const Buffer counts, queue.Allocate(counts_.bytes()));
    ASSIGN_OR_RETURN(const BoxReader reader, BoxReader::Create(queue, inputs[0], counts.size()));
    ASSIGN_OR_RETURN(Bins bins, MakeBins(queue, binning_, input_.dtype,
                                         [&] { return FindExtremes(queue, reader); }));
    Buffer uncounted;
    if (!bins.cover_input || histograms_ > kMaxHistogramsOnHost) {
      ASSIGN_OR_RETURN(uncounted, queue.Allocate(uncounted_.bytes()));
    }
    RETURN_IF_ERROR(Count(queue, reader, bins, counts, uncounted));
    return Outcome{{Value::OnDevice(counts_, counts),
                    uncounted ? Value::OnDevice(uncounted_, uncounted) : ZeroUncounted(),
                    Value::Borrowing(std::move(bins.real_edges))}};
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return static_cast<double>(input_.elements()) / facts.compute_units *
           (facts.is_cpu ? kCpuSecondsPerElement : kGpuSecondsPerElement);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    const DeviceFacts& facts = device.facts();
    RETURN_IF_ERROR(CheckFitsOneBuffer(counts_, facts));
    const int64_t bins = BinCount(binning_);
    MemoryNeed need{.device_bytes = counts_.bytes() + uncounted_.bytes() +
                                    MostScratchBytes(facts, input_, bins, histograms_)};
    need.device_bytes += MostTreeBytes(binning_);
    BoxReader::PlanMemory(facts, inputs[0], counts_.bytes(), need);
    // Only the counts are certain to be needed. The rest are upper bounds, so they are capped at
    // the budget and never cause a refusal.
    const size_t total = need.TotalDeviceBytes();
    need.device_bytes -= total - std::min(total, facts.budget_bytes);
    return need;
  }

 private:
  ValuePtr ZeroUncounted() const {
    return Value::Borrowing(
        Tensor::Of(uncounted_.shape, std::vector<uint64_t>(uncounted_.elements())));
  }

  absl::StatusOr<Extremes> FindExtremes(CommandQueue& queue, const BoxReader& reader) const {
    ExtremesFinder finder(queue, input_.dtype);
    if (input_.elements() == 0) return finder.found();
    RETURN_IF_ERROR(
        reader.ForEach(Box::Of(input_.shape, {}), [&](const Box& box, const Buffer& buffer) {
          return finder.Include({buffer, box.first_element}, box.elements());
        }));
    return finder.found();
  }

  absl::Status Count(CommandQueue& queue, const BoxReader& reader, const Bins& bins,
                     const Buffer& counts, const Buffer& uncounted) const {
    const auto fill = [&]() -> absl::Status {
      if (uncounted) RETURN_IF_ERROR(queue.Fill(uncounted, 0));
      return queue.Fill(counts, 0);
    };
    if (histograms_ == 0) return absl::OkStatus();
    if (input_.elements() == 0) return fill();

    const Box whole = Box::Of(input_.shape, axes_);
    const bool in_pieces = !reader.TakesWhole(whole);
    if (in_pieces) RETURN_IF_ERROR(fill());
    return reader.ForEach(whole, [&](const Box& box, const Buffer& buffer) -> absl::Status {
      const Plan plan = PlanCount(queue.facts(), input_.dtype, bins.rule, box);
      const bool clears = !in_pieces && plan.can_clear;
      if (!in_pieces && !clears) RETURN_IF_ERROR(fill());
      const Clearing clearing{clears ? 1U : 0U, DivisorOf(bins.rule.bins + kUncountedSlots),
                              NewToken()};
      Buffer signals;
      if (clears && plan.signals > 0) {
        ASSIGN_OR_RETURN(signals, queue.Allocate(plan.signals * sizeof(clearing.token)));
      }
      Buffer counters;
      if (plan.global_counter_bytes > 0) {
        ASSIGN_OR_RETURN(counters, queue.Allocate(plan.global_counter_bytes));
      }
      return queue.Launch(
          plan.program, "Count", plan.grid, buffer, box.first_element, plan.partition, bins.rule,
          bins.tree, counts, uncounted, static_cast<uint32_t>(box.first_histogram), clearing,
          signals, counters ? KernelArgument(counters) : KernelArgument(plan.local_counters));
    });
  }

  const TensorSpec input_;
  const std::vector<int> axes_;
  const Binning binning_;
  const int64_t histograms_;
  const TensorSpec counts_;
  const TensorSpec uncounted_;
};

}  // namespace
}  // namespace histogram

absl::StatusOr<OperationPtr> MakeHistogram(const TensorSpec& input, HistogramOptions options,
                                           const WeightingSpecs& weighting) {
  ASSIGN_OR_RETURN(std::vector<int> axes, CheckAxes("per_axis", options.per_axis, input));
  if (axes.size() == kMaxRank) {
    return Invalid("per_axis has ", kMaxRank, " axes; at most ", kMaxRank - 1,
                   " are accepted, as the bins take one more");
  }
  TensorSpec counts{.dtype = DataType::kUint64};
  for (const int axis : axes) counts.shape.push_back(input.shape[axis]);
  const int64_t histograms = counts.elements();
  ASSIGN_OR_RETURN(histogram::Binning binning,
                   histogram::CheckBinning(std::move(options.binning), input.dtype, histograms));
  counts.shape.push_back(histogram::BinCount(binning));
  RETURN_IF_ERROR(counts.Validate("counts"));
  if (weighting.mask || weighting.weights) {
    return histogram::MakeTally({{input, std::move(binning)}}, std::move(axes), weighting,
                                std::move(counts.shape));
  }
  return std::make_shared<histogram::HistogramOperation>(input, std::move(axes), std::move(binning),
                                                         std::move(counts), histograms);
}

absl::StatusOr<OperationPtr> MakeHistogramdd(const std::vector<TensorSpec>& inputs,
                                             HistogramddOptions options,
                                             const WeightingSpecs& weighting) {
  if (options.binning.size() != inputs.size()) {
    return Invalid("bins has ", options.binning.size(), " entries; give one for each of the ",
                   inputs.size(), " inputs");
  }
  std::vector<histogram::Coordinate> coordinates;
  TensorSpec counts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const absl::string_view name = absl::string_view("xyz").substr(i, 1);
    if (inputs[i].shape != inputs[0].shape) {
      return Invalid(name, ".shape is ", FormatShape(inputs[i].shape), " and x.shape is ",
                     FormatShape(inputs[0].shape), "; they must be equal");
    }
    absl::StatusOr<histogram::Binning> binning =
        histogram::CheckBinning(std::move(options.binning[i]), inputs[i].dtype, 1);
    if (!binning.ok()) {
      return absl::Status(binning.status().code(),
                          absl::StrCat("for ", name, ", ", binning.status().message()));
    }
    counts.shape.push_back(histogram::BinCount(*binning));
    if (counts.elements() > histogram::kMaxBins) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the bins up to ", name, " are ", FormatShape(counts.shape),
                       "; a request may have at most ", histogram::kMaxBins, " bins in all"));
    }
    coordinates.push_back({inputs[i], *std::move(binning)});
  }
  return histogram::MakeTally(std::move(coordinates), {}, weighting, std::move(counts.shape));
}

}  // namespace clserve
