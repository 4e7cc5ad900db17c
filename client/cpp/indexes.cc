// The calls of Client that describe, list and delete indexes.
#include "client/cpp/change.h"
#include "client/cpp/client.h"
#include "client/cpp/exchange.h"
#include "client/cpp/methods.h"
#include "proto/wire.h"

namespace clserve {

using namespace client_internal;

namespace {

constexpr int kIndexPageSize = 1000;

// A call with no tensors. It goes to the index's server if `name` is a handle, and else to any.
absl::Status CallAboutIndex(Attempt& attempt, const char* method, const std::string& name,
                            const Message& request, Message& response) {
  attempt.transport = Transport::kInline;
  Exchange exchange(attempt, /*keeps=*/false);
  exchange.AddHandle(name);
  return exchange.Call(method, request, response, nullptr);
}

}  // namespace

absl::StatusOr<IndexInfo> Client::GetIndexAt(const std::string& name, Freshness freshness,
                                             const CallOptions& call) const {
  v1::GetIndexRequest request;
  request.set_name(name);
  session_->generations().Encode(name, freshness, request);
  v1::GetIndexResponse response;
  RETURN_IF_ERROR(session_->Retry(call, [&](Attempt& attempt) {
    return CallAboutIndex(attempt, kGetIndexMethod, name, request, response);
  }));
  return DecodeIndexInfo(response.index());
}

absl::Status Client::DeleteIndexIf(const std::string& name, std::optional<uint64_t> if_generation,
                                   const CallOptions& call) const {
  const Change change(*session_, name, if_generation);
  v1::DeleteIndexResponse response;
  RETURN_IF_ERROR(session_->Retry(call, [&](Attempt& attempt) {
    v1::DeleteIndexRequest request;
    change.Encode(request);
    return CallAboutIndex(attempt, kDeleteIndexMethod, name, request, response);
  }));
  change.RecordGeneration(response.generation());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<IndexInfo>> Client::ListIndexesWithPrefix(
    const std::string& prefix, const CallOptions& call) const {
  return session_->Retry(call, [&](Attempt& attempt) -> absl::StatusOr<std::vector<IndexInfo>> {
    std::vector<IndexInfo> indexes;
    v1::ListIndexesRequest request;
    request.set_prefix(prefix);
    request.set_page_size(kIndexPageSize);
    do {
      v1::ListIndexesResponse page;
      RETURN_IF_ERROR(
          session_->balanced().Call(kListIndexesMethod, request, page, attempt.deadline));
      for (const v1::Index& index : page.indexes()) {
        ASSIGN_OR_RETURN(indexes.emplace_back(), DecodeIndexInfo(index));
      }
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return indexes;
  });
}

}  // namespace clserve
