#include "server/rpc/methods/index_creation.h"

#include "proto/wire.h"
#include "server/base/log.h"

namespace clserve {

absl::Status IndexCreation::Check(const TensorSpec& points) {
  const std::string& name = request_.name();
  if (!name.empty()) {
    RETURN_IF_ERROR(ValidateIndexName(name));
    RETURN_IF_ERROR(call_.permissions().CheckWrite(name));
  }
  ASSIGN_OR_RETURN(options_, DecodeIndexOptions(request_.options()));
  ASSIGN_OR_RETURN(lease_, services_.handles.LeaseFor(request_.lease_seconds()));
  if (request_.has_ids()) {
    ASSIGN_OR_RETURN(ids_, DecodeValue(request_.ids(), "ids", services_));
  }
  RETURN_IF_ERROR(
      MakeIndexBuild(points, ids_ ? std::optional(ids_->spec()) : std::nullopt, options_).status());
  // The write decides in the end; this only saves the work.
  if (!name.empty() && !request_.replace() && services_.indexes.files().Describe(name).ok()) {
    return absl::AlreadyExistsError(
        absl::StrCat("the index '", name, "' already exists; set replace to replace it"));
  }
  return absl::OkStatus();
}

Task<> IndexCreation::Run(ValuePtr points, NewHandles& handles, v1::CreateIndexResponse& response) {
  CO_ASSIGN_OR_RETURN(Job job, MakeIndexJob(std::move(points), ids_, options_));
  job.device_selector = request_.device();
  CO_RETURN_IF_ERROR(co_await RunForCall(job, call_, services_));
  EncodeExecution(job.execution, *response.mutable_execution());
  BuiltIndex index = IndexFromJob(job, options_);

  if (request_.name().empty()) {
    index.info.generation = 1;
    const HandleTable::Entry entry{index, lease_};
    CO_ASSIGN_OR_RETURN(index.info.name, handles.Add(entry));
    response.mutable_index()->set_lease_seconds(lease_.count());
  } else {
    co_await ResumeOn(services_.pool);
    CO_RETURN_IF_ERROR(call_.Interrupt());
    index.info.name = request_.name();
    CO_ASSIGN_OR_RETURN(index.info, services_.indexes.Store(index, request_.replace()));
    Log(LogLevel::kInfo, "index_stored",
        {{"name", index.info.name}, {"generation", absl::StrCat(index.info.generation)}});
  }
  EncodeIndexInfo(index.info, *response.mutable_index());
  co_return absl::OkStatus();
}

}  // namespace clserve
