#include "server/ops/histogram/tally/tables.h"

#include <algorithm>
#include <bit>

#include "server/ops/histogram/plan.h"
#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/view/view.h"

namespace clserve::histogram {
namespace {

constexpr size_t kWordBytes = sizeof(uint64_t);
// The tables may take this much, or more if one table of usual weights needs it. Those span up to
// 2^84 if they are float64; wider ones may need the input to be read several times.
constexpr size_t kAmpleTableBytes = 64 * kMiB;
constexpr int64_t kUsualWords = 6;
// The tables take at most the device's budget divided by this. They also stay within
// kLargestTableBytes, since the kernels number their words in 32 bits.
constexpr size_t kTableShare = 4;
constexpr size_t kLargestTableBytes = 4 * kGiB;

// What a driver keeps of a group's local memory.
constexpr size_t kDriverLocalBytes = 512;
// Of a table that is too large for local memory, a group keeps the uncounted slots of an image's
// four channels there.
constexpr uint32_t kFewLocalKeys = 4 * kUncountedSlots;
constexpr uint32_t kCopiesOfFewKeys = 4;
// Beside them, each work-item needs room to hand over a batch of float weights: see add_gpu.cl.
constexpr int64_t kHandedWordsPerItem = 16;
// Fewer elements than this are not worth a work-group of their own.
constexpr int64_t kLeastShare = 16384;
// Clearing a word and adding it up costs about as much as counting this many elements.
constexpr int64_t kElementsPerWord = 4;

// A CPU's work-item has copies of a table that is small enough for the first-level cache. Several
// work-items for each core even out their loads, but only such tables make that cheap.
constexpr int64_t kCpuItemsPerUnit = 4;
constexpr int64_t kSmallTableWords = 1200;

// Spread words have less room for carries. Their table should stay in the second-level cache.
constexpr int64_t kMostSpreadWeights = int64_t{1} << 31;
constexpr int64_t kMostSpreadWords = 32;
constexpr size_t kMostSpreadBytes = 16 * kMiB;

// Guessing the range of the weights costs one more wait for the device. That pays if each compute
// unit would have to read this much of them.
constexpr size_t kLeastGuessedBytesPerUnit = kMiB;
// One in so many weights is in the sample. A prime does not fall in step with the rows of an image.
constexpr int64_t kSampleSpacing = 251;
// A guess has room for weights this many powers of two beyond the sample's. Small weights have the
// longer tail: each halving of the least uniform weight takes only twice as many of them.
constexpr uint32_t kSpareExponentsAbove = 7;
constexpr uint32_t kSpareExponentsBelow = 16;

uint32_t GreatestExponentOf(DataType float_type) {
  return float_type == DataType::kFloat64 ? 2045 : 253;
}

// PARTS of kernels/histogram/tally/addend.cl, without SPREAD.
int PartsOf(DataType float_type) { return float_type == DataType::kFloat64 ? 3 : 2; }

void SetWords(DataType float_type, const WeightRange& range, Tables& tables) {
  tables.greatest_exponent = range.greatest_exponent;
  tables.least_exponent = std::min(~range.inverted_least_exponent, range.greatest_exponent);
  tables.digits =
      (range.greatest_exponent - tables.least_exponent) / kDigitBits + PartsOf(float_type);
  tables.has_non_finite = range.has_non_finite;
  tables.words_per_key = tables.digits + (range.has_non_finite != 0 ? PartsOf(float_type) : 0);
}

int64_t MostWordsPerKey(std::optional<DataType> weight_type) {
  if (!weight_type || !IsFloat(*weight_type)) return 1;
  Tables tables{};
  SetWords(*weight_type, {GreatestExponentOf(*weight_type), ~0U, 1}, tables);
  return tables.words_per_key;
}

int64_t MostCpuItems(const DeviceFacts& facts, int64_t elements) {
  return std::min(kCpuItemsPerUnit * facts.compute_units, CeilDiv(elements, kLeastShare));
}

struct FoundRange {
  Buffer on_device;
  WeightRange range;
};

// The range of one in `spacing` of the weights. Waits for the queue.
absl::StatusOr<FoundRange> FindRange(CommandQueue& queue, const TensorSpec& spec,
                                     const Buffer& weights, int64_t spacing) {
  ASSIGN_OR_RETURN(const Buffer range, queue.Upload(std::vector<WeightRange>(1)));
  Program program("histogram/tally/weight_range.cl");
  program.DefineType("T", spec.dtype).DefineType("W", spec.dtype);
  program.Define("GROUP", BatchGrid(queue.facts(), 1).group_size);
  RETURN_IF_ERROR(ForEachTile(queue, spec.elements() / spacing, 1, [&](int64_t begin, int64_t end) {
    return queue.Launch(program, "CoverWeights", BatchGrid(queue.facts(), (end - begin) * spacing),
                        weights, begin * spacing, end - begin, spacing, range);
  }));
  ASSIGN_OR_RETURN(const std::vector<WeightRange> found, queue.Fetch<WeightRange>(range, 1));
  return FoundRange{range, found[0]};
}

bool HasFloatWeights(const TallySize& size) {
  return size.weight_type && IsFloat(*size.weight_type);
}

// In local memory, a word of weights takes two counters.
int64_t CountersPerKey(const TallySize& size, const Tables& tables) {
  return int64_t{tables.words_per_key} * (size.weight_type ? 2 : 1);
}

// Spreads the words of float weights if they then still fit. That makes each element quicker to add
// to global memory.
void TrySpreading(const DeviceFacts& facts, const TallySize& size, Tables& tables) {
  if (!HasFloatWeights(size) || tables.has_non_finite != 0 || size.elements > kMostSpreadWeights) {
    return;
  }
  const int64_t words =
      int64_t{(tables.greatest_exponent - tables.least_exponent) / kSpreadExponents + 1} *
      (PartsOf(*size.weight_type) - 1);
  const size_t bytes = (size.keys + kSpareKeys) * words * kWordBytes;
  if (words > kMostSpreadWords || bytes > std::min(kMostSpreadBytes, MostTableBytes(facts, size))) {
    return;
  }
  tables.is_spread = 1;
  tables.words_per_key = words;
}

int64_t UsualLocalCounters(const DeviceFacts& facts) {
  return static_cast<int64_t>((facts.local_bytes - kDriverLocalBytes) / sizeof(uint32_t));
}

// A large group has more, but pays only if it has more elements to count than counters to clear.
int64_t MostLocalCounters(const DeviceFacts& facts, const TallySize& size) {
  const Tuning* large = LargeTuningFor(facts);
  return large != nullptr && size.elements >= facts.compute_units * large->max_copied_counters
             ? large->max_copied_counters
             : UsualLocalCounters(facts);
}

// Decides which keys a GPU's groups have in local memory, and in how many copies.
Groups ChooseGpuGroups(const DeviceFacts& facts, const TallySize& size, int64_t worthwhile_copies,
                       Tables& tables) {
  const Tuning& usual = TuningFor(facts);
  const int64_t counters = tables.keys * CountersPerKey(size, tables);
  const int64_t usual_room = UsualLocalCounters(facts);
  const int64_t large_room = MostLocalCounters(facts, size);
  // A large group may hold only part of a table, unless it would need room to hand over weights.
  if (large_room > usual_room && counters * usual.max_copies > usual_room &&
      (counters <= large_room || !HasFloatWeights(size))) {
    const Tuning& large = *LargeTuningFor(facts);
    tables.local_keys = std::min<int64_t>(tables.keys, large_room / CountersPerKey(size, tables));
    tables.copies =
        std::bit_floor<uint64_t>(std::clamp<int64_t>(large_room / counters, 1, large.max_copies));
    return {.size = large.group_size,
            .most = static_cast<size_t>(large.groups_per_unit * facts.compute_units),
            .declared_words = large_room};
  }

  tables.local_keys = tables.keys;
  tables.copies = std::bit_floor<uint64_t>(
      std::min({usual_room / counters, worthwhile_copies, usual.max_copies}));
  if (tables.copies == 0) {
    if (counters > usual_room) TrySpreading(facts, size, tables);
    const int64_t room = usual_room - kHandedWordsPerItem * static_cast<int64_t>(usual.group_size);
    tables.copies = kCopiesOfFewKeys;
    tables.local_keys = std::min<int64_t>(
        {tables.keys, kFewLocalKeys, room / (CountersPerKey(size, tables) * tables.copies)});
  }
  return {.size = usual.group_size,
          .most = static_cast<size_t>(usual.groups_per_unit * facts.compute_units),
          .argument = {tables.local_keys * CountersPerKey(size, tables) * tables.copies *
                       sizeof(uint32_t)}};
}

}  // namespace

size_t MostTableBytes(const DeviceFacts& facts, const TallySize& size) {
  const int64_t most_words = MostWordsPerKey(size.weight_type);
  const size_t key_bytes = (size.keys + kSpareKeys) * kWordBytes;
  const size_t most_tables =
      HasGpuShape(facts) ? 1 : kCpuCopies * MostCpuItems(facts, size.elements);
  const size_t bytes =
      std::min({most_tables * most_words * key_bytes,
                std::max(std::min(most_words, kUsualWords) * key_bytes, kAmpleTableBytes),
                facts.budget_bytes / kTableShare, facts.max_buffer_bytes, kLargestTableBytes});
  return std::max(bytes, (1 + kSpareKeys) * most_words * kWordBytes);
}

absl::Status ChooseWords(CommandQueue& queue, const TensorSpec& spec, const Buffer& weights,
                         Tables& tables) {
  tables.digits = tables.words_per_key = 1;
  if (!weights || !IsFloat(spec.dtype)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const FoundRange found, FindRange(queue, spec, weights, 1));
  SetWords(spec.dtype, found.range, tables);
  return absl::OkStatus();
}

absl::StatusOr<Buffer> GuessWords(CommandQueue& queue, const TallySize& size,
                                  const TensorSpec& spec, const Buffer& weights, Tables& tables) {
  const DeviceFacts& facts = queue.facts();
  if (!HasFloatWeights(size) || !HasGpuShape(facts) ||
      spec.bytes() < kLeastGuessedBytesPerUnit * facts.compute_units) {
    return Buffer();
  }
  ASSIGN_OR_RETURN(const FoundRange sample, FindRange(queue, spec, weights, kSampleSpacing));
  const bool has_only_zeros = sample.range.inverted_least_exponent == 0;
  if (has_only_zeros || sample.range.has_non_finite != 0) return Buffer();
  const uint32_t greatest = std::min(sample.range.greatest_exponent + kSpareExponentsAbove,
                                     GreatestExponentOf(spec.dtype));
  // Whatever room the last digit has left goes to small weights.
  const auto exponents = static_cast<uint32_t>(RoundUp<int64_t>(
      greatest - ~sample.range.inverted_least_exponent + 1 + kSpareExponentsBelow, kDigitBits));
  const uint32_t least = greatest - std::min(greatest, exponents - 1);
  const WeightRange guess{greatest, ~least};
  // Spare room is not worth a table's place in local memory.
  const auto fits_local_memory = [&](const WeightRange& range) {
    Tables trial{};
    SetWords(spec.dtype, range, trial);
    return size.keys * CountersPerKey(size, trial) <= MostLocalCounters(facts, size);
  };
  if (fits_local_memory(sample.range) && !fits_local_memory(guess)) return Buffer();
  SetWords(spec.dtype, guess, tables);
  return sample.on_device;
}

Groups ChooseTables(const DeviceFacts& facts, const TallySize& size, Tables& tables) {
  const auto room = static_cast<int64_t>(MostTableBytes(facts, size) / kWordBytes);
  tables.keys = std::min(size.keys, room / tables.words_per_key - kSpareKeys);
  const int64_t words = WordsOfTable(tables);
  const int64_t worthwhile = size.elements / (kElementsPerWord * words);
  if (HasGpuShape(facts)) {
    tables.count = 1;
    return ChooseGpuGroups(facts, size, worthwhile, tables);
  }
  const int64_t most = std::max<int64_t>(std::min(room / words, worthwhile), 1);
  const int64_t items = MostCpuItems(facts, size.elements);
  const bool is_small = words <= kSmallTableWords && most >= items * kCpuCopies;
  tables.copies = is_small ? kCpuCopies : 1;
  tables.count =
      is_small ? items * kCpuCopies : std::min<int64_t>({items, most, facts.compute_units});
  return {.most = tables.count / tables.copies};
}

Grid BatchGrid(const DeviceFacts& facts, int64_t elements) {
  if (!HasGpuShape(facts)) return {static_cast<size_t>(MostCpuItems(facts, elements)), 1};
  // Without a table in local memory, twice as many groups fit a compute unit.
  const Tuning& tuning = TuningFor(facts);
  const int64_t most = 2 * tuning.groups_per_unit * facts.compute_units;
  return tuning.GridOf(std::min(most, CeilDiv(elements, kLeastShare)));
}

Grid TallyGrid(const DeviceFacts& facts, const Groups& groups, int64_t elements) {
  if (!HasGpuShape(facts)) return {groups.most, groups.size};
  return {std::min<size_t>(groups.most, CeilDiv(elements, kLeastShare)), groups.size};
}

}  // namespace clserve::histogram
