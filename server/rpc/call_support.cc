#include "server/rpc/call_support.h"

#include "proto/wire.h"
#include "server/base/refusal.h"
#include "server/rpc/plain_numbers.h"

namespace clserve {

absl::StatusOr<ValuePtr> DecodeValue(const v1::Value& message, absl::string_view field,
                                     Services& services) {
  switch (message.kind_case()) {
    case v1::Value::kTensor: {
      ASSIGN_OR_RETURN(TensorSpec spec, DecodeSpec(message.tensor(), field));
      if (HasPlainNumbers(message.tensor())) {
        // The memory that was reserved for the request has room for this copy.
        ASSIGN_OR_RETURN(Bytes elements, DecodePlainNumbers(message.tensor(), spec, field));
        return Value::Borrowing({std::move(spec), std::move(elements)});
      }
      const std::string& data = message.tensor().data();
      if (data.size() != spec.bytes()) {
        return Invalid(field, ".data has ", data.size(), " bytes, but ", spec.ToString(), " takes ",
                       spec.bytes());
      }
      return Value::Borrowing(
          {std::move(spec), Bytes(nullptr, const_cast<char*>(data.data()), data.size())});
    }
    case v1::Value::kHandle:
      return services.handles.FindValue(message.handle());
    case v1::Value::kShared: {
      const v1::SharedTensor& shared = message.shared();
      ASSIGN_OR_RETURN(TensorSpec spec, DecodeSpec(shared, field));
      ASSIGN_OR_RETURN(
          Bytes data, services.regions.Find(shared.region(), shared.offset(), spec.bytes(), field));
      return Value::Borrowing({std::move(spec), std::move(data)});
    }
    case v1::Value::kStep:
      return Invalid(field, " is a step, which only the steps of Run may use");
    case v1::Value::KIND_NOT_SET:
      break;
  }
  return Invalid(field, " is missing; give a tensor, a handle or a range of shared memory");
}

absl::StatusOr<Budget::Lease> CountJobOf(const Call& call) {
  Budget& jobs = call.permissions().account->jobs;
  if (std::optional<Budget::Lease> counted = jobs.TryReserve(1)) return *std::move(counted);
  return Busy("this token is at its share of ", jobs.limit(), " queued calls (--token-share)");
}

Task<> RunForCall(Job& job, Call& call, Services& services) {
  CO_ASSIGN_OR_RETURN(const Budget::Lease counted, CountJobOf(call));
  job.interrupt = [&call] { return call.Interrupt(); };
  Signal<absl::Status> ended;
  services.scheduler.Submit(job, [&ended](absl::Status status) { ended.Set(std::move(status)); });
  CO_RETURN_IF_ERROR(co_await ended);
  call.Report(job.execution);
  co_return absl::OkStatus();
}

NewHandles::~NewHandles() {
  // One may have expired already.
  for (const std::string& handle : handles_) table_.Release(handle).IgnoreError();
}

absl::Status NewHandles::Expect(size_t bytes) {
  ASSIGN_OR_RETURN(Budget::Lease lease, account_->value_bytes.Reserve(bytes));
  expected_.push_back(std::move(lease));
  return absl::OkStatus();
}

absl::StatusOr<std::string> NewHandles::Add(HandleTable::Entry entry) {
  if (!expected_.empty()) expected_.erase(expected_.begin());
  ASSIGN_OR_RETURN(std::string handle, table_.Add(std::move(entry), account_));
  Adopt(handle);
  return handle;
}

Task<> NewHandles::Reply(Call& call, const Message& response) {
  CO_RETURN_IF_ERROR(co_await call.Reply(response));
  handles_.clear();
  co_return absl::OkStatus();
}

void EncodeHandleInfo(const std::string& handle, const HandleTable::Entry& entry,
                      v1::HandleInfo& info) {
  EncodeSpec(entry.spec(), info);
  info.set_handle(handle);
  info.set_lease_seconds(entry.lease.count());
}

}  // namespace clserve
