// GetIndex, DeleteIndex and ListIndexes, and the table of all the methods on whole indexes.
#include <algorithm>

#include "absl/strings/match.h"
#include "proto/wire.h"
#include "server/rpc/index_access.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/methods/row_intake.h"

namespace clserve {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 1000;

Task<> GetIndex(Call& call, Services& services) {
  v1::GetIndexRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  const std::string& name = request.name();
  CO_ASSIGN_OR_RETURN(const std::shared_ptr<ServedIndex> index,
                      FindIndexToRead(name, call, services));
  CO_ASSIGN_OR_RETURN(const Freshness freshness, DecodeFreshness(request.freshness()));
  CO_ASSIGN_OR_RETURN(const IndexInfo info, co_await index->Describe(freshness, InterruptOf(call)));
  v1::GetIndexResponse response;
  EncodeIndex(info, name, services, *response.mutable_index());
  co_return co_await call.Reply(response);
}

// Returns the index's last generation.
absl::StatusOr<uint64_t> DeleteUnnamedIndex(const std::string& handle, const ChangeTerms& terms,
                                            Call& call, Services& services) {
  RecentOutcomes& outcomes = services.indexes.context().unnamed_outcomes;
  const std::string request = UnnamedRequestKey(call, Change::Kind::kDelete, terms.request_id);
  const absl::StatusOr<std::shared_ptr<UnnamedIndex>> index = services.handles.FindIndex(handle);
  if (!index.ok()) {
    const std::optional<RecentOutcomes::Outcome> earlier = outcomes.Find(request);
    if (earlier && earlier->handle == handle) return earlier->generation;
    return index.status();
  }
  RETURN_IF_ERROR((*index)->Close(terms));
  const uint64_t generation = (*index)->info().generation;
  // This comes first, so that a retry that finds the handle gone finds the outcome.
  if (!terms.request_id.empty()) {
    outcomes.Record(request, {.handle = handle, .generation = generation});
  }
  services.handles.Release(handle).IgnoreError();
  return generation;
}

Task<> DeleteIndex(Call& call, Services& services) {
  v1::DeleteIndexRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  Change change;
  change.kind = Change::Kind::kDelete;
  CO_ASSIGN_OR_RETURN(change.terms, DecodeChangeTerms(request.change()));
  uint64_t last_generation = 0;
  if (IdIssuer::LooksLikeId(request.name())) {
    // Freeing its memory can wait for a device.
    co_await ResumeOn(services.pool);
    CO_ASSIGN_OR_RETURN(last_generation,
                        DeleteUnnamedIndex(request.name(), change.terms, call, services));
  } else {
    CO_ASSIGN_OR_RETURN(const std::shared_ptr<NamedIndex> index,
                        FindNamedIndexToChange(request.name(), call, services));
    CO_ASSIGN_OR_RETURN(const IndexInfo deleted,
                        co_await index->CommitWhole(change, std::nullopt, InterruptOf(call)));
    last_generation = deleted.generation;
  }
  v1::DeleteIndexResponse response;
  response.set_generation(last_generation + 1);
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
