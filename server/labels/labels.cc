#include "server/labels/labels.h"

#include <algorithm>

namespace clserve {
namespace {

// Reading this many rows takes a few microseconds.
constexpr int64_t kRowsWithoutTable = 256;
constexpr size_t kRememberedSets = 128;

// Calls need the budget more than tables and remembered sets do, so those fill only a share of it.
// A table of ids may go further, since without one each write reads all the ids.
constexpr double kShareForFilters = 0.5;
constexpr double kShareForIds = 0.875;

std::optional<Budget::Lease> ReserveWithin(double share, Budget& budget, size_t bytes) {
  if (budget.used() + bytes > share * budget.limit()) return std::nullopt;
  return budget.TryReserve(bytes);
}

}  // namespace

int64_t CountBelow(const Series& rising, int64_t value) {
  int64_t low = 0;
  for (int64_t high = rising.rows; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (rising.Int64At(middle) < value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

bool Labels::CanMatch(const Series& wanted) const {
  return wanted.rows > 0 && wanted.type == (ids ? ids->type : SeriesType::kInt64);
}

bool Labels::IdsRise() const {
  if (!ids) return true;
  std::call_once(ids_checked_, [&] {
    if (ids->type != SeriesType::kInt64) return;
    int64_t row = 1;
    while (row < rows && ids->Int64At(row - 1) < ids->Int64At(row)) ++row;
    ids_rise_ = row >= rows;
  });
  return ids_rise_;
}

int64_t Labels::RowOfRisingId(int64_t id) const {
  if (rows == 0 || id < IndexAt(0) || id > IndexAt(rows - 1)) return -1;
  const Series* listed = ReturnedIndices();
  if (listed == nullptr) return id - first_number;
  const int64_t row = CountBelow(*listed, id);
  return listed->Int64At(row) == id ? row : -1;
}

RowSet Labels::RowsWithIds(const Series& wanted, Budget& budget) const {
  RowSet::Builder found(rows);
  ForEachRowWithIds(wanted, budget, [&](int64_t row) { found.Add(row); });
  return std::move(found).Build();
}

void Labels::ForEachRowWithIds(const Series& wanted, Budget& budget,
                               absl::FunctionRef<void(int64_t)> visit) const {
  if (!CanMatch(wanted)) return;
  if (!IdsRise()) return ForEachRowWithValues(*ids, TableOf(*ids, budget), wanted, visit);
  for (int64_t i = 0; i < wanted.rows; ++i) {
    if (const int64_t row = RowOfRisingId(wanted.Int64At(i)); row >= 0) visit(row);
  }
}

std::vector<int64_t> Labels::LastRowOfEachId(const Series& wanted, const RowSet& among,
                                             Budget& budget) const {
  std::vector<int64_t> found(wanted.rows, -1);
  if (!CanMatch(wanted)) return found;
  if (!IdsRise()) return LastRowOfEach(*ids, TableOf(*ids, budget), wanted, among);
  for (int64_t i = 0; i < wanted.rows; ++i) {
    const int64_t row = RowOfRisingId(wanted.Int64At(i));
    if (row >= 0 && among.Contains(row)) found[i] = row;
  }
  return found;
}

void Labels::PrepareForIds(Budget& budget) const {
  if (!IdsRise()) TableOf(*ids, budget);
}

RowSet Labels::RowsWithValues(const Series& series, const Series& wanted, Budget& budget) const {
  return clserve::RowsWithValues(series, TableOf(series, budget), wanted);
}

const ValueTable* Labels::TableOf(const Series& series, Budget& budget) const {
  const auto find = [&]() -> const ValueTable* {
    const MutexLock lock(mutex_);
    const auto found = tables_.find(&series);
    return found == tables_.end() ? nullptr : &found->second;
  };
  const std::optional<size_t> bytes = ValueTable::BytesFor(series);
  if (rows <= kRowsWithoutTable || !bytes) return nullptr;
  if (const ValueTable* table = find()) return table;
  const MutexLock building(build_mutex_);
  if (const ValueTable* table = find()) return table;
  const double share = ids && &series == &*ids ? kShareForIds : kShareForFilters;
  std::optional<Budget::Lease> lease = ReserveWithin(share, budget, *bytes);
  if (!lease) return nullptr;
  ValueTable table(series, *std::move(lease));
  const MutexLock lock(mutex_);
  return &tables_.emplace(&series, std::move(table)).first->second;
}

std::optional<RowSet> Labels::Recall(absl::string_view key) const {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(remembered_, key, &Remembered::key);
  if (found == remembered_.end()) return std::nullopt;
  remembered_.splice(remembered_.begin(), remembered_, found);
  return found->set;
}

void Labels::Remember(std::string key, const RowSet& set, Budget& budget) const {
  const MutexLock lock(mutex_);
  if (remembered_.size() == kRememberedSets) remembered_.pop_back();
  std::optional<Budget::Lease> lease;
  while (!(lease = ReserveWithin(kShareForFilters, budget, key.size() + set.bytes()))) {
    if (remembered_.empty()) return;
    remembered_.pop_back();
  }
  remembered_.push_front({std::move(key), set, *std::move(lease)});
}

size_t Labels::HostBytes() const {
  const MutexLock lock(mutex_);
  size_t bytes = host_bytes;
  for (const auto& [series, table] : tables_) bytes += table.bytes();
  for (const Remembered& remembered : remembered_) bytes += remembered.lease.bytes();
  return bytes;
}

}  // namespace clserve
