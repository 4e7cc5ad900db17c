#include "server/ops/knn/radius/weights.h"

#include <cmath>

#include "kernels/knn/radius/sink.h"
#include "server/base/id_issuer.h"
#include "server/opencl/device.h"
#include "server/ops/knn/segments/key_columns.h"
#include "server/ops/knn/segments/positions.h"
#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {
namespace {

absl::StatusOr<Weights> InLimbs(CommandQueue& queue, Buffer values, uint64_t count,
                                absl::string_view field) {
  // This least `high` keeps the scale finite.
  ASSIGN_OR_RETURN(const Buffer widened,
                   queue.Upload(std::vector<WeightSpan>{{.high = -960, .low = INT_MAX}}));
  // Each work-item ends with atomics on the same words, so it takes many weights.
  const Grid grid =
      ElementGrid(queue.facts(), HasGpuShape(queue.facts()) ? CeilDiv(count, 32) : count);
  RETURN_IF_ERROR(
      queue.Launch(Program("knn/radius/weights.cl"), "SpanWeights", grid, values, count, widened));
  ASSIGN_OR_RETURN(const std::vector<WeightSpan> span, queue.Fetch<WeightSpan>(widened, 1));
  const auto [high, low] = span[0];
  if (high > std::numeric_limits<double>::max_exponent) {
    return Invalid(field, " has a NaN or an infinity; every weight must be finite");
  }
  const int needed = low == INT_MAX ? 1 : CeilDiv(high - low, LIMB_BITS);
  return Weights{
      .values = std::move(values),
      .count = count,
      .scale = std::ldexp(1.0, LIMB_BITS - high),
      .limbs = static_cast<uint32_t>(std::min(needed, MAX_LIMBS)),
      .largest_remainder = needed > MAX_LIMBS ? std::ldexp(1.0, high - MAX_LIMBS * LIMB_BITS) : 0};
}

}  // namespace

absl::StatusOr<Weights> Weights::Of(CommandQueue& queue, Value& weights, absl::string_view field) {
  const auto count = static_cast<uint64_t>(weights.spec().elements());
  if (count == 0) return Weights{};
  ASSIGN_OR_RETURN(Buffer values, weights.On(queue));
  return InLimbs(queue, std::move(values), count, field);
}

absl::StatusOr<Weights> Weights::Remainders(CommandQueue& queue) const {
  ASSIGN_OR_RETURN(std::vector<double> weights, queue.Fetch<double>(values, count));
  for (double& weight : weights) weight = std::fmod(weight, largest_remainder);
  ASSIGN_OR_RETURN(Buffer remainders, queue.Upload(std::move(weights)));
  return InLimbs(queue, std::move(remainders), count, "a remainder");
}

ExactNumber Weights::largest() const { return std::ldexp(ExactNumber{1} / scale, LIMB_BITS); }

absl::Status CheckWeights(const WeightsTerms& weights, absl::string_view field, int64_t rows,
                          const IndexInfo* index) {
  if (const TensorSpec wanted{DataType::kFloat64, {rows}};
      weights.values && *weights.values != wanted) {
    return Invalid(field, " is ", weights.values->ToString(), "; it must be ", wanted.ToString());
  }
  if (!weights.attribute) return absl::OkStatus();
  if (index == nullptr) {
    return Invalid(field, " names an attribute, which only an index's rows have");
  }
  const auto found = index->attribute_types.find(*weights.attribute);
  if (found == index->attribute_types.end() || found->second > SeriesType::kFloat64) {
    return Invalid(field, ": the index has no attribute of numbers called ",
                   QuoteForMessage(*weights.attribute));
  }
  return absl::OkStatus();
}

absl::StatusOr<ValuePtr> WeightsByPosition(CommandQueue& queue, const Snapshot& snapshot,
                                           const Scope& scope, const WeightsTerms& terms,
                                           const ValuePtr& given, absl::string_view field) {
  if (given != nullptr && scope.segments.empty()) return given;
  Tensor values = Tensor::Of<double>({0}, {});
  if (given != nullptr) {
    ASSIGN_OR_RETURN(values, ReadToHost(queue, *given));
  }
  Budget& budget = queue.device().host_budget();
  const int64_t positions = PositionCount(snapshot);
  ASSIGN_OR_RETURN(const Tensor weights, AllocateTensor({DataType::kFloat64, {positions}}, budget));
  std::span<double> rest = weights.As<double>();
  std::ranges::fill(rest, 0);
  const std::span<const double> of_live_rows = values.As<double>();
  size_t next_value = 0;
  bool any_missing = false;
  for (size_t i = 0; i < snapshot.segments.size(); ++i) {
    const LiveSegment& part = snapshot.segments[i];
    const Attributes& attributes = part.labels->attributes;
    const auto series = terms.attribute ? attributes.find(*terms.attribute) : attributes.end();
    RowSet matching = part.live;
    if (!scope.segments.empty()) {
      ASSIGN_OR_RETURN(matching,
                       scope.segments[i].matching.OnHost(*part.labels, budget, EndingTiles(queue)));
    }
    part.live.ForEach([&](int64_t row) {
      const size_t number = next_value++;
      if (!matching.Contains(row)) return;
      if (!terms.attribute) {
        rest[row] = of_live_rows[number];
      } else if (series == attributes.end() || !series->second.Has(row)) {
        any_missing = true;
      } else if (series->second.type == SeriesType::kInt64) {
        rest[row] = static_cast<double>(series->second.Int64At(row));
      } else {
        rest[row] = series->second.Float64At(row);
      }
    });
    rest = rest.subspan(part.live.size());
  }
  if (any_missing) {
    return Invalid(field, ": some rows lack the attribute ",
                   QuoteForMessage(terms.attribute.value_or("")), "; leave them out with a filter");
  }
  return Value::OnHost(weights);
}

}  // namespace clserve::knn
