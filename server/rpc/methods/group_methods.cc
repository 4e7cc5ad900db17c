// What the other servers of a group call. Each call has the token of the client that it is for.
#include "server/cluster/group.h"
#include "server/cluster/parcel.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/pipeline/search_codec.h"
#include "server/rpc/pipeline/spread_steps.h"

namespace clserve {
namespace {

// The result holds the memory of the request's tensors.
Task<absl::StatusOr<ParcelReader>> ReadRequest(group::PartRequest& request, Call& call,
                                               Services& services) {
  std::vector<Bytes> pieces;
  CO_ASSIGN_OR_RETURN(bool has_message, co_await call.ReadNext(request, pieces));
  if (!has_message) co_return Invalid("the call ended without a request message");
  const std::array<Budget*, 2> budgets = {&call.permissions().account->value_bytes,
                                          &services.host_budget};
  CO_ASSIGN_OR_RETURN(ParcelReader reader, ParcelReader::Start(request, budgets));
  group::Chunk chunk;
  while (!reader.is_complete()) {
    CO_ASSIGN_OR_RETURN(has_message, co_await call.ReadNext(chunk, pieces));
    if (!has_message) co_return absl::CancelledError("the call ended before all of its data");
    CO_RETURN_IF_ERROR(reader.Append(pieces));
  }
  co_return reader;
}

Task<> SendResult(const PartResult& result, Call& call) {
  group::PartResponse response;
  const std::vector<Bytes> chunks = EncodePartResult(result, response);
  if (chunks.empty()) co_return co_await call.Reply(response);
  const Bytes no_data;
  CO_RETURN_IF_ERROR(co_await call.Write(response, no_data));
  const group::Chunk chunk;
  for (const Bytes& data : chunks) CO_RETURN_IF_ERROR(co_await call.Write(chunk, data));
  co_return absl::OkStatus();
}

Task<> SearchPart(Call& call, Services& services) {
  if (services.group == nullptr) {
    co_return absl::FailedPreconditionError("this server was started without --peers");
  }
  group::PartRequest request;
  CO_ASSIGN_OR_RETURN(const ParcelReader memory, co_await ReadRequest(request, call, services));
  if (request.directory_id() != services.group->directory_id()) {
    co_return absl::FailedPreconditionError(
        "this server has another data directory; the servers of a group must share one");
  }
  PipelineCall pipeline(call, services);
  CO_RETURN_IF_ERROR(pipeline.Start("", v1::Delivery::default_instance()));
  CO_RETURN_IF_ERROR(co_await PrepareSearch(request.step(), pipeline));
  if (pipeline.decodes_slowly()) co_await ResumeOn(services.pool);
  PipelineCall::StepTerms terms;
  terms.returned = false;
  CO_RETURN_IF_ERROR(pipeline.BeginStep(terms));
  v1::StepResult unused;
  CO_RETURN_IF_ERROR(AddStep(request.step(), unused, pipeline));
  RowShare share;
  share.range_width = request.range_width();
  share.ranges = ToVector(request.ranges());
  const absl::StatusOr<PartResult> result =
      co_await RunPartForPeer(pipeline.job(), share, call, services);
  CO_RETURN_IF_ERROR(pipeline.CheckFiles());
  CO_RETURN_IF_ERROR(result.status());
  co_return co_await SendResult(*result, call);
}

}  // namespace

std::vector<Method> GroupMethods() { return {{kSearchPartPath, SearchPart, CallKind::kPart}}; }

}  // namespace clserve
