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
// Fewer elements than this are not worth a work-group of their own.
constexpr int64_t kLeastShare = 16384;
// Clearing a word and adding it up costs about as much as counting this many elements.
constexpr int64_t kElementsPerWord = 4;

// A CPU's work-item has copies of a table that is small enough for the first-level cache. Several
// work-items for each core even out their loads, but only such tables make that cheap.
constexpr int64_t kCpuItemsPerUnit = 4;
constexpr int64_t kSmallTableWords = 1200;

// PARTS of kernels/histogram/tally/addend.cl.
int PartsOf(DataType float_type) { return float_type == DataType::kFloat64 ? 3 : 2; }

void SetWords(DataType float_type, const WeightRange& range, Tables& tables) {
  tables.least_exponent = std::min(~range.inverted_least_exponent, range.greatest_exponent);
  tables.digits =
      (range.greatest_exponent - tables.least_exponent) / kDigitBits + PartsOf(float_type);
  tables.words_per_key = tables.digits + (range.has_non_finite != 0 ? PartsOf(float_type) : 0);
}

int64_t MostWordsPerKey(std::optional<DataType> weight_type) {
  if (!weight_type || !IsFloat(*weight_type)) return 1;
  Tables tables{};
  SetWords(*weight_type, {weight_type == DataType::kFloat64 ? 2045U : 253U, ~0U, 1}, tables);
  return tables.words_per_key;
}

int64_t MostCpuItems(const DeviceFacts& facts, int64_t elements) {
  return std::min(kCpuItemsPerUnit * facts.compute_units, CeilDiv(elements, kLeastShare));
}

size_t BytesOfLocalCopy(const TallySize& size, const Tables& tables) {
  return size_t{tables.local_keys} * tables.words_per_key * (size.weight_type ? 8 : 4);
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
  ASSIGN_OR_RETURN(const Buffer range, queue.Upload(std::vector<WeightRange>(1)));
  Program program("histogram/tally/weight_range.cl");
  program.DefineType("T", spec.dtype).DefineType("W", spec.dtype);
  program.Define("GROUP", BatchGrid(queue.facts(), 1).group_size);
  RETURN_IF_ERROR(ForEachTile(queue, spec.elements(), 1, [&](int64_t begin, int64_t end) {
    return queue.Launch(program, "CoverWeights", BatchGrid(queue.facts(), end - begin), weights,
                        begin, end - begin, range);
  }));
  ASSIGN_OR_RETURN(const std::vector<WeightRange> found, queue.Fetch<WeightRange>(range, 1));
  SetWords(spec.dtype, found[0], tables);
  return absl::OkStatus();
}

void ChooseTables(const DeviceFacts& facts, const TallySize& size, Tables& tables) {
  const auto room = static_cast<int64_t>(MostTableBytes(facts, size) / kWordBytes);
  tables.keys = std::min(size.keys, room / tables.words_per_key - kSpareKeys);
  const int64_t words = WordsOfTable(tables);
  const int64_t worthwhile = size.elements / (kElementsPerWord * words);
  if (HasGpuShape(facts)) {
    tables.count = 1;
    tables.local_keys = tables.keys;
    const int64_t fitting =
        (facts.local_bytes - kDriverLocalBytes) / BytesOfLocalCopy(size, tables);
    tables.copies =
        std::bit_floor<uint64_t>(std::min({fitting, worthwhile, TuningFor(facts).max_copies}));
    if (tables.copies == 0) {
      tables.local_keys = std::min(tables.keys, kFewLocalKeys);
      tables.copies = kCopiesOfFewKeys;
    }
    return;
  }
  const int64_t most = std::max<int64_t>(std::min(room / words, worthwhile), 1);
  const int64_t items = MostCpuItems(facts, size.elements);
  const bool is_small = words <= kSmallTableWords && most >= items * kCpuCopies;
  tables.copies = is_small ? kCpuCopies : 1;
  tables.count =
      is_small ? items * kCpuCopies : std::min<int64_t>({items, most, facts.compute_units});
}

size_t LocalTableBytes(const DeviceFacts& facts, const TallySize& size, const Tables& tables) {
  return HasGpuShape(facts) ? tables.copies * BytesOfLocalCopy(size, tables) : 0;
}

Grid BatchGrid(const DeviceFacts& facts, int64_t elements) {
  if (!HasGpuShape(facts)) return {static_cast<size_t>(MostCpuItems(facts, elements)), 1};
  // Without a table in local memory, twice as many groups fit a compute unit.
  const Tuning& tuning = TuningFor(facts);
  const int64_t most = 2 * tuning.groups_per_unit * facts.compute_units;
  return tuning.GridOf(std::min(most, CeilDiv(elements, kLeastShare)));
}

Grid TallyGrid(const DeviceFacts& facts, const Tables& tables, int64_t elements) {
  if (!HasGpuShape(facts)) return {tables.count / tables.copies, 1};
  Grid grid = BatchGrid(facts, elements);
  if (tables.local_keys >= tables.keys) {
    grid.groups =
        std::min<size_t>(grid.groups, TuningFor(facts).groups_per_unit * facts.compute_units);
  }
  return grid;
}

}  // namespace clserve::histogram
