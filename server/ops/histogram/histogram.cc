#include "server/ops/histogram/histogram.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <random>
#include <utility>

#include "server/opencl/device.h"
#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/box.h"
#include "server/ops/histogram/extremes.h"
#include "server/ops/histogram/plan.h"
#include "server/ops/histogram/rule.h"

namespace clserve {
namespace histogram {
namespace {

// Up to here, zeros that are known beforehand are made on the host.
constexpr int64_t kMaxHistogramsOnHost = 4096;
// For one compute unit, within a few times for any bins.
constexpr double kCpuSecondsPerElement = 1e-9;
constexpr double kGpuSecondsPerElement = 2e-10;

// Returns the axes counted from the front.
absl::StatusOr<std::vector<int>> CheckAxes(const std::vector<int>& per_axis,
                                           const TensorSpec& input) {
  std::vector<int> axes;
  for (const int axis : per_axis) {
    if (axis < -input.rank() || axis >= input.rank()) {
      return Invalid("per_axis has ", axis, " and the input is ", input.ToString(), "; ",
                     input.rank() == 0 ? "it has no axes"
                                       : absl::StrCat("axes from ", -input.rank(), " to ",
                                                      input.rank() - 1, " are accepted"));
    }
    axes.push_back(axis < 0 ? axis + input.rank() : axis);
    if (std::count(axes.begin(), axes.end(), axes.back()) > 1) {
      return Invalid("per_axis names axis ", axes.back(), " twice; each may appear once");
    }
  }
  if (axes.size() == kMaxRank) {
    return Invalid("per_axis has ", kMaxRank, " axes; at most ", kMaxRank - 1,
                   " are accepted, as the bins take one more");
  }
  return axes;
}

// Never the same twice. The start is random, so that no client can leave one in a buffer.
uint64_t NewToken() {
  static std::atomic<uint64_t> next = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<uint64_t>()(entropy);
  }();
  return next++;
}

// The bins of one run.
struct Bins {
  Rule rule{};
  // For kTreeRule.
  Buffer tree;
  // Empty unless the bins are real bins.
  Tensor real_edges;
  // Whether no element can be below, above or NaN.
  bool cover_input = false;
};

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
    return {counts_, uncounted_, EdgesSpec()};
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    // The counts come first: until the reader holds the input, that can move to the host for them.
    ASSIGN_OR_RETURN(const Buffer counts, queue.Allocate(counts_.bytes()));
    ASSIGN_OR_RETURN(const BoxReader reader, BoxReader::Create(queue, inputs[0], counts.size()));
    ASSIGN_OR_RETURN(Bins bins, MakeBins(queue, reader));
    Buffer uncounted;
    if (!bins.cover_input || histograms_ > kMaxHistogramsOnHost) {
      ASSIGN_OR_RETURN(uncounted, queue.Allocate(uncounted_.bytes()));
    }
    RETURN_IF_ERROR(Count(queue, reader, bins, counts, uncounted));
    return Outcome{{Value::OnDevice(counts_, counts),
                    uncounted ? Value::OnDevice(uncounted_, uncounted) : NoneUncounted(),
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
    if (!std::holds_alternative<IntegerBins>(binning_)) {
      need.device_bytes += std::bit_ceil<size_t>(bins) * sizeof(double);
    }
    BoxReader::PlanMemory(facts, inputs[0], counts_.bytes(), need);
    // Only the counts are certain to be needed, so the other bounds are no reason to refuse.
    const size_t total = need.TotalDeviceBytes();
    need.device_bytes -= total - std::min(total, facts.budget_bytes);
    return need;
  }

 private:
  TensorSpec EdgesSpec() const {
    const auto* real = std::get_if<RealBins>(&binning_);
    if (real == nullptr) return {DataType::kFloat64, {1, 0}};
    return {DataType::kFloat64, {MayHaveRemainders(*real, input_.dtype) ? 2 : 1, real->count + 1}};
  }

  Tensor EdgesOutput(Edges edges) const {
    const TensorSpec spec = EdgesSpec();
    edges.values.insert(edges.values.end(), edges.remainders.begin(), edges.remainders.end());
    edges.values.resize(spec.elements());
    return Tensor::Of(spec.shape, std::move(edges.values));
  }

  ValuePtr NoneUncounted() const {
    return Value::Borrowing(
        Tensor::Of(uncounted_.shape, std::vector<uint64_t>(uncounted_.elements())));
  }

  absl::Status UseEdges(CommandQueue& queue, const Edges& edges, Bins& bins) const {
    bins.rule = MakeRule(edges, input_.dtype);
    if (bins.rule.kind != kTreeRule) return absl::OkStatus();
    const Bytes tree = SearchTree(edges, input_.dtype);
    ASSIGN_OR_RETURN(bins.tree, queue.Allocate(tree.size()));
    return queue.Write(tree, bins.tree);
  }

  absl::StatusOr<Bins> MakeBins(CommandQueue& queue, const BoxReader& reader) const {
    Bins bins{.real_edges = {.spec = EdgesSpec()}};
    if (const auto* integer = std::get_if<IntegerBins>(&binning_)) {
      bins.rule = MakeRule(*integer, input_.dtype);
    } else if (const auto* given = std::get_if<Edges>(&binning_)) {
      RETURN_IF_ERROR(UseEdges(queue, *given, bins));
    } else {
      const auto& real = std::get<RealBins>(binning_);
      Extremes extremes;
      if (!(real.low && real.high) && input_.elements() > 0) {
        ASSIGN_OR_RETURN(extremes, FindExtremes(queue, input_, reader));
      }
      ASSIGN_OR_RETURN(Edges edges, RealEdges(real, input_.dtype, extremes));
      RETURN_IF_ERROR(UseEdges(queue, edges, bins));
      bins.real_edges = EdgesOutput(std::move(edges));
      bins.cover_input = !real.low && !real.high && !IsFloat(input_.dtype);
    }
    bins.cover_input = bins.cover_input || Covers(bins.rule, input_.dtype);
    return bins;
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

absl::StatusOr<OperationPtr> MakeHistogram(const TensorSpec& input, HistogramOptions options) {
  ASSIGN_OR_RETURN(std::vector<int> axes, histogram::CheckAxes(options.per_axis, input));
  TensorSpec counts{.dtype = DataType::kUint64};
  for (const int axis : axes) counts.shape.push_back(input.shape[axis]);
  const int64_t histograms = counts.elements();
  ASSIGN_OR_RETURN(histogram::Binning binning,
                   histogram::CheckBinning(std::move(options.binning), input.dtype, histograms));
  counts.shape.push_back(histogram::BinCount(binning));
  RETURN_IF_ERROR(counts.Validate("counts"));
  return std::make_shared<histogram::HistogramOperation>(input, std::move(axes), std::move(binning),
                                                         std::move(counts), histograms);
}

}  // namespace clserve
