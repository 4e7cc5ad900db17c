#include "server/labels/value_table.h"

#include <array>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"

namespace clserve {
namespace {

constexpr int64_t kEntriesPerBucket = 2;
// A value with more candidates than this is looked up once, however often it is wanted.
constexpr size_t kManyRows = 16;

// An entry is a row's value, or a member of its list.
int64_t EntriesOf(const Series& series) {
  return series.type == SeriesType::kInt64 ? series.rows : series.string_count();
}

template <typename Visit>
void ForEachEntry(const Series& series, const Visit& visit) {
  for (int64_t row = 0; row < series.rows; ++row) {
    if (series.type == SeriesType::kStringList) {
      for (auto [member, end] = series.ListAt(row); member < end; ++member) visit(row, member);
    } else if (series.Has(row)) {
      visit(row, row);
    }
  }
}

// Lets one algorithm serve integers and strings. It calls `use(key_at, any_key)`, where
// `key_at(row)` is the value in a row of `wanted`, and `any_key(row, test)` says whether `test`
// holds for any value in a row of `series`.
template <typename Use>
auto WithKeys(const Series& series, const Series& wanted, const Use& use) {
  if (series.type == SeriesType::kInt64) {
    return use([&](int64_t row) { return wanted.Int64At(row); },
               [&](int64_t row, const auto& test) {
                 return series.Has(row) && test(series.Int64At(row));
               });
  }
  return use([&](int64_t row) { return wanted.StringAt(row); },
             [&](int64_t row, const auto& test) { return AnyStringOf(series, row, test); });
}

// Calls `visit(i, candidates)` for each row of `wanted`. A look-up is a chain of reads that each
// miss the cache, so each link is started for a whole batch before any is waited for.
template <typename Visit>
void ForEachCandidates(const Series& series, const ValueTable& table, const Series& wanted,
                       const Visit& visit) {
  constexpr int64_t kBatch = 32;
  std::array<std::span<const uint32_t>, kBatch> batch;
  for (int64_t first = 0; first < wanted.rows; first += kBatch) {
    const int64_t count = std::min(kBatch, wanted.rows - first);
    const auto for_some_rows = [&](const auto& touch) {
      for (const std::span<const uint32_t> rows : std::span(batch).first(count)) {
        for (const uint32_t row : rows.first(std::min<size_t>(rows.size(), 4))) touch(row);
      }
    };
    for (int64_t i = 0; i < count; ++i) batch[i] = table.Candidates(wanted, first + i);
    for_some_rows([&](uint32_t row) { series.PrefetchEntry(row); });
    for_some_rows([&](uint32_t row) { series.PrefetchText(row); });
    for (int64_t i = 0; i < count; ++i) visit(first + i, batch[i]);
  }
}

}  // namespace

std::optional<size_t> ValueTable::BytesFor(const Series& series) {
  const int64_t entries = EntriesOf(series);
  if (std::max(entries, series.rows) > INT32_MAX) return std::nullopt;
  return (entries + entries / kEntriesPerBucket + 3) * sizeof(uint32_t);
}

ValueTable::ValueTable(const Series& series, Budget::Lease lease)
    : lease_(std::move(lease)), starts_(EntriesOf(series) / kEntriesPerBucket + 3) {
  // This is a counting sort. Bucket b is counted at b + 2, so after the sums its start is at b + 1.
  // Filling the bucket moves that on to its end, which is the start of the next.
  ForEachEntry(series, [&](int64_t, int64_t entry) { ++starts_[BucketOf(series, entry) + 2]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  rows_.resize(starts_.back());
  ForEachEntry(series, [&](int64_t row, int64_t entry) {
    rows_[starts_[BucketOf(series, entry) + 1]++] = static_cast<uint32_t>(row);
  });
}

size_t ValueTable::BucketOf(const Series& series, int64_t entry) const {
  const uint64_t hash = series.type == SeriesType::kInt64
                            ? absl::Hash<int64_t>()(series.Int64At(entry))
                            : absl::Hash<absl::string_view>()(series.StringAt(entry));
  return (hash & UINT32_MAX) * (starts_.size() - 2) >> 32;
}

std::span<const uint32_t> ValueTable::Candidates(const Series& wanted, int64_t row) const {
  const size_t bucket = BucketOf(wanted, row);
  return std::span(rows_).subspan(starts_[bucket], starts_[bucket + 1] - starts_[bucket]);
}

RowSet RowsWithValues(const Series& series, const ValueTable* table, const Series& wanted) {
  if (table != nullptr) {
    RowSet::Builder found(series.rows);
    ForEachRowWithValues(series, table, wanted, [&](int64_t row) { found.Add(row); });
    return std::move(found).Build();
  }
  return WithKeys(series, wanted, [&](const auto& key_at, const auto& any_key) {
    absl::flat_hash_set<decltype(key_at(0))> keys;
    for (int64_t i = 0; i < wanted.rows; ++i) keys.insert(key_at(i));
    return RowSet::Where(series.rows, series.bytes(), [&](int64_t row) {
      return any_key(row, [&](const auto& key) { return keys.contains(key); });
    });
  });
}

void ForEachRowWithValues(const Series& series, const ValueTable* table, const Series& wanted,
                          absl::FunctionRef<void(int64_t)> visit) {
  if (table == nullptr) return RowsWithValues(series, nullptr, wanted).ForEach(visit);
  WithKeys(series, wanted, [&](const auto& key_at, const auto& any_key) {
    absl::flat_hash_set<decltype(key_at(0))> common;
    ForEachCandidates(series, *table, wanted, [&](int64_t i, std::span<const uint32_t> candidates) {
      const auto sought = key_at(i);
      if (candidates.size() > kManyRows && !common.insert(sought).second) return;
      for (const uint32_t row : candidates) {
        if (any_key(row, [&](const auto& key) { return key == sought; })) visit(row);
      }
    });
  });
}

std::vector<int64_t> LastRowOfEach(const Series& series, const ValueTable* table,
                                   const Series& wanted, const RowSet& among) {
  return WithKeys(series, wanted, [&](const auto& key_at, const auto& any_key) {
    absl::flat_hash_map<decltype(key_at(0)), int64_t> last;
    std::vector<int64_t> rows(wanted.rows, -1);
    if (table != nullptr) {
      ForEachCandidates(
          series, *table, wanted, [&](int64_t i, std::span<const uint32_t> candidates) {
            const auto sought = key_at(i);
            const auto find = [&]() -> int64_t {
              const auto found =
                  std::find_if(candidates.rbegin(), candidates.rend(), [&](uint32_t row) {
                    return any_key(row, [&](const auto& key) { return key == sought; }) &&
                           among.Contains(row);
                  });
              return found == candidates.rend() ? -1 : int64_t{*found};
            };
            if (candidates.size() > kManyRows && !last.contains(sought)) last[sought] = find();
            rows[i] = candidates.size() > kManyRows ? last[sought] : find();
          });
      return rows;
    }
    RowsWithValues(series, nullptr, wanted).And(among).ForEach([&](int64_t row) {
      any_key(row, [&](const auto& key) { return last.insert_or_assign(key, row).second; });
    });
    for (int64_t i = 0; i < wanted.rows; ++i) {
      if (const auto found = last.find(key_at(i)); found != last.end()) rows[i] = found->second;
    }
    return rows;
  });
}

}  // namespace clserve
