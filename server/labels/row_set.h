#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"

namespace clserve {

// Some of the rows from 0 to size() - 1, as a bitmap that never changes. It is made of pages that
// sets share, so taking a few rows out of a large set costs little, and so does a copy.
class RowSet {
 public:
  static constexpr int64_t kPageRows = 1 << 16;
  // Bit i of word w stands for row 64 w + i of the page.
  using Page = std::array<uint64_t, kPageRows / 64>;

  // Collects rows in any order.
  class Builder {
   public:
    explicit Builder(int64_t size);

    // False if the row was there already.
    bool Add(int64_t row) {
      auto& [bits, count] = pages_[row / kPageRows];
      if (bits == nullptr) bits = std::make_shared<Page>();
      uint64_t& word = (*bits)[row % kPageRows / 64];
      const bool is_new = (word >> (row % 64) & 1) == 0;
      word |= uint64_t{1} << (row % 64);
      count += is_new;
      return is_new;
    }
    RowSet Build() &&;

   private:
    int64_t size_;
    // Each page, and how many rows it has.
    std::vector<std::pair<std::shared_ptr<Page>, int64_t>> pages_;
  };

  RowSet() : RowSet(0, {}) {}
  static RowSet All(int64_t size);
  static RowSet None(int64_t size) { return Builder(size).Build(); }
  // The rows for which `matches(row)` is true. Several threads may call it at once. `bytes` is how
  // much memory it reads over all rows, which decides how many threads are used.
  template <typename Matches>
  static RowSet Where(int64_t size, size_t bytes, const Matches& matches);

  int64_t size() const { return content_->size; }
  int64_t count() const { return content_->count; }
  bool is_all() const { return count() == size(); }
  // Equal for copies of one set, and never for sets with different rows. It is never 0.
  uint64_t identity() const { return content_->identity; }
  // The memory of the pages that are neither full nor empty. The others take none of their own.
  size_t bytes() const;

  bool Contains(int64_t row) const { return (WordAt(row / 64) >> (row % 64) & 1) != 0; }
  // How many of the `count` rows from `first` on are in the set.
  int64_t CountIn(int64_t first, int64_t count) const;
  // The bits of those rows, with zeros after the last.
  std::vector<uint64_t> Words(int64_t first, int64_t count) const;
  // Visits those that are in the set, in order.
  template <typename Visit>
  void ForEach(int64_t first, int64_t count, const Visit& visit) const;
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    ForEach(0, size(), visit);
  }

  // Both sets must have the same size.
  RowSet And(const RowSet& other) const;
  RowSet Or(const RowSet& other) const;
  RowSet Without(const RowSet& other) const;
  // Leaves out the rows from each run's first number to just before its second. The runs must
  // not overlap. This reads only the pages that they touch.
  RowSet WithoutRuns(std::span<const std::pair<int64_t, int64_t>> runs) const;
  // The rows that `earlier` has and this lacks, in any order. They are known only if this was made
  // from it by a few small calls of WithoutRuns.
  std::optional<std::vector<int64_t>> RemovedSince(const RowSet& earlier) const;
  RowSet Complement() const { return All(size()).Without(*this); }

 private:
  // `bits` is null if `count` is 0. Bits past the set's last row are 0.
  struct CountedPage {
    std::shared_ptr<const Page> bits;
    int64_t count = 0;
  };

  // The rows that one call of WithoutRuns took out of the set of an identity.
  struct Removal {
    uint64_t from;
    std::vector<int64_t> rows;
  };
  using Removals = std::vector<std::shared_ptr<const Removal>>;

  struct Content {
    int64_t size;
    int64_t count;
    uint64_t identity;
    std::vector<CountedPage> pages;
    // The last steps that led to this set, in order.
    Removals removals;
  };

  RowSet(int64_t size, std::vector<CountedPage> pages, Removals removals = {});
  static CountedPage Counted(std::shared_ptr<const Page> bits);
  static CountedPage WithCount(std::shared_ptr<const Page> bits, int64_t count);
  static RowSet FromPages(int64_t size, size_t bytes,
                          absl::FunctionRef<void(int64_t first, int64_t count, Page&)> fill);
  template <typename Combine>
  RowSet Combined(const RowSet& other, Combine combine) const;

  // Calls `visit(number, begin, end)` for each page that has some of the `count` rows from `first`
  // on. Those are its rows from `begin` to `end`.
  template <typename Visit>
  static void ForEachPageIn(int64_t first, int64_t count, const Visit& visit) {
    for (int64_t row = first; row < first + count;) {
      const int64_t begin = row % kPageRows;
      const int64_t length = std::min(kPageRows - begin, first + count - row);
      visit(row / kPageRows, begin, begin + length);
      row += length;
    }
  }

  uint64_t WordAt(int64_t index) const {
    constexpr auto kWords = static_cast<int64_t>(std::tuple_size_v<Page>);
    const Page* page = content_->pages[index / kWords].bits.get();
    return page == nullptr ? 0 : (*page)[index % kWords];
  }
  // The bits of up to 64 rows from `first` on, but of none from `end` on.
  uint64_t BitsFrom(int64_t first, int64_t end) const {
    const int64_t shift = first % 64;
    uint64_t bits = WordAt(first / 64) >> shift;
    if (shift != 0 && first - shift + 64 < end) bits |= WordAt(first / 64 + 1) << (64 - shift);
    return end - first >= 64 ? bits : bits & ((uint64_t{1} << (end - first)) - 1);
  }

  std::shared_ptr<const Content> content_;
};

template <typename Matches>
RowSet RowSet::Where(int64_t size, size_t bytes, const Matches& matches) {
  return FromPages(size, bytes, [&](int64_t first, int64_t count, Page& page) {
    for (int64_t start = 0; start < count; start += 64) {
      uint64_t word = 0;
      for (int64_t bit = std::min<int64_t>(count - start, 64) - 1; bit >= 0; --bit) {
        word = 2 * word + (matches(first + start + bit) ? 1 : 0);
      }
      page[start / 64] = word;
    }
  });
}

template <typename Visit>
void RowSet::ForEach(int64_t first, int64_t count, const Visit& visit) const {
  ForEachPageIn(first, count, [&](int64_t number, int64_t begin, int64_t end) {
    const Page* page = content_->pages[number].bits.get();
    if (page == nullptr) return;
    for (int64_t word = begin / 64; 64 * word < end; ++word) {
      for (uint64_t bits = (*page)[word]; bits != 0; bits &= bits - 1) {
        const int64_t row = 64 * word + std::countr_zero(bits);
        if (row >= begin && row < end) visit(number * kPageRows + row);
      }
    }
  });
}

}  // namespace clserve
