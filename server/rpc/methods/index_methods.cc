// CreateIndex, GetIndex, DeleteIndex and ListIndexes.
#include <algorithm>

#include "absl/strings/match.h"
#include "proto/wire.h"
#include "server/rpc/index_access.h"
#include "server/rpc/methods/index_creation.h"
#include "server/rpc/methods/methods.h"

namespace clserve {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 1000;

Task<> CreateIndex(Call& call, Services& services) {
  const auto request = std::make_shared<v1::CreateIndexRequest>();
  CO_RETURN_IF_ERROR(co_await call.Read(*request));
  CO_ASSIGN_OR_RETURN(ValuePtr points, DecodeValue(request->points(), "points", services));
  IndexCreation creation(request, call, services);
  CO_RETURN_IF_ERROR(co_await creation.Check(points->spec()));
  if (!creation.is_made()) {
    CO_RETURN_IF_ERROR(
        co_await creation.MakeFromValue(std::move(points), request->points().has_handle()));
  }
  v1::CreateIndexResponse response;
  EncodeExecution(creation.execution(), *response.mutable_execution());
  co_return co_await creation.Reply(response, *response.mutable_index());
}

Task<> GetIndex(Call& call, Services& services) {
  v1::GetIndexRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  const std::string& name = request.name();
  CO_ASSIGN_OR_RETURN(const std::shared_ptr<ServedIndex> index,
                      FindIndexToRead(name, call, services));
  CO_ASSIGN_OR_RETURN(IndexInfo info, co_await index->Describe(InterruptOf(call)));
  info.name = name;
  v1::GetIndexResponse response;
  EncodeIndexInfo(info, *response.mutable_index());
  if (IdIssuer::LooksLikeId(name)) {
    CO_ASSIGN_OR_RETURN(const HandleTable::Entry entry, services.handles.Find(name));
    response.mutable_index()->set_lease_seconds(entry.lease.count());
  }
  co_return co_await call.Reply(response);
}

absl::Status DeleteUnnamedIndex(const std::string& handle, const ChangeTerms& terms, Call& call,
                                Services& services) {
  RecentOutcomes& outcomes = services.indexes.unnamed_outcomes();
  const std::string request = UnnamedRequestKey(call, Change::Kind::kDelete, terms.request_id);
  const absl::StatusOr<std::shared_ptr<UnnamedIndex>> index = services.handles.FindIndex(handle);
  if (!index.ok()) return outcomes.Find(request) == handle ? absl::OkStatus() : index.status();
  RETURN_IF_ERROR(terms.CheckGeneration((*index)->info().generation));
  // This comes first, so that a retry that finds the handle gone finds the outcome.
  if (!terms.request_id.empty()) outcomes.Record(request, handle);
  services.handles.Release(handle).IgnoreError();
  return absl::OkStatus();
}

Task<> DeleteIndex(Call& call, Services& services) {
  v1::DeleteIndexRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  Change change;
  change.kind = Change::Kind::kDelete;
  CO_ASSIGN_OR_RETURN(change.terms, DecodeChangeTerms(request.change()));
  if (IdIssuer::LooksLikeId(request.name())) {
    // Freeing its memory can wait for a device.
    co_await ResumeOn(services.pool);
    CO_RETURN_IF_ERROR(DeleteUnnamedIndex(request.name(), change.terms, call, services));
  } else {
    CO_ASSIGN_OR_RETURN(const std::shared_ptr<NamedIndex> index,
                        FindIndexToChange(request.name(), call, services));
    const absl::StatusOr<IndexInfo> deleted =
        co_await index->Commit(change, nullptr, InterruptOf(call));
    CO_RETURN_IF_ERROR(deleted.status());
  }
  const v1::DeleteIndexResponse response;
  co_return co_await call.Reply(response);
}

Task<> ListIndexes(Call& call, Services& services) {
  v1::ListIndexesRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  if (request.page_size() < 0) {
    co_return Invalid("page_size is ", request.page_size(), "; it must not be negative");
  }
  const int page_size =
      request.page_size() == 0 ? kDefaultPageSize : std::min(request.page_size(), kMaxPageSize);
  // Names must start with the request's prefix and with the token's, so one must extend the other.
  const std::string& allowed = call.permissions().prefix;
  const std::string& prefix = allowed.size() > request.prefix().size() ? allowed : request.prefix();
  v1::ListIndexesResponse response;
  if (absl::StartsWith(prefix, allowed) && absl::StartsWith(prefix, request.prefix())) {
    CO_ASSIGN_OR_RETURN(
        const IndexPage page,
        co_await services.indexes.List(prefix, request.page_token(), page_size, InterruptOf(call)));
    for (const IndexInfo& info : page.indexes) EncodeIndexInfo(info, *response.add_indexes());
    response.set_next_page_token(page.next_token);
  }
  co_return co_await call.Reply(response);
}

}  // namespace

std::vector<Method> IndexMethods() {
  return {
      {ComputePath("CreateIndex"), CreateIndex},
      {ComputePath("GetIndex"), GetIndex},
      {ComputePath("DeleteIndex"), DeleteIndex},
      {ComputePath("ListIndexes"), ListIndexes},
  };
}

}  // namespace clserve
