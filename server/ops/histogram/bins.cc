#include "server/ops/histogram/bins.h"

#include <bit>

#include "server/ops/histogram/rule.h"

namespace clserve::histogram {
namespace {

Tensor EdgesOutput(Edges edges, const TensorSpec& spec) {
  edges.values.insert(edges.values.end(), edges.remainders.begin(), edges.remainders.end());
  edges.values.resize(spec.elements());
  return Tensor::Of(spec.shape, std::move(edges.values));
}

absl::Status UseEdges(CommandQueue& queue, const Edges& edges, DataType type, Bins& bins) {
  bins.rule = MakeRule(edges, type);
  if (bins.rule.kind != kTreeRule) return absl::OkStatus();
  const Bytes tree = SearchTree(edges, type);
  ASSIGN_OR_RETURN(bins.tree, queue.Allocate(tree.size()));
  return queue.Write(tree, bins.tree);
}

bool ReturnsOuterEdges(const RealBins& real, DataType type) {
  return real.outer_edges_suffice && !MayHaveRemainders(real, type);
}

absl::Status UseRealBins(CommandQueue& queue, const RealBins& real, DataType type,
                         Extremes extremes, Bins& bins) {
  if (ReturnsOuterEdges(real, type)) {
    ASSIGN_OR_RETURN(const EvenEdges even, EvenRealEdges(real, type, extremes));
    bins.real_edges = EdgesOutput({{even[0], even[real.count]}}, bins.real_edges.spec);
    if (even.AreFarApart()) {
      bins.rule = MakeRule(even, real.count);
      return absl::OkStatus();
    }
  }
  ASSIGN_OR_RETURN(Edges edges, RealEdges(real, type, extremes));
  RETURN_IF_ERROR(UseEdges(queue, edges, type, bins));
  if (!ReturnsOuterEdges(real, type)) {
    bins.real_edges = EdgesOutput(std::move(edges), bins.real_edges.spec);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Bins> MakeBins(CommandQueue& queue, const Binning& binning, DataType type,
                              absl::FunctionRef<absl::StatusOr<Extremes>()> find_extremes) {
  Bins bins{.real_edges = {.spec = EdgesSpec(binning, type)}};
  if (const auto* integer = std::get_if<IntegerBins>(&binning)) {
    bins.rule = MakeRule(*integer, type);
  } else if (const auto* given = std::get_if<Edges>(&binning)) {
    RETURN_IF_ERROR(UseEdges(queue, *given, type, bins));
  } else {
    const auto& real = std::get<RealBins>(binning);
    Extremes extremes;
    if (!real.low || !real.high) {
      ASSIGN_OR_RETURN(extremes, find_extremes());
    }
    RETURN_IF_ERROR(UseRealBins(queue, real, type, extremes, bins));
    bins.cover_input = !real.low && !real.high && !IsFloat(type);
  }
  bins.cover_input = bins.cover_input || Covers(bins.rule, type);
  return bins;
}

size_t MostTreeBytes(const Binning& binning) {
  if (std::holds_alternative<IntegerBins>(binning)) return 0;
  return std::bit_ceil<size_t>(BinCount(binning)) * sizeof(double);
}

TensorSpec EdgesSpec(const Binning& binning, DataType type) {
  const auto* real = std::get_if<RealBins>(&binning);
  if (real == nullptr) return {DataType::kFloat64, {1, 0}};
  if (ReturnsOuterEdges(*real, type)) return {DataType::kFloat64, {1, 2}};
  return {DataType::kFloat64, {MayHaveRemainders(*real, type) ? 2 : 1, real->count + 1}};
}

}  // namespace clserve::histogram
