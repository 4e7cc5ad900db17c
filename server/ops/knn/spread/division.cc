#include "server/ops/knn/spread/division.h"

#include "server/ops/knn/segments/positions.h"
#include "server/ops/knn/sums.h"

namespace clserve {
namespace {

using knn::OutputRole;

// The outputs of a search that has already run.
class FinishedSearch final : public Operation {
 public:
  FinishedSearch(std::vector<Tensor> outputs, KnnReport report)
      : outputs_(std::move(outputs)), report_(report) {}

  std::vector<TensorSpec> OutputSpecs() const override {
    std::vector<TensorSpec> specs;
    specs.reserve(outputs_.size());
    for (const Tensor& output : outputs_) specs.push_back(output.spec);
    return specs;
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& /*device*/,
                                        std::span<const PlannedInput> /*inputs*/,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    return MemoryNeed();
  }

  absl::StatusOr<Outcome> Run(CommandQueue& /*queue*/,
                              std::span<const ValuePtr> /*inputs*/) const override {
    Outcome outcome{.details = report_};
    for (const Tensor& output : outputs_) outcome.outputs.push_back(Value::OnHost(output));
    return outcome;
  }

 private:
  const std::vector<Tensor> outputs_;
  const KnnReport report_;
};

// The member of a PartResult that an output of a part becomes, or null.
std::optional<Tensor> PartResult::*MemberFor(OutputRole role) {
  if (role == OutputRole::kCounts) return &PartResult::counts;
  if (role == OutputRole::kPositions) return &PartResult::numbers;
  return role == OutputRole::kSums ? &PartResult::sums : nullptr;
}

// A copy that counts against the budget, so that it may outlive the call.
absl::StatusOr<Tensor> CopyOf(const Tensor& tensor, Budget& budget) {
  ASSIGN_OR_RETURN(const Tensor copy, AllocateTensor(tensor.spec, budget));
  std::ranges::copy(tensor.data.span(), copy.data.data());
  return copy;
}

absl::StatusOr<Tensor> IndicesAt(const Snapshot& snapshot, const Tensor& positions,
                                 Budget& budget) {
  ASSIGN_OR_RETURN(const Tensor indices, CopyOf(positions, budget));
  knn::PositionsToIndices(snapshot, indices);
  return indices;
}

}  // namespace

std::optional<Division> Division::Of(const OperationPtr& operation) {
  Search search = std::dynamic_pointer_cast<const knn::SearchOperation>(operation);
  if (search == nullptr || !search->corpus().is_index()) return std::nullopt;
  Search part = search->Part({});
  if (part == nullptr) return std::nullopt;
  return Division(std::move(search), std::move(part));
}

Division::Part Division::PartOf(RowShare share) const {
  Part part{whole_->Part(std::move(share)), {}};
  const std::vector<OutputRole> roles = any_part_->OutputRoles();
  for (int i = 0; i < std::ssize(roles); ++i) {
    if (MemberFor(roles[i]) != nullptr) part.outputs.push_back(i);
  }
  return part;
}

PartResult Division::ResultOf(std::vector<Tensor> outputs, const KnnReport& report) const {
  PartResult result{.report = report};
  auto next = outputs.begin();
  for (const OutputRole role : any_part_->OutputRoles()) {
    if (MemberFor(role) != nullptr) result.*MemberFor(role) = std::move(*next++);
  }
  if (result.numbers) knn::PositionsToNumbers(snapshot(), *result.numbers);
  return result;
}

absl::Status Division::Check(const PartResult& result) const {
  const std::vector<OutputRole> roles = any_part_->OutputRoles();
  std::vector<TensorSpec> specs = any_part_->OutputSpecs();
  int expected = 0;
  bool suits = true;
  for (size_t i = 0; suits && i < roles.size(); ++i) {
    if (MemberFor(roles[i]) == nullptr) continue;
    ++expected;
    // Lists follow their offsets, which give their length.
    if (i > 0 && roles[0] == OutputRole::kCounts) {
      const std::span<const int64_t> offsets = result.counts->As<int64_t>();
      suits = offsets.front() == 0 && std::ranges::is_sorted(offsets);
      specs[i].shape = {offsets.back()};
    }
    const std::optional<Tensor>& tensor = result.*MemberFor(roles[i]);
    suits = suits && tensor && tensor->spec == specs[i];
  }
  const int present =
      result.counts.has_value() + result.numbers.has_value() + result.sums.has_value();
  return suits && present == expected
             ? absl::OkStatus()
             : absl::InternalError("its reply has other shapes than were asked for");
}

absl::StatusOr<OperationPtr> Division::Finish(const PartResult& result, Budget& budget) const {
  Tensor positions;
  if (result.numbers) {
    ASSIGN_OR_RETURN(positions, CopyOf(*result.numbers, budget));
    if (!knn::NumbersToPositions(snapshot(), positions)) {
      return absl::InternalError("another server found a row that this generation does not have");
    }
  }
  const auto output_for = [&](OutputRole role) -> absl::StatusOr<Tensor> {
    switch (role) {
      case OutputRole::kCounts:
        return CopyOf(*result.counts, budget);
      case OutputRole::kSums:
        return CopyOf(*result.sums, budget);
      case OutputRole::kDistances:
        return knn::DistancesOf(whole_->corpus().spec().space, *result.sums, budget);
      case OutputRole::kIndices:
        if (knn::PositionsAreIndices(snapshot())) return positions;
        return IndicesAt(snapshot(), positions, budget);
      case OutputRole::kOwnIndices:
        return IndicesAt(snapshot(), *whole_->corpus().own_positions(), budget);
      case OutputRole::kPositions:
        break;
    }
    return positions;
  };
  std::vector<Tensor> outputs;
  for (const OutputRole role : whole_->OutputRoles()) {
    ASSIGN_OR_RETURN(outputs.emplace_back(), output_for(role));
  }
  return std::make_shared<FinishedSearch>(std::move(outputs), result.report);
}

}  // namespace clserve
