#include "server/ops/histogram/plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/arithmetic.h"
#include "server/ops/primitives/grids.h"

namespace clserve::histogram {
namespace {

static_assert(kMaxBandAxes == kMaxRank && kMaxSpanAxes == kMaxRank / 2);

// Measured on an H100.
constexpr Tuning kGpuTuning = {.group_size = 256,
                               .groups_per_unit = 4,
                               .min_share_bytes = 16384,
                               .max_copies = 32,
                               .max_copied_counters = 12288,
                               .cache_entries = 4096};
// Wider groups have fewer counters to clear and flush between them.
constexpr Tuning kWideGpuTuning = [] {
  Tuning tuning = kGpuTuning;
  tuning.group_size = 512;
  tuning.groups_per_unit = 2;
  return tuning;
}();
// One group on each compute unit, with as much local memory as leaves it 60 KiB of cache.
constexpr Tuning kLargeGpuTuning = {.group_size = 1024,
                                    .groups_per_unit = 1,
                                    .min_share_bytes = 65536,
                                    .max_copies = 32,
                                    .max_copied_counters = 49500};
// With few groups on a compute unit, it idles as they start and end. So wide and large groups are
// used only if they get this many consecutive elements.
constexpr int64_t kMinWideStretch = 1 << 23;
constexpr int64_t kMinLargeStretch = 1 << 18;
// A band of several spans is read with LONG_SPANS if each has this many vectors for each work-item.
constexpr int64_t kMinLongSpan = 2;
// The least that a GPU reads from its memory.
constexpr int64_t kSectorBytes = 32;
// With runs shorter than this, a band takes several histograms side by side.
constexpr int64_t kMinLoneRun = 1024;
// The fewest elements that a band should have in one span, and in all.
constexpr int64_t kWantedGpuSpan = 128;
constexpr int64_t kWantedGpuBand = 16384;
// Each window reads the input again. Beyond this many bytes for each element, that costs more than
// the misses of a kCache.
constexpr int64_t kMaxBytesInWindows = 36;
// Those misses are several times slower if their outputs do not stay in the second-level cache.
constexpr int64_t kMaxCachedWindow = 2200000;
constexpr int64_t kVectorBytes = 16;

// Measured on PoCL with an AMD Zen 3.
constexpr Tuning kCpuTuning = {.group_size = 1,
                               .groups_per_unit = 4,
                               .min_share_bytes = 65536,
                               .max_copies = 8,
                               .max_copied_counters = 10000,
                               .cache_entries = 16384};
constexpr int64_t kCpuBlock = 1024;
// A band may be this wide even if its counters then outgrow the first-level cache.
constexpr int64_t kMinCpuWidth = 16;
// More groups than cores even out their loads, but only pay with this many elements for a counter.
constexpr int64_t kElementsPerExtraCounter = 128;
// With more counters than this for each element, going through them costs more than they save.
constexpr int64_t kMaxCountersPerElement = 16;
// Counters in global memory take at most the device's budget divided by this.
constexpr int64_t kGlobalCountersShare = 8;

// Clearing and flushing a counter costs about as much as counting this many elements.
constexpr int64_t kElementsPerCounter = 4;
// The same for applying the rule to a value, and for also merging it with the others of its slot.
constexpr int64_t kElementsPerValue = 8;
constexpr int64_t kElementsPerMergedValue = 64;
// One work-group clears this many counts in less time than a fill takes.
constexpr int64_t kMaxCountsClearedByGroup = 16384;
constexpr int64_t kSpareCounters = 1;
// For the spare counter, the table of 8-bit values, and what drivers keep for themselves.
constexpr int64_t kReservedLocalBytes = 512;

int64_t CountersIn(int64_t local_bytes) {
  return (local_bytes - kReservedLocalBytes) / sizeof(uint32_t);
}

WalkedAxis Walked(uint32_t size, uint32_t stride, uint32_t histogram_stride) {
  return {DivisorOf(size), stride, histogram_stride};
}

// Makes the choices in order; each uses the ones before it.
class Planner {
 public:
  Planner(const DeviceFacts& facts, DataType type, const Rule& rule, const Box& box)
      : facts_(facts),
        tuning_(&TuningFor(facts)),
        gpu_(HasGpuShape(facts)),
        capacity_(CountersIn(facts.local_bytes)),
        may_be_large_(LargeTuningFor(facts) != nullptr),
        type_(type),
        rule_(rule),
        elements_(box.elements()),
        outer_(box.axes) {
    if (!outer_.empty() && !outer_.back().kept()) run_ = TakeInnermost().size;
    if (!outer_.empty()) across_ = TakeInnermost();
    per_histogram_ = run_;
    for (const Axis& axis : outer_) per_histogram_ *= axis.kept() ? 1 : axis.size;
  }

  Plan Make() {
    ChooseKeys();
    if (may_be_large_) ChooseGroups();
    ChooseStorageAndWidth();
    LayOutBands();
    if (gpu_) ChooseReading();
    ChooseShare();
    const size_t words = LayOutCounters() + kSpareCounters;
    const size_t groups_per_band = partition_.parts.value * windows_;
    const size_t groups = groups_per_band * partition_.bands.value;
    partition_.group_stride = in_global_memory_ ? words : 0;
    return {.program = MakeProgram(),
            .grid = tuning_->GridOf(groups),
            .partition = partition_,
            // A large group declares its own counters, but a local argument cannot be empty.
            .local_counters = {(large_ ? 1 : words) * sizeof(uint32_t)},
            .global_counter_bytes = groups * partition_.group_stride * sizeof(uint32_t),
            .can_clear = width_ * rule_.bins <= kMaxCountsClearedByGroup &&
                         (groups_per_band == 1 || facts_.has_ptx),
            .signals = groups_per_band == 1 ? 0 : partition_.bands.value};
  }

 private:
  Program MakeProgram() const {
    const bool rule_is_in_loop = !by_value_ && !(gpu_ && SizeOf(type_) == 1);
    Program program("histogram/count.cl");
    program.DefineType("T", type_)
        .Define("BY_VALUE", by_value_ ? 1 : 0)
        .Define("RULE", rule_is_in_loop ? static_cast<int>(rule_.kind) : 0)
        .Define("STORAGE", storage_)
        .Define("SPACE", in_global_memory_ ? "global" : "local")
        .Define("DECLARED_WORDS", large_ ? capacity_ + kSpareCounters : 0)
        .Define("LONG_SPANS", long_spans_ ? 1 : 0)
        .Define("GROUP", tuning_->group_size)
        .Define("BLOCK", kCpuBlock);
    return program;
  }

  Axis TakeInnermost() {
    const Axis axis = outer_.back();
    outer_.pop_back();
    return axis;
  }

  int64_t WindowsFor(int64_t keys, int64_t capacity) const {
    return CeilDiv(WantedWidth(keys) * (keys | 1), capacity);
  }

  // Whether counting `keys` in windows pays, with the most local memory that a group can have.
  bool SuitsWindows(int64_t keys) const {
    const int64_t capacity = may_be_large_ ? kLargeGpuTuning.max_copied_counters : capacity_;
    return gpu_ && per_histogram_ >= keys &&
           WindowsFor(keys, capacity) * SizeOf(type_) <= kMaxBytesInWindows;
  }

  // Chooses whether to count values or slots. Counting values is the least work for each element,
  // but takes a counter for every value.
  void ChooseKeys() {
    const int64_t slots = rule_.bins + kUncountedSlots;
    const int64_t values = SizeOf(type_) == 1 ? 1 << 8 : 1 << 16;
    const bool merges = gpu_ && SizeOf(type_) == 1;
    const bool many_elements =
        per_histogram_ >= (merges ? kElementsPerMergedValue : kElementsPerValue) * values;
    if (SizeOf(type_) == 1) {
      by_value_ = many_elements || slots >= values;
    } else if (SizeOf(type_) == 2 && many_elements && (!gpu_ || SuitsWindows(values))) {
      by_value_ = 2 * slots > values || (!gpu_ && rule_.kind != kIntegerRule);
    }
    keys_ = by_value_ ? values : slots;
  }

  // Chooses among the usual, the wide and the large work-groups of a GPU.
  void ChooseGroups() {
    const int64_t width = WantedWidth(keys_);
    const int64_t stretch = width == 1 ? run_ : width * per_histogram_;
    // A search tree has more use for the cache than the counters have for copies.
    const bool wants_copies =
        width * keys_ * tuning_->max_copies > capacity_ && (by_value_ || rule_.kind != kTreeRule);
    large_ = keys_ >= capacity_ ? SuitsWindows(keys_) : wants_copies && stretch >= kMinLargeStretch;
    if (large_) {
      tuning_ = &kLargeGpuTuning;
      capacity_ = tuning_->max_copied_counters;
    } else if (width * keys_ < capacity_ && stretch >= kMinWideStretch) {
      tuning_ = &kWideGpuTuning;
    }
  }

  // Where the counters fit, a band is this many histograms wide.
  int64_t WantedWidth(int64_t keys) const {
    int64_t wanted = 1;
    if (!gpu_) {
      wanted =
          std::min(kCpuBlock / run_, std::max(kMinCpuWidth, tuning_->max_copied_counters / keys));
    } else if (run_ < kMinLoneRun) {
      wanted = std::max(CeilDiv(kWantedGpuSpan, run_), kWantedGpuBand / per_histogram_);
    }
    return std::clamp<int64_t>(wanted, 1, across_.size);
  }

  bool SuitsGlobalMemory(int64_t pitch) const {
    // The bands have up to twice the box's histograms, and ChooseShare bounds further parts.
    const int64_t most =
        std::max(2 * (elements_ / per_histogram_) * pitch, 2 * elements_ / kElementsPerCounter);
    return pitch <= kMaxCountersPerElement * per_histogram_ &&
           most * sizeof(uint32_t) <= facts_.budget_bytes / kGlobalCountersShare;
  }

  void ChooseStorageAndWidth() {
    // An odd pitch spreads equal keys of neighbouring tables over banks and cache sets.
    const int64_t pitch = keys_ | 1;
    width_ = WantedWidth(keys_);
    // Narrower bands would each read all the sectors, as windows do, and use less of each vector.
    const bool indivisible = width_ * run_ * SizeOf(type_) <= kSectorBytes;
    if ((indivisible ? width_ * pitch : pitch) > capacity_ && SuitsWindows(keys_)) {
      storage_ = kWindow;
      windows_ = WindowsFor(keys_, capacity_);
    } else if (pitch <= capacity_) {
      width_ = std::min(width_, capacity_ / pitch);
      if (width_ < across_.size) width_ = std::bit_floor<uint64_t>(width_);
    } else if (!gpu_ && SuitsGlobalMemory(pitch)) {
      in_global_memory_ = true;
    } else {
      storage_ = kCache;
      if (gpu_) windows_ = CeilDiv(width_ * pitch, kMaxCachedWindow);
    }
    partition_.pitch = DivisorOf(gpu_ && width_ == 1 ? keys_ : pitch);
    partition_.windows = DivisorOf(windows_);
  }

  void LayOutBands() {
    int64_t length = width_ * run_;
    int64_t stride = across_.size * run_;
    int64_t bands = CeilDiv(across_.size, width_);
    int64_t spans = 1;
    partition_.band_axes[partition_.band_rank++] =
        Walked(bands, length, width_ * across_.histogram_stride);
    // The spans of a band that goes all the way across lie end to end.
    if (bands == 1 && !outer_.empty() && !outer_.back().kept()) {
      length = stride = length * TakeInnermost().size;
    }
    while (!outer_.empty()) {
      const Axis axis = TakeInnermost();
      (axis.kept() ? partition_.band_axes[partition_.band_rank++]
                   : partition_.span_axes[partition_.span_rank++]) =
          Walked(axis.size, stride, axis.histogram_stride);
      (axis.kept() ? bands : spans) *= axis.size;
      stride *= axis.size;
    }
    partition_.bands = DivisorOf(bands);
    partition_.across = across_.size;
    partition_.histogram_stride = across_.histogram_stride;
    partition_.width = width_;
    partition_.run = run_;
    partition_.cycle = DivisorOf(Cycle());
    partition_.cycle_step = CeilDiv(int64_t{1} << 32, Cycle());
    partition_.length = DivisorOf(length);
    partition_.extent = spans * length;
  }

  // The elements after which the band's histograms repeat.
  int64_t Cycle() const { return width_ == 1 ? 1 : width_ * run_; }

  void ChooseReading() {
    const int64_t group = tuning_->group_size;
    const int64_t length = partition_.length.value;
    const int64_t lanes = kVectorBytes / SizeOf(type_);
    // The fewest vectors that hold whole cycles.
    const int64_t vectors = Cycle() / std::gcd(Cycle(), lanes);
    const bool whole_cycles = (width_ == 1 || width_ == across_.size) && vectors <= group;
    long_spans_ =
        whole_cycles && (partition_.span_rank == 0 || length >= kMinLongSpan * group * lanes);
    partition_.readers = group / vectors * vectors;
    partition_.vectors = DivisorOf(CeilDiv(length + lanes - 1, lanes));
  }

  // How many parts to cut each band into. Best is one wave of groups that nearly fills the device.
  // Otherwise there are several waves, so that little time is lost in the last.
  int64_t WantedParts(int64_t entries) const {
    const int64_t units = facts_.compute_units;
    const int64_t paid =
        std::max<int64_t>(elements_ / (units * entries * kElementsPerExtraCounter), 1);
    const int64_t wave =
        units * (gpu_ ? tuning_->groups_per_unit : std::min(paid, tuning_->groups_per_unit));
    if (storage_ == kCache) return wave;
    const int64_t groups_per_part = partition_.bands.value * windows_;
    return wave % groups_per_part <= wave / 8 ? wave / groups_per_part
                                              : CeilDiv(4 * wave, groups_per_part);
  }

  void ChooseShare() {
    const int64_t extent = partition_.extent;
    const int64_t entries = storage_ == kCache ? tuning_->cache_entries : width_ * keys_;
    const int64_t worth =
        extent / std::max(tuning_->min_share_bytes / static_cast<int64_t>(SizeOf(type_)),
                          kElementsPerCounter * entries);
    const int64_t parts = std::clamp<int64_t>(worth, 1, WantedParts(entries));
    // A CPU's parts are of whole short spans, or of whole cycles.
    const int64_t length = partition_.length.value;
    partition_.share = RoundUp(CeilDiv(extent, parts), length <= kCpuBlock ? length : Cycle());
    partition_.parts = DivisorOf(CeilDiv(extent, partition_.share));
  }

  // Returns the words that a group needs.
  int64_t LayOutCounters() {
    const int64_t entries = width_ * partition_.pitch.value;
    partition_.window_size = CeilDiv(entries, windows_);
    if (storage_ == kWindow) return partition_.window_size;
    if (storage_ == kCache) {
      partition_.cache_size = std::min(tuning_->cache_entries, capacity_ / 2);
      return 2 * partition_.cache_size;
    }
    const int64_t room =
        std::min({capacity_, tuning_->max_copied_counters, partition_.share / kElementsPerCounter});
    partition_.copies =
        std::bit_floor<uint64_t>(std::clamp<int64_t>(room / entries, 1, tuning_->max_copies));
    return entries * partition_.copies;
  }

  const DeviceFacts& facts_;
  const Tuning* tuning_;
  const bool gpu_;
  // How many counters fit local memory.
  int64_t capacity_;
  const bool may_be_large_;
  const DataType type_;
  const Rule& rule_;
  const int64_t elements_;

  // The box is [outer_..., across_, run_], where across_ is its innermost kept axis.
  decltype(Box::axes) outer_;
  Axis across_;
  int64_t run_ = 1;
  int64_t per_histogram_ = 1;

  bool by_value_ = false;
  int64_t keys_ = 0;
  bool large_ = false;
  int storage_ = kAllEntries;
  bool in_global_memory_ = false;
  bool long_spans_ = false;
  int64_t width_ = 1;
  int64_t windows_ = 1;
  Partition partition_{.copies = 1};
};

}  // namespace

const Tuning& TuningFor(const DeviceFacts& facts) {
  return HasGpuShape(facts) ? kGpuTuning : kCpuTuning;
}

const Tuning* LargeTuningFor(const DeviceFacts& facts) {
  const bool fits = CountersIn(facts.declared_local_bytes) >= kLargeGpuTuning.max_copied_counters;
  return HasGpuShape(facts) && fits ? &kLargeGpuTuning : nullptr;
}

Divisor DivisorOf(uint32_t value) {
  const auto shift = static_cast<uint32_t>(std::bit_width(value - 1));
  return {value, static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1),
          shift};
}

size_t MostScratchBytes(const DeviceFacts& facts, const TensorSpec& input, int64_t bins,
                        int64_t histograms) {
  // A signal for each tile, or a pair of extremes for each work-group.
  const size_t groups = TuningFor(facts).groups_per_unit * facts.compute_units;
  const size_t words = (histograms + 2 * groups) * sizeof(uint64_t);
  const int64_t values = SizeOf(input.dtype) <= 2 ? int64_t{1} << (8 * SizeOf(input.dtype)) : 0;
  const int64_t pitch = std::max(bins + kUncountedSlots, values) | 1;
  if (HasGpuShape(facts) || pitch <= CountersIn(facts.local_bytes)) return words;
  // As in SuitsGlobalMemory, and a spare counter for each work-group.
  const size_t counters =
      std::max(2 * histograms * pitch, 2 * input.elements() / kElementsPerCounter);
  return words + std::min(counters * sizeof(uint32_t), facts.budget_bytes / kGlobalCountersShare) +
         (histograms + 8 * groups) * kSpareCounters * sizeof(uint32_t);
}

Plan PlanCount(const DeviceFacts& facts, DataType type, const Rule& rule, const Box& box) {
  return Planner(facts, type, rule, box).Make();
}

}  // namespace clserve::histogram
