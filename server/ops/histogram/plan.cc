#include "server/ops/histogram/plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/arithmetic.h"

namespace clserve::histogram {
namespace {

// Measured on an H100.
constexpr Tuning kGpuTuning = {.group_size = 256,
                               .groups_per_unit = 4,
                               .min_share = 16384,
                               .max_copies = 32,
                               .max_copied_counters = 12288,
                               .max_windows = 8,
                               .cache_entries = 4096};
// Shorter segments leave most readers of vectors idle.
constexpr int64_t kMinVectorSegment = 1024;
// Short runs are put side by side until a segment is about this long.
constexpr int64_t kWantedGpuSegment = 8192;
constexpr int64_t kMinColumnSegments = 8;
constexpr int64_t kVectorBytes = 16;

// Measured on PoCL with an AMD Zen 3.
constexpr Tuning kCpuTuning = {.group_size = 1,
                               .groups_per_unit = 4,
                               .min_share = 65536,
                               .max_copies = 8,
                               .max_copied_counters = 8192,
                               .max_windows = 1,
                               .cache_entries = 16384};
constexpr int64_t kCpuBlock = 1024;
static_assert(kGpuTuning.group_size <= kCpuBlock, "ChooseShare keeps a column's segments whole");
// A tile may be this wide even if its counters then outgrow the first-level cache.
constexpr int64_t kMinCpuWidth = 16;

// Clearing and flushing a counter costs about as much as counting this many elements.
constexpr int64_t kElementsPerCounter = 4;
// The same for applying the rule to a value, and for also merging it with the others of its slot.
constexpr int64_t kElementsPerValue = 8;
constexpr int64_t kElementsPerMergedValue = 64;
// Drivers keep a little local memory for themselves.
constexpr int64_t kReservedLocalBytes = 256;

// The numbers are those of counters.cl and walk_gpu.cl.
enum class Storage { kAllEntries, kWindow, kCache };
enum class Reading { kVectors, kColumns, kRow, kAnything };

WalkedAxis Walked(uint32_t size, uint32_t stride, uint32_t histogram_stride) {
  return {Divisor(size), stride, histogram_stride};
}

// Makes the choices in order; each uses the ones before it.
class Planner {
 public:
  Planner(const DeviceFacts& facts, DataType type, const Rule& rule, const Box& box)
      : facts_(facts),
        tuning_(TuningFor(facts)),
        gpu_(facts.shape == LaunchShape::kGpu),
        capacity_((facts.local_bytes - kReservedLocalBytes) / sizeof(uint32_t)),
        type_(type),
        rule_(rule),
        outer_(box.axes) {
    if (!outer_.empty() && !outer_.back().kept()) run_ = TakeInnermost().size;
    if (!outer_.empty()) across_ = TakeInnermost();
    per_histogram_ = run_;
    for (const Axis& axis : outer_) per_histogram_ *= axis.kept() ? 1 : axis.size;
  }

  Plan Make() {
    ChooseKeys();
    ChooseStorageAndWidth();
    LayOutTiles();
    if (gpu_) ChooseReading();
    ChooseShare();
    const int64_t counters = LayOutCounters();

    Program program("histogram/count.cl");
    program.DefineType("T", type_)
        .Define("BY_VALUE", by_value_ ? 1 : 0)
        .Define("RULE", by_value_ ? 0 : static_cast<int>(rule_.kind))
        .Define("STORAGE", static_cast<int>(storage_))
        .Define("READING", static_cast<int>(reading_))
        .Define("GROUP", tuning_.group_size)
        .Define("BLOCK", kCpuBlock);
    return {std::move(program), tuning_.GridOf(tiling_.parts * tiling_.tiles.value * windows_),
            tiling_, LocalBytes{counters * sizeof(uint32_t)}};
  }

 private:
  Axis TakeInnermost() {
    const Axis axis = outer_.back();
    outer_.pop_back();
    return axis;
  }

  int64_t WindowsFor(int64_t keys) const { return CeilDiv(keys + 1, capacity_); }

  // Counting values is the least work for each element, but takes a counter for every value.
  void ChooseKeys() {
    const int64_t slots = rule_.bins + kUncountedSlots;
    const int64_t values = SizeOf(type_) == 1 ? 1 << 8 : 1 << 16;
    const bool merges = gpu_ && SizeOf(type_) == 1;
    const bool many_elements =
        per_histogram_ >= (merges ? kElementsPerMergedValue : kElementsPerValue) * values;
    if (SizeOf(type_) == 1) {
      by_value_ = many_elements || slots >= values;
    } else if (SizeOf(type_) == 2 && many_elements && WindowsFor(values) <= tuning_.max_windows) {
      const bool alone = WantedWidth(values) == 1;
      const bool many_bins = 2 * slots > values;
      by_value_ = gpu_ ? alone && many_bins : alone || many_bins;
    }
    keys_ = by_value_ ? values : slots;
  }

  int64_t WantedWidth(int64_t keys) const {
    const int64_t group = tuning_.group_size;
    int64_t wanted = 1;
    if (!gpu_) {
      wanted =
          std::min(kCpuBlock / run_, std::max(kMinCpuWidth, tuning_.max_copied_counters / keys));
    } else if (run_ < kMinVectorSegment) {
      // With many segments, one of them should be no longer than a group.
      const bool many_segments = per_histogram_ >= kMinColumnSegments * run_;
      wanted = (many_segments && run_ < group ? group : kWantedGpuSegment) / run_;
    }
    return std::clamp<int64_t>(wanted, 1, across_.size);
  }

  void ChooseStorageAndWidth() {
    // An odd pitch spreads equal keys of neighbouring tables over banks and cache sets.
    const int64_t pitch = keys_ | 1;
    width_ = WantedWidth(keys_);
    if (pitch <= capacity_) {
      width_ = std::min(width_, capacity_ / pitch);
      if (width_ < across_.size) width_ = std::bit_floor<uint64_t>(width_);
    } else if (width_ == 1 && WindowsFor(keys_) <= tuning_.max_windows && per_histogram_ >= keys_) {
      storage_ = Storage::kWindow;
      windows_ = WindowsFor(keys_);
    } else {
      storage_ = Storage::kCache;
    }
    tiling_.pitch = Divisor(gpu_ && width_ == 1 ? keys_ : pitch);
    tiling_.windows = Divisor(windows_);
  }

  void LayOutTiles() {
    int64_t length = width_ * run_;
    int64_t stride = across_.size * run_;
    int64_t tiles = CeilDiv(across_.size, width_);
    int64_t segments = 1;
    tiling_.tile_axes[tiling_.tile_rank++] =
        Walked(tiles, length, width_ * across_.histogram_stride);
    // The segments of a tile that goes all the way across lie end to end.
    if (tiles == 1 && !outer_.empty() && !outer_.back().kept()) {
      length = stride = length * TakeInnermost().size;
    }
    while (!outer_.empty()) {
      const Axis axis = TakeInnermost();
      (axis.kept() ? tiling_.tile_axes[tiling_.tile_rank++]
                   : tiling_.segment_axes[tiling_.segment_rank++]) =
          Walked(axis.size, stride, axis.histogram_stride);
      (axis.kept() ? tiles : segments) *= axis.size;
      stride *= axis.size;
    }
    tiling_.tiles = Divisor(tiles);
    tiling_.across = across_.size;
    tiling_.histogram_stride = across_.histogram_stride;
    tiling_.width = Divisor(width_);
    tiling_.run = Divisor(run_);
    tiling_.length = Divisor(length);
    tiling_.extent = segments * length;
  }

  // The elements after which the tile's histograms repeat.
  int64_t Turn() const { return width_ == 1 ? 1 : width_ * run_; }

  void ChooseReading() {
    const int64_t group = tuning_.group_size;
    const int64_t length = tiling_.length.value;
    // The fewest vectors that hold whole turns.
    const int64_t vectors = Turn() / std::gcd(Turn(), kVectorBytes / SizeOf(type_));
    if (length >= kMinVectorSegment && (width_ == 1 || width_ == across_.size) &&
        vectors <= group) {
      reading_ = Reading::kVectors;
      tiling_.readers = group / vectors * vectors;
    } else if (tiling_.segment_rank == 0) {
      reading_ = Reading::kRow;
    } else if (tiling_.segment_rank == 1 && length <= group) {
      reading_ = Reading::kColumns;
      tiling_.readers = group / length * length;
    }
  }

  // Best is one wave of groups that nearly fills the device; else several, so that the last is
  // short.
  int64_t WantedParts() const {
    const int64_t wave = tuning_.groups_per_unit * facts_.compute_units;
    const int64_t groups_per_part = tiling_.tiles.value * windows_;
    return wave % groups_per_part <= wave / 8 ? wave / groups_per_part
                                              : CeilDiv(4 * wave, groups_per_part);
  }

  void ChooseShare() {
    const int64_t extent = tiling_.extent;
    const int64_t entries = storage_ == Storage::kCache ? tuning_.cache_entries : width_ * keys_;
    const int64_t worth = extent / std::max(tuning_.min_share, kElementsPerCounter * entries);
    const int64_t parts = std::clamp<int64_t>(worth, 1, WantedParts());
    // Parts are of whole short segments, or of whole turns.
    const int64_t length = tiling_.length.value;
    tiling_.share = RoundUp(CeilDiv(extent, parts), length <= kCpuBlock ? length : Turn());
    tiling_.parts = CeilDiv(extent, tiling_.share);
  }

  // Returns the words of local memory that a group needs.
  int64_t LayOutCounters() {
    if (storage_ == Storage::kCache) {
      tiling_.window_size = std::min(tuning_.cache_entries, capacity_ / 2);
      return 2 * tiling_.window_size;
    }
    const int64_t entries = width_ * tiling_.pitch.value;
    if (storage_ == Storage::kWindow) return tiling_.window_size = CeilDiv(entries, windows_);
    const int64_t room =
        std::min({capacity_, tuning_.max_copied_counters, tiling_.share / kElementsPerCounter});
    tiling_.copies =
        std::bit_floor<uint64_t>(std::clamp<int64_t>(room / entries, 1, tuning_.max_copies));
    return entries * tiling_.copies;
  }

  const DeviceFacts& facts_;
  const Tuning& tuning_;
  const bool gpu_;
  // Counters that fit local memory.
  const int64_t capacity_;
  const DataType type_;
  const Rule& rule_;

  // The box is [outer_..., across_, run_], where across_ is its innermost kept axis.
  decltype(Box::axes) outer_;
  Axis across_;
  int64_t run_ = 1;
  int64_t per_histogram_ = 1;

  bool by_value_ = false;
  int64_t keys_ = 0;
  Storage storage_ = Storage::kAllEntries;
  Reading reading_ = Reading::kAnything;
  int64_t width_ = 1;
  int64_t windows_ = 1;
  Tiling tiling_;
};

}  // namespace

const Tuning& TuningFor(const DeviceFacts& facts) {
  return facts.shape == LaunchShape::kGpu ? kGpuTuning : kCpuTuning;
}

Plan PlanCount(const DeviceFacts& facts, DataType type, const Rule& rule, const Box& box) {
  return Planner(facts, type, rule, box).Make();
}

}  // namespace clserve::histogram
