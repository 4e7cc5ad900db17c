#include "server/ops/knn/spread/merge_parts.h"

#include "common/parallel.h"

namespace clserve {
namespace {

// Steps through the neighbours of one query in a result.
template <typename Real>
struct ListCursor {
  ListCursor(const PartResult& result, size_t query) {
    const bool has_offsets = result.counts.has_value();
    const int64_t k = has_offsets ? 0 : result.numbers->spec.shape[1];
    const int64_t first = has_offsets ? result.counts->As<int64_t>()[query] : query * k;
    remaining = has_offsets ? result.counts->As<int64_t>()[query + 1] - first : k;
    numbers = result.numbers->As<int64_t>().data() + first;
    sums = result.sums->As<Real>().data() + first;
  }

  void Advance() {
    ++numbers;
    ++sums;
    --remaining;
  }

  int64_t* numbers;
  Real* sums;
  int64_t remaining;
};

// Which of `lists` has the nearest neighbour next. None may be at its end.
template <typename Real>
size_t NearestOf(std::span<const ListCursor<Real>> lists) {
  size_t best = 0;
  Real least = *lists[0].sums;
  for (size_t i = 1; i < lists.size(); ++i) {
    const Real sum = *lists[i].sums;
    // Which is nearer cannot be predicted, so only the test for a tie is a branch.
    if (sum == least && *lists[i].numbers < *lists[best].numbers) [[unlikely]] {
      best = i;
    }
    best += (i - best) * static_cast<size_t>(sum < least);
    least = std::min(least, sum);
  }
  return best;
}

template <typename Real>
void MergeLists(std::span<const PartResult> parts, const PartResult& merged) {
  const size_t queries =
      merged.counts ? merged.counts->spec.shape[0] - 1 : merged.numbers->spec.shape[0];
  // Comparing two neighbours takes about as long as copying this much.
  constexpr size_t kBytesOfWork = 32;
  const size_t comparisons = merged.numbers->spec.elements() * parts.size();
  ForEachRun(queries, comparisons * kBytesOfWork, [&](size_t begin, size_t end) {
    std::vector<ListCursor<Real>> lists;
    for (size_t query = begin; query < end; ++query) {
      lists.clear();
      for (const PartResult& part : parts) {
        if (lists.emplace_back(part, query).remaining == 0) lists.pop_back();
      }
      for (ListCursor<Real> next(merged, query); next.remaining > 0; next.Advance()) {
        const auto best = lists.begin() + NearestOf<Real>(lists);
        *next.numbers = *best->numbers;
        *next.sums = *best->sums;
        best->Advance();
        if (best->remaining == 0) lists.erase(best);
      }
    }
  });
}

}  // namespace

size_t PartResult::bytes() const {
  const auto of = [](const std::optional<Tensor>& tensor) {
    return tensor ? tensor->data.size() : 0;
  };
  return of(counts) + of(numbers) + of(sums);
}

absl::StatusOr<PartResult> MergeParts(std::span<const PartResult> parts, Budget& budget) {
  const PartResult& first = parts.front();
  if (parts.size() == 1) return first;
  PartResult merged{.report = {.parts = 0}};
  for (const PartResult& part : parts) {
    merged.report.Include(part.report);
    merged.report.parts += part.report.parts;
  }
  if (first.counts) {
    ASSIGN_OR_RETURN(merged.counts, AllocateTensor(first.counts->spec, budget));
    const std::span<int64_t> totals = merged.counts->As<int64_t>();
    std::ranges::fill(totals, 0);
    for (const PartResult& part : parts) {
      std::ranges::transform(totals, part.counts->As<int64_t>(), totals.begin(), std::plus());
    }
  }
  if (!first.numbers) return merged;
  const Shape shape =
      merged.counts ? Shape{merged.counts->As<int64_t>().back()} : first.numbers->spec.shape;
  const DataType real = first.sums->spec.dtype;
  ASSIGN_OR_RETURN(merged.numbers, AllocateTensor({DataType::kInt64, shape}, budget));
  ASSIGN_OR_RETURN(merged.sums, AllocateTensor({real, shape}, budget));
  real == DataType::kFloat32 ? MergeLists<float>(parts, merged) : MergeLists<double>(parts, merged);
  return merged;
}

}  // namespace clserve
