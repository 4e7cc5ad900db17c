#include "server/rpc/pipeline/pipeline_call.h"

#include "common/arithmetic.h"
#include "proto/wire.h"
#include "server/rpc/ids.h"
#include "server/rpc/index_access.h"
#include "server/rpc/pipeline/spread_steps.h"
#include "server/rpc/plain_numbers.h"

namespace clserve {
namespace {

constexpr size_t kSharedResultAlignment = 64;
// Enough for a result's shape, handle and framing.
constexpr size_t kResultOverheadBytes = 256;
constexpr int64_t kMaxElementsEncodedInPlace = 4096;

// Makes room for the data of an inline tensor.
Bytes DataOf(v1::Value& message, size_t bytes) {
  std::string& data = *message.mutable_tensor()->mutable_data();
  data.resize(bytes);
  return {nullptr, data.data(), bytes};
}

}  // namespace

absl::Status PipelineCall::Start(const std::string& device, const v1::Delivery& delivery) {
  job_.device_selector = device;
  delivery_ = &delivery;
  if (!delivery.has_shared()) return absl::OkStatus();
  const v1::SharedRange& range = delivery.shared();
  ASSIGN_OR_RETURN(shared_, services_.regions.Find(range.region(), range.offset(), range.size(),
                                                   "delivery.shared"));
  return absl::OkStatus();
}

absl::Status PipelineCall::BeginStep(const StepTerms& terms) {
  ASSIGN_OR_RETURN(const Duration lease, services_.handles.LeaseFor(terms.lease_seconds));
  steps_.push_back({terms, lease});
  job_.steps.emplace_back();
  return absl::OkStatus();
}

Task<> PipelineCall::LookUpIndex(const std::string& name, const v1::Freshness& freshness) {
  CO_ASSIGN_OR_RETURN(const Freshness wanted, DecodeFreshness(freshness));
  const auto [entry, is_new] = indexes_.try_emplace(name);
  if (!is_new) {
    if (!entry->second.ok()) co_return absl::OkStatus();
    const uint64_t generation = (*entry->second)->info.generation;
    if (generation >= wanted.min_generation &&
        (wanted.at_generation == 0 || generation == wanted.at_generation)) {
      co_return absl::OkStatus();
    }
    co_return Invalid(
        "the steps that use an index all see one generation of it, so a later step's ",
        "freshness cannot ask for another than the first step's");
  }
  const absl::StatusOr<std::shared_ptr<ServedIndex>> index =
      FindIndexToRead(name, call_, services_);
  if (index.ok()) {
    entry->second =
        co_await (*index)->Current(wanted, ServedIndex::Use::kSearch, InterruptOf(call_));
  } else {
    entry->second = index.status();
  }
  co_return entry->second.ok() ? absl::OkStatus() : call_.Interrupt();
}

Task<> PipelineCall::ReadFilter(const v1::Filter& filter) {
  if (filter.has_allow_ids() || filter.has_deny_ids()) {
    filters_.emplace(&filter, co_await DecodeFilter(filter, services_));
  }
  co_return absl::OkStatus();
}

absl::StatusOr<FilterTerms> PipelineCall::FilterOf(const v1::Filter& filter) const {
  const auto found = filters_.find(&filter);
  return found != filters_.end() ? found->second : FilterTerms{filter.where()};
}

absl::StatusOr<TensorSpec> PipelineCall::AddInput(const v1::Value& message,
                                                  absl::string_view field) {
  if (!message.has_step()) {
    ASSIGN_OR_RETURN(const ValuePtr value, DecodeValue(message, field, services_));
    job_.steps.back().inputs.emplace_back(value);
    return value->spec();
  }
  const OutputRef source{message.step().index(), message.step().output()};
  if (source.step < 0 || source.step >= std::ssize(steps_) - 1) {
    return Invalid(field, ".step.index is ", source.step, "; it must be one of the ",
                   steps_.size() - 1, " steps before this one");
  }
  const Step& step = steps_[source.step];
  if (source.output < 0 || source.output >= step.values) {
    return Invalid(field, ".step.output is ", source.output, "; that step has outputs 0 to ",
                   step.values - 1);
  }
  job_.steps.back().inputs.emplace_back(source);
  return step.outputs[source.output];
}

absl::Status PipelineCall::SetOperation(absl::StatusOr<OperationPtr> operation) {
  ASSIGN_OR_RETURN(job_.steps.back().operation, std::move(operation));
  steps_.back().outputs = job_.steps.back().operation->OutputSpecs();
  return absl::OkStatus();
}

size_t PipelineCall::AddResult(int output) {
  reply_bytes_ += kResultOverheadBytes;
  job_.results.push_back({.source = {static_cast<int>(steps_.size()) - 1, output}});
  return job_.results.size() - 1;
}

std::optional<Bytes> PipelineCall::TakeShared(const TensorSpec& spec, v1::Value& message) {
  const size_t offset = RoundUp(shared_used_, kSharedResultAlignment);
  if (!delivery_->has_shared() || !RangeFits(offset, spec.bytes(), shared_.size())) {
    return std::nullopt;
  }
  shared_used_ = offset + spec.bytes();
  v1::SharedTensor& shared = *message.mutable_shared();
  EncodeSpec(spec, shared);
  shared.set_region(delivery_->shared().region());
  shared.set_offset(delivery_->shared().offset() + offset);
  return shared_.Sub(offset, spec.bytes());
}

absl::StatusOr<PipelineCall::Destination> PipelineCall::ChooseDestination(const TensorSpec& spec,
                                                                          bool keep,
                                                                          v1::Value& message) {
  const size_t bytes = spec.bytes();
  if (!keep) {
    if (std::optional<Bytes> shared = TakeShared(spec, message)) return Destination{shared};
    if (delivery_->has_shared() && !delivery_->has_keep_above_bytes()) {
      return absl::ResourceExhaustedError(
          absl::StrCat("delivery.shared.size is ", shared_.size(), "; the results need at least ",
                       RoundUp(shared_used_, kSharedResultAlignment) + bytes));
    }
  }
  if (keep || (delivery_->has_keep_above_bytes() && bytes > delivery_->keep_above_bytes())) {
    RETURN_IF_ERROR(handles_.Expect(bytes));
    return Destination{.is_handle = true};
  }
  EncodeSpec(spec, *message.mutable_tensor());
  reply_memory_ += bytes;
  if (delivery_->plain_numbers()) {
    const size_t list_bytes = spec.elements() * kPlainNumberBytes;
    reply_bytes_ += list_bytes;
    reply_memory_ += list_bytes;
    encodes_slowly_ |= spec.elements() > kMaxElementsEncodedInPlace;
    plain_results_.push_back(message.mutable_tensor());
  } else {
    reply_bytes_ += bytes;
  }
  return Destination{};
}

absl::Status PipelineCall::EncodeHandle(size_t result, Duration lease, v1::Value& message) {
  const HandleTable::Entry entry{job_.results[result].kept, lease};
  ASSIGN_OR_RETURN(*message.mutable_handle(), handles_.Add(entry));
  EncodeHandleInfo(message.handle(), entry, *message.mutable_info());
  return absl::OkStatus();
}

absl::Status PipelineCall::ReturnValue(v1::Value& message) {
  Step& step = steps_.back();
  const int output = step.values++;
  if (!step.terms.returned) return absl::OkStatus();
  const size_t bytes = step.outputs[output].bytes();
  const size_t result = AddResult(output);
  ASSIGN_OR_RETURN(const Destination destination,
                   ChooseDestination(step.outputs[output], step.terms.keep, message));
  if (destination.shared) {
    job_.results[result].target = destination.shared;
  } else if (destination.is_handle) {
    encoders_.emplace_back([this, result, &message, lease = step.lease] {
      return EncodeHandle(result, lease, message);
    });
  } else {
    allocations_.emplace_back(
        [this, result, bytes, &message] { job_.results[result].target = DataOf(message, bytes); });
  }
  return absl::OkStatus();
}

void PipelineCall::ReturnValueOfUnknownLength(int output, v1::Value& message) {
  if (!terms().returned) return;
  encodes_slowly_ = true;
  encoders_.emplace_back([this, result = AddResult(output), &message, keep = terms().keep,
                          lease = steps_.back().lease]() -> absl::Status {
    Value& value = *job_.results[result].kept;
    ASSIGN_OR_RETURN(Destination destination, ChooseDestination(value.spec(), keep, message));
    if (destination.is_handle) return EncodeHandle(result, lease, message);
    if (destination.shared) return services_.scheduler.ReadValue(value, 0, *destination.shared);
    RETURN_IF_ERROR(ReserveFields(0));
    return services_.scheduler.ReadValue(value, 0, DataOf(message, value.spec().bytes()));
  });
}

size_t PipelineCall::RoomForUnknownLengths() const {
  const bool may_keep = terms().keep || delivery_->has_keep_above_bytes() || !terms().returned;
  if (!may_keep) return delivery_->has_shared() ? shared_.size() : services_.max_message_bytes;
  // A value may have to move to host memory, and other calls need some of that too.
  return std::min(services_.host_budget.limit() / 2,
                  call_.permissions().account->value_bytes.limit());
}

absl::Status PipelineCall::ReserveFields(size_t wire_bytes) {
  reply_bytes_ += wire_bytes;
  // A string takes more as a field than on the wire.
  reply_memory_ += 3 * wire_bytes;
  return call_.ReserveReply(reply_bytes_, reply_bytes_ + reply_memory_);
}

void PipelineCall::ReturnFields(int output, size_t wire_bytes,
                                std::function<void(const Tensor&)> encode) {
  if (!steps_.back().terms.returned) return;
  const TensorSpec& spec = OutputSpec(output);
  const size_t result = AddResult(output);
  reply_bytes_ += wire_bytes;
  // The tensor, and the fields made of it.
  reply_memory_ += 2 * spec.bytes();
  allocations_.emplace_back([this, result, bytes = spec.bytes()] {
    job_.results[result].target = Bytes::Allocate(bytes);
  });
  encoders_.emplace_back([this, result, spec, encode = std::move(encode)] {
    encode({spec, *std::exchange(job_.results[result].target, std::nullopt)});
    return absl::OkStatus();
  });
}

void PipelineCall::ReturnMeasuredFields(Length length, std::function<size_t(const Tensor&)> measure,
                                        std::function<void(const Tensor&)> encode) {
  if (!terms().returned) return;
  const int output = static_cast<int>(steps_.back().outputs.size()) - 1;
  TensorSpec spec = OutputSpec(output);
  const size_t result = AddResult(output);
  encodes_slowly_ |= length == Length::kUnknown || spec.elements() > kMaxElementsEncodedInPlace;
  if (length == Length::kKnown) {
    // With a target for each of its results, the job can be merged with others.
    reply_memory_ += spec.bytes();
    allocations_.emplace_back([this, result, bytes = spec.bytes()] {
      job_.results[result].target = Bytes::Allocate(bytes);
    });
  }
  encoders_.emplace_back([this, result, spec, measure = std::move(measure),
                          encode = std::move(encode)]() -> absl::Status {
    const JobResult& found = job_.results[result];
    Tensor tensor{found.kept ? found.kept->spec() : spec, found.target.value_or(Bytes())};
    if (found.kept) {
      ASSIGN_OR_RETURN(tensor.data, services_.host_budget.Allocate(tensor.spec.bytes()));
      RETURN_IF_ERROR(services_.scheduler.ReadValue(*found.kept, 0, tensor.data));
    }
    RETURN_IF_ERROR(ReserveFields(measure(tensor)));
    encode(tensor);
    return absl::OkStatus();
  });
}

void PipelineCall::ReturnDetails(std::function<void(const std::any&)> encode) {
  if (!steps_.back().terms.returned) return;
  encoders_.emplace_back([this, step = steps_.size() - 1, encode = std::move(encode)] {
    encode(job_.steps[step].details);
    return absl::OkStatus();
  });
}

absl::Status PipelineCall::CheckFiles() const {
  for (const auto& [name, snapshot] : indexes_) RETURN_IF_ERROR((*snapshot)->CheckFiles());
  return absl::OkStatus();
}

Task<> PipelineCall::Run(std::span<const v1::Step* const> steps, const Message& response,
                         v1::Execution& execution) {
  CO_RETURN_IF_ERROR(call_.ReserveReply(reply_bytes_, reply_bytes_ + reply_memory_));
  for (const auto& allocate : allocations_) allocate();
  const absl::StatusOr<Execution> spread = co_await RunSpreadSteps(job_, steps, call_, services_);
  absl::Status ran = spread.status();
  if (ran.ok()) ran = co_await RunForCall(job_, call_, services_);
  if (ran.ok() && encodes_slowly_) co_await ResumeOn(services_.pool);
  for (size_t i = 0; ran.ok() && i < encoders_.size(); ++i) ran = encoders_[i]();
  // Encoders may read the files too.
  CO_RETURN_IF_ERROR(CheckFiles());
  CO_RETURN_IF_ERROR(ran);
  for (v1::Tensor* result : plain_results_) ChangeToPlainNumbers(*result);
  if (!spread->device.empty()) {
    job_.execution.device = spread->device;
    job_.execution.compute_seconds += spread->compute_seconds;
    call_.Report(job_.execution);
  }
  EncodeExecution(job_.execution, execution);
  // The inputs need not wait for a slow client.
  job_ = Job();
  indexes_.clear();
  filters_.clear();
  encoders_.clear();
  co_return co_await handles_.Reply(call_, response);
}

}  // namespace clserve
