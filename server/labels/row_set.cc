#include "server/labels/row_set.h"

#include <atomic>

#include "common/arithmetic.h"
#include "common/parallel.h"

namespace clserve {
namespace {

// A set remembers this many removals, each of at most so many rows.
constexpr size_t kRememberedRemovals = 32;
constexpr size_t kMostRowsInRemoval = 1024;

std::shared_ptr<const RowSet::Page> PageOfFirst(int64_t rows) {
  auto page = std::make_shared<RowSet::Page>();
  std::fill_n(page->begin(), rows / 64, ~uint64_t{0});
  if (rows % 64 != 0) (*page)[rows / 64] = (uint64_t{1} << (rows % 64)) - 1;
  return page;
}

const std::shared_ptr<const RowSet::Page>& FullPage() {
  static const auto* const page = new std::shared_ptr(PageOfFirst(RowSet::kPageRows));
  return *page;
}

// The baseline of x86-64 has no instruction for this, so std::popcount calls a function for each
// word. The same arithmetic in a plain loop is vectorised.
int64_t CountBits(const RowSet::Page& page) {
  uint64_t count = 0;
  for (uint64_t word : page) {
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    word = (word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f;
    word += word >> 8;
    word += word >> 16;
    count += (word + (word >> 32)) & 0x7f;
  }
  return static_cast<int64_t>(count);
}

}  // namespace

RowSet::Builder::Builder(int64_t size) : size_(size), pages_(CeilDiv(size, kPageRows)) {}

RowSet RowSet::Builder::Build() && {
  std::vector<CountedPage> pages;
  pages.reserve(pages_.size());
  for (auto& [bits, count] : pages_) pages.push_back(WithCount(std::move(bits), count));
  return {size_, std::move(pages)};
}

RowSet::RowSet(int64_t size, std::vector<CountedPage> pages, Removals removals) {
  static std::atomic<uint64_t> next_identity = 1;
  int64_t count = 0;
  for (const CountedPage& page : pages) count += page.count;
  content_ = std::make_shared<Content>(
      Content{size, count, next_identity++, std::move(pages), std::move(removals)});
}

RowSet::CountedPage RowSet::Counted(std::shared_ptr<const Page> bits) {
  const int64_t count = CountBits(*bits);
  return WithCount(std::move(bits), count);
}

RowSet::CountedPage RowSet::WithCount(std::shared_ptr<const Page> bits, int64_t count) {
  if (count == 0) return {};
  if (count == kPageRows) return {FullPage(), count};
  return {std::move(bits), count};
}

RowSet RowSet::All(int64_t size) {
  std::vector<CountedPage> pages(size / kPageRows, {FullPage(), kPageRows});
  if (const int64_t rest = size % kPageRows; rest > 0) pages.push_back({PageOfFirst(rest), rest});
  return {size, std::move(pages)};
}

RowSet RowSet::FromPages(int64_t size, size_t bytes,
                         absl::FunctionRef<void(int64_t, int64_t, Page&)> fill) {
  std::vector<CountedPage> pages(CeilDiv(size, kPageRows));
  ForEachRun(pages.size(), bytes, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      const auto first = static_cast<int64_t>(i) * kPageRows;
      auto page = std::make_shared<Page>();
      fill(first, std::min(kPageRows, size - first), *page);
      pages[i] = Counted(std::move(page));
    }
  });
  return {size, std::move(pages)};
}

size_t RowSet::bytes() const {
  return sizeof(Page) * std::ranges::count_if(content_->pages, [](const CountedPage& page) {
           return page.count % kPageRows != 0;
         });
}

int64_t RowSet::CountIn(int64_t first, int64_t count) const {
  if (count == size() || is_all()) return std::min(count, this->count());
  int64_t found = 0;
  for (int64_t row = first; row < first + count;) {
    const int64_t end = std::min(RoundUp(row + 1, kPageRows), first + count);
    const CountedPage& page = content_->pages[row / kPageRows];
    if (end - row == kPageRows) {
      found += page.count;
    } else {
      for (; row < end; row += 64) found += std::popcount(BitsFrom(row, end));
    }
    row = end;
  }
  return found;
}

std::vector<uint64_t> RowSet::Words(int64_t first, int64_t count) const {
  std::vector<uint64_t> words(CeilDiv(count, 64));
  const int64_t copied_rows = first % 64 == 0 ? count - count % 64 : 0;
  ForEachPageIn(first, copied_rows, [&](int64_t number, int64_t begin, int64_t end) {
    if (const Page* page = content_->pages[number].bits.get()) {
      std::copy(page->data() + begin / 64, page->data() + end / 64,
                &words[(number * kPageRows + begin - first) / 64]);
    }
  });
  for (int64_t i = copied_rows / 64; i < std::ssize(words); ++i) {
    words[i] = BitsFrom(first + 64 * i, first + count);
  }
  return words;
}

RowSet RowSet::WithoutRuns(std::span<const std::pair<int64_t, int64_t>> runs) const {
  std::vector<CountedPage> pages = content_->pages;
  std::vector<std::shared_ptr<Page>> copies(pages.size());
  Removal removal{identity(), {}};
  for (const auto& [first, end] : runs) {
    ForEach(first, end - first, [&](int64_t row) {
      const int64_t number = row / kPageRows;
      if (copies[number] == nullptr) copies[number] = std::make_shared<Page>(*pages[number].bits);
      (*copies[number])[row % kPageRows / 64] &= ~(uint64_t{1} << (row % 64));
      --pages[number].count;
      if (removal.rows.size() <= kMostRowsInRemoval) removal.rows.push_back(row);
    });
  }
  if (removal.rows.empty()) return *this;
  for (size_t i = 0; i < pages.size(); ++i) {
    if (copies[i] != nullptr) pages[i] = WithCount(std::move(copies[i]), pages[i].count);
  }
  if (removal.rows.size() > kMostRowsInRemoval) return {size(), std::move(pages)};
  Removals removals = content_->removals;
  if (removals.size() == kRememberedRemovals) removals.erase(removals.begin());
  removals.push_back(std::make_shared<const Removal>(std::move(removal)));
  return {size(), std::move(pages), std::move(removals)};
}

std::optional<std::vector<int64_t>> RowSet::RemovedSince(const RowSet& earlier) const {
  const Removals& removals = content_->removals;
  auto removal = std::ranges::find(removals, earlier.identity(), &Removal::from);
  if (removal == removals.end()) return std::nullopt;
  std::vector<int64_t> rows;
  for (; removal != removals.end(); ++removal) {
    rows.insert(rows.end(), (*removal)->rows.begin(), (*removal)->rows.end());
  }
  return rows;
}

template <typename Combine>
RowSet RowSet::Combined(const RowSet& other, Combine combine) const {
  constexpr uint64_t kOnes = ~uint64_t{0};
  std::vector<CountedPage> pages = content_->pages;
  bool changed = false;
  for (size_t i = 0; i < pages.size(); ++i) {
    CountedPage& ours = pages[i];
    const CountedPage& theirs = other.content_->pages[i];
    const int64_t before = ours.count;
    // Beside an empty or a full page, the result is often one of the two as it is.
    const uint64_t our_word = ours.count == 0 ? 0 : kOnes;
    const uint64_t their_word = theirs.count == 0 ? 0 : kOnes;
    if (theirs.count % kPageRows == 0 && combine(0, their_word) == 0 &&
        combine(kOnes, their_word) == kOnes) {
      continue;
    }
    if (ours.count % kPageRows == 0 && combine(our_word, 0) == 0) {
      ours = combine(our_word, kOnes) == 0 ? CountedPage() : theirs;
    } else {
      auto bits = std::make_shared<Page>();
      for (size_t w = 0; w < bits->size(); ++w) {
        (*bits)[w] = combine(ours.bits ? (*ours.bits)[w] : 0, theirs.bits ? (*theirs.bits)[w] : 0);
      }
      ours = Counted(std::move(bits));
    }
    changed |= ours.count != before;
  }
  // Each combination only adds rows or only removes them, so equal counts mean equal rows.
  return changed ? RowSet(size(), std::move(pages)) : *this;
}

RowSet RowSet::And(const RowSet& other) const {
  if (is_all()) return other;
  return Combined(other, [](uint64_t ours, uint64_t theirs) { return ours & theirs; });
}

RowSet RowSet::Or(const RowSet& other) const {
  return Combined(other, [](uint64_t ours, uint64_t theirs) { return ours | theirs; });
}

RowSet RowSet::Without(const RowSet& other) const {
  return Combined(other, [](uint64_t ours, uint64_t theirs) { return ours & ~theirs; });
}

}  // namespace clserve
