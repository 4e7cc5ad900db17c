#include "server/ops/histogram/tally/tally.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/arithmetic.h"
#include "server/opencl/device.h"
#include "server/ops/histogram/bins.h"
#include "server/ops/histogram/rule.h"
#include "server/ops/histogram/tally/slabs.h"
#include "server/ops/histogram/tally/tables.h"
#include "server/ops/primitives/grids.h"

namespace clserve::histogram {
namespace {

// A slab's working arrays should stay in a CPU's cache. A GPU needs long launches, since each one
// clears and adds up the tables in local memory.
constexpr size_t kSlabElementsPerCore = size_t{1} << 20;
constexpr size_t kGpuSlabElements = size_t{1} << 26;
// The working arrays take at most the device's budget divided by this.
constexpr size_t kSlabShare = 8;
// Two arrays of cells, a stretched mask and stretched weights.
constexpr size_t kMostBytesPerElement = 2 * sizeof(uint32_t) + 1 + sizeof(double);
// A GPU writes cells in whole batches, of up to this many.
constexpr int64_t kLargestBatch = 16;
// The time for one coordinate on one compute unit, to within a factor of a few.
constexpr double kCpuSecondsPerValue = 2e-9;
constexpr double kGpuSecondsPerValue = 1e-9;

// What a call asks for, once it has been checked.
struct Request {
  int64_t elements() const { return coordinates[0].spec.elements(); }
  int64_t histograms() const { return uncounted.shape[0]; }
  TallySize size() const {
    return {elements(), counts.elements() + uncounted.elements(),
            weighting.weights ? std::optional(weighting.weights->dtype) : std::nullopt};
  }

  std::vector<Coordinate> coordinates;
  // The coordinates' shape, or [1] if they have no axes.
  Shape shape;
  std::vector<int> per_axis;
  WeightingSpecs weighting;
  TensorSpec counts;
  TensorSpec uncounted;
};

int64_t MostSlabElements(const DeviceFacts& facts) {
  const size_t wanted =
      facts.is_cpu ? kSlabElementsPerCore * facts.compute_units : kGpuSlabElements;
  const size_t room = std::min(facts.budget_bytes / kSlabShare, facts.max_buffer_bytes);
  return std::bit_floor(std::clamp<size_t>(room / kMostBytesPerElement, 16, wanted));
}

// One run of a request.
class Tally {
 public:
  Tally(CommandQueue& queue, const Request& request) : queue_(queue), request_(request) {}

  absl::StatusOr<Outcome> Run(std::span<const ValuePtr> inputs) {
    ASSIGN_OR_RETURN(const Buffer counts, queue_.Allocate(request_.counts.bytes()));
    ASSIGN_OR_RETURN(const Buffer uncounted, queue_.Allocate(request_.uncounted.bytes()));
    RETURN_IF_ERROR(BringInputs(inputs));
    Outcome outcome{
        {Value::OnDevice(request_.counts, counts), Value::OnDevice(request_.uncounted, uncounted)}};
    for (size_t i = 0; i < request_.coordinates.size(); ++i) {
      const Coordinate& coordinate = request_.coordinates[i];
      ASSIGN_OR_RETURN(Bins bins, MakeBins(queue_, coordinate.binning, coordinate.spec.dtype,
                                           [&] { return FindExtremes(i); }));
      outcome.outputs.push_back(Value::Borrowing(bins.real_edges));
      bins_.push_back(std::move(bins));
    }
    if (request_.elements() > 0) {
      RETURN_IF_ERROR(Count(counts, uncounted));
    } else if (request_.histograms() > 0) {
      RETURN_IF_ERROR(queue_.Fill(counts, 0));
      RETURN_IF_ERROR(queue_.Fill(uncounted, 0));
    }
    return outcome;
  }

 private:
  absl::Status BringInputs(std::span<const ValuePtr> inputs) {
    if (request_.elements() == 0) return absl::OkStatus();
    auto input = inputs.begin();
    while (values_.size() < request_.coordinates.size()) {
      ASSIGN_OR_RETURN(values_.emplace_back(), (*input++)->On(queue_));
    }
    if (request_.weighting.mask) {
      ASSIGN_OR_RETURN(mask_, Stretch(**input++));
    }
    if (request_.weighting.weights) {
      ASSIGN_OR_RETURN(weights_, Stretch(**input));
    }
    return request_.histograms() > 1 ? NumberHistograms() : absl::OkStatus();
  }

  absl::StatusOr<Stretched> Stretch(Value& input) const {
    const TensorSpec& spec = input.spec();
    ASSIGN_OR_RETURN(Buffer data, input.On(queue_));
    return Stretched{spec, std::move(data), View::Broadcast(spec.shape, request_.shape),
                     spec.elements() == request_.elements()};
  }

  // The number of each element's histogram is one more array that is stretched over the input.
  absl::Status NumberHistograms() {
    std::vector<uint32_t> numbers(request_.histograms());
    std::iota(numbers.begin(), numbers.end(), 0);
    histograms_ = {.spec = {DataType::kUint32, {request_.histograms()}},
                   .view = View::Broadcast({}, request_.shape),
                   .is_dense = false};
    int64_t stride = request_.histograms();
    for (const int axis : request_.per_axis) {
      stride /= request_.shape[axis];
      histograms_.view.axes[axis].stride = stride;
    }
    ASSIGN_OR_RETURN(histograms_.data, queue_.Upload(std::move(numbers)));
    return absl::OkStatus();
  }

  absl::Status ForEachSlabOf(const Shape& shape,
                             absl::FunctionRef<absl::Status(const Slab&)> visit) const {
    return ForEachSlab(queue_, shape, MostSlabElements(queue_.facts()), visit);
  }

  absl::StatusOr<Extremes> FindExtremes(size_t coordinate) const {
    ExtremesFinder finder(queue_, request_.coordinates[coordinate].spec.dtype);
    // Slabs of a single axis are aligned, as the finder needs them to be if there is no mask.
    const Shape shape = mask_.data ? request_.shape : Shape{request_.elements()};
    RETURN_IF_ERROR(ForEachSlabOf(shape, [&](const Slab& slab) -> absl::Status {
      ASSIGN_OR_RETURN(const Elements mask, mask_.In(queue_, slab));
      return finder.Include({values_[coordinate], slab.first_element}, slab.elements, mask);
    }));
    return finder.found();
  }

  absl::Status Count(const Buffer& counts, const Buffer& uncounted) const {
    Tables tables{.all_bins = static_cast<uint32_t>(request_.counts.elements()),
                  .uncounted_stride = histograms_.data ? uint32_t{kUncountedSlots} : 0};
    ASSIGN_OR_RETURN(const Buffer guess,
                     GuessWords(queue_, request_.size(), weights_.spec, weights_.data, tables));
    if (guess) {
      RETURN_IF_ERROR(CountIn(tables, guess, counts, uncounted));
      ASSIGN_OR_RETURN(const std::vector<WeightRange> found, queue_.Fetch<WeightRange>(guess, 1));
      if (found[0].has_lost == 0) return absl::OkStatus();
      RETURN_IF_ERROR(queue_.EndTile());
    }
    RETURN_IF_ERROR(ChooseWords(queue_, weights_.spec, weights_.data, tables));
    return CountIn(tables, Buffer(), counts, uncounted);
  }

  // Counts with the words that `tables` names. `guess` is null unless they come from GuessWords.
  absl::Status CountIn(Tables tables, const Buffer& guess, const Buffer& counts,
                       const Buffer& uncounted) const {
    const TallySize size = request_.size();
    const Groups groups = ChooseTables(queue_.facts(), size, tables);
    ASSIGN_OR_RETURN(const Buffer words,
                     queue_.Allocate(sizeof(uint64_t) * tables.count * WordsOfTable(tables)));
    const Program totals = Program("histogram/tally/totals.cl")
                               .DefineType("W", weights_.spec.dtype)
                               .Define("SPREAD", tables.is_spread);
    for (; tables.first_key < size.keys; tables.first_key += tables.keys) {
      if (tables.first_key > 0) RETURN_IF_ERROR(queue_.EndTile());
      tables.keys = std::min<int64_t>(tables.keys, size.keys - tables.first_key);
      RETURN_IF_ERROR(queue_.Fill(words, 0));
      RETURN_IF_ERROR(ForEachSlabOf(request_.shape, [&](const Slab& slab) {
        return AddSlab(slab, tables, groups, words, guess);
      }));
      RETURN_IF_ERROR(queue_.Launch(totals, "Totals", ElementGrid(queue_.facts(), tables.keys),
                                    words, tables, counts, uncounted));
    }
    return absl::OkStatus();
  }

  // `file`, with the macros for reading a coordinate and finding its slots.
  Program ProgramFor(const char* file, size_t coordinate, const Buffer& cells) const {
    return Program(file)
        .DefineType("T", request_.coordinates[coordinate].spec.dtype)
        .Define("RULE", bins_[coordinate].rule.kind)
        .Define("HAS_CELLS", cells ? 1 : 0);
  }

  // The kernel Tally takes the coordinates from this one on, since they are all like the last.
  size_t FirstTallied() const {
    const auto kind_of = [&](size_t i) {
      return std::pair(request_.coordinates[i].spec.dtype, bins_[i].rule.kind);
    };
    size_t first = values_.size() - 1;
    while (first > 0 && kind_of(first - 1) == kind_of(first)) --first;
    return first;
  }

  // The cell of each element before the coordinate FirstTallied(). Null if they are all 0.
  absl::StatusOr<Buffer> FindCells(const Slab& slab, const Piece& piece) const {
    ASSIGN_OR_RETURN(Elements cells, histograms_.In(queue_, slab));
    for (size_t i = 0; i < FirstTallied(); ++i) {
      ASSIGN_OR_RETURN(Buffer next,
                       queue_.Allocate(RoundUp(slab.elements, kLargestBatch) * sizeof(uint32_t)));
      RETURN_IF_ERROR(queue_.Launch(ProgramFor("histogram/tally/locate.cl", i, cells.buffer),
                                    "Locate", BatchGrid(queue_.facts(), slab.elements), values_[i],
                                    piece, bins_[i].rule, bins_[i].tree, cells.buffer, next));
      cells.buffer = std::move(next);
    }
    return cells.buffer;
  }

  Program TallyProgram(const Tables& tables, const Groups& groups, const Buffer& cells,
                       const Buffer& guess) const {
    bool has_fraction = false;
    bool all_inside = true;
    for (size_t i = FirstTallied(); i < bins_.size(); ++i) {
      has_fraction |= bins_[i].rule.fraction != 0;
      all_inside &= Covers(bins_[i].rule, request_.coordinates[i].spec.dtype);
    }
    return ProgramFor("histogram/tally/tally.cl", FirstTallied(), cells)
        .DefineType("W", weights_.spec.dtype)
        .Define("COORDINATES", bins_.size() - FirstTallied())
        .Define("HAS_FRACTION", has_fraction ? 1 : 0)
        .Define("ALL_INSIDE", all_inside ? 1 : 0)
        .Define("WEIGHTED", weights_.data ? 1 : 0)
        .Define("ALL_FINITE", tables.has_non_finite == 0 ? 1 : 0)
        .Define("SPREAD", tables.is_spread)
        .Define("GUESSED_RANGE", guess ? 1 : 0)
        .Define("MASKED", mask_.data ? 1 : 0)
        .Define("ALL_KEYS", tables.keys == request_.size().keys ? 1 : 0)
        .Define("ALL_LOCAL", tables.local_keys >= tables.keys ? 1 : 0)
        .Define("DECLARED_WORDS", groups.declared_words)

        .Define("GROUP", groups.size);
  }

  absl::Status AddSlab(const Slab& slab, const Tables& tables, const Groups& groups,
                       const Buffer& words, const Buffer& guess) const {
    ASSIGN_OR_RETURN(const Elements mask, mask_.In(queue_, slab));
    ASSIGN_OR_RETURN(const Elements weights, weights_.In(queue_, slab));
    const Piece piece{static_cast<uint64_t>(slab.elements),
                      static_cast<uint64_t>(slab.first_element), static_cast<uint64_t>(mask.first),
                      static_cast<uint64_t>(weights.first)};
    ASSIGN_OR_RETURN(const Buffer cells, FindCells(slab, piece));
    // The kernel ignores those of its coordinates that repeat the last.
    const size_t x = FirstTallied();
    const size_t y = std::min(x + 1, bins_.size() - 1);
    const size_t z = bins_.size() - 1;
    return queue_.Launch(TallyProgram(tables, groups, cells, guess), "Tally",
                         TallyGrid(queue_.facts(), groups, slab.elements), values_[x],
                         bins_[x].rule, bins_[x].tree, values_[y], bins_[y].rule, bins_[y].tree,
                         values_[z], bins_[z].rule, bins_[z].tree, piece, cells, mask.buffer,
                         weights.buffer, tables, words, guess, groups.argument);
  }

  CommandQueue& queue_;
  const Request& request_;
  // For each coordinate.
  std::vector<Buffer> values_;
  std::vector<Bins> bins_;
  // Each has no data if the request does not need it.
  Stretched mask_;
  Stretched weights_;
  Stretched histograms_;
};

class TallyOperation final : public Operation {
 public:
  explicit TallyOperation(Request request) : request_(std::move(request)) {}

  std::vector<TensorSpec> OutputSpecs() const override {
    std::vector<TensorSpec> specs = {request_.counts, request_.uncounted};
    for (const Coordinate& coordinate : request_.coordinates) {
      specs.push_back(EdgesSpec(coordinate.binning, coordinate.spec.dtype));
    }
    return specs;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    return Tally(queue, request_).Run(inputs);
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return static_cast<double>(request_.elements() * request_.coordinates.size()) /
           facts.compute_units * (facts.is_cpu ? kCpuSecondsPerValue : kGpuSecondsPerValue);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override {
    const DeviceFacts& facts = device.facts();
    // The edges stay on the host.
    ASSIGN_OR_RETURN(MemoryNeed need,
                     Operation::PlanMemory(device, inputs, outputs.first(kHistogramEdges)));
    for (const Coordinate& coordinate : request_.coordinates) {
      need.device_bytes += MostTreeBytes(coordinate.binning);
    }
    const int64_t slab = std::min(request_.elements(), MostSlabElements(facts));
    need.device_bytes += MostTableBytes(facts, request_.size()) +
                         RoundUp(slab, kLargestBatch) * kMostBytesPerElement +
                         request_.histograms() * sizeof(uint32_t) +
                         ExtremesFinder::MostBytes(facts) + 2 * sizeof(WeightRange);
    return need;
  }

 private:
  const Request request_;
};

absl::Status CheckBroadcasts(absl::string_view field, const Shape& shape, const Shape& values) {
  const auto fits = [](int64_t size, int64_t wanted) { return size == wanted || size == 1; };
  if (shape.size() <= values.size() &&
      std::equal(shape.rbegin(), shape.rend(), values.rbegin(), fits)) {
    return absl::OkStatus();
  }
  return Invalid(field, ".shape is ", FormatShape(shape), " and the values have ",
                 FormatShape(values),
                 "; counted from the last axis, each size must be that of the values, or 1");
}

absl::Status CheckWeighting(const WeightingSpecs& weighting, const TensorSpec& values) {
  if (const auto& mask = weighting.mask) {
    if (SizeOf(mask->dtype) != 1) {
      return Invalid("mask.dtype is ", NameOf(mask->dtype), "; it must be uint8 or int8");
    }
    RETURN_IF_ERROR(CheckBroadcasts("mask", mask->shape, values.shape));
  }
  if (const auto& weights = weighting.weights) {
    if (weights->fraction_bits != 0) {
      return Invalid("weights.fraction_bits is ", weights->fraction_bits,
                     "; a sum has no fixed point, so send the stored integers without it");
    }
    RETURN_IF_ERROR(CheckBroadcasts("weights", weights->shape, values.shape));
    if (IsFloat(weights->dtype) && values.elements() > kMaxFloatWeights) {
      return absl::ResourceExhaustedError(absl::StrCat("there are ", values.elements(),
                                                       " values; float weights take at most ",
                                                       kMaxFloatWeights));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OperationPtr> MakeTally(std::vector<Coordinate> coordinates,
                                       std::vector<int> per_axis, const WeightingSpecs& weighting,
                                       Shape counts_shape) {
  const TensorSpec values = coordinates[0].spec;
  RETURN_IF_ERROR(CheckWeighting(weighting, values));
  TensorSpec counts{DataType::kUint64, std::move(counts_shape)};
  if (weighting.weights) {
    counts.dtype = IsFloat(weighting.weights->dtype) ? DataType::kFloat64 : DataType::kInt64;
  }
  int64_t histograms = 1;
  for (const int axis : per_axis) histograms *= values.shape[axis];
  return std::make_shared<TallyOperation>(
      Request{std::move(coordinates),
              values.rank() > 0 ? values.shape : Shape{1},
              std::move(per_axis),
              weighting,
              std::move(counts),
              {DataType::kUint64, {histograms, kUncountedSlots}}});
}

}  // namespace clserve::histogram
