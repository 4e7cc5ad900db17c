// CreateIndex, DeleteIndex and ListIndexes.
#include <algorithm>

#include "proto/wire.h"
#include "server/base/log.h"
#include "server/rpc/methods/index_creation.h"
#include "server/rpc/methods/methods.h"

namespace clserve {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 1000;

Task<> CreateIndex(Call& call, Services& services) {
  v1::CreateIndexRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  CO_ASSIGN_OR_RETURN(const ValuePtr points, DecodeValue(request.points(), "points", services));
  co_await ResumeOn(services.pool);
  IndexCreation creation(request, call, services);
  CO_RETURN_IF_ERROR(creation.Check(points->spec()));
  NewHandles handles(call, services);
  v1::CreateIndexResponse response;
  CO_RETURN_IF_ERROR(co_await creation.Run(points, handles, response));
  co_return co_await handles.Reply(call, response);
}

absl::Status DeleteIndex(const v1::DeleteIndexRequest& request,
                         v1::DeleteIndexResponse& /*response*/, Call& call, Services& services) {
  const std::string& name = request.name();
  if (IdIssuer::LooksLikeId(name)) {
    RETURN_IF_ERROR(services.handles.FindIndex(name).status());
    return services.handles.Release(name);
  }
  RETURN_IF_ERROR(ValidateIndexName(name));
  RETURN_IF_ERROR(call.permissions().CheckWrite(name));
  RETURN_IF_ERROR(services.indexes.Remove(name));
  Log(LogLevel::kInfo, "index_deleted", {{"name", name}});
  return absl::OkStatus();
}

absl::Status ListIndexes(const v1::ListIndexesRequest& request, v1::ListIndexesResponse& response,
                         Call& call, Services& services) {
  if (request.page_size() < 0) {
    return Invalid("page_size is ", request.page_size(), "; it must not be negative");
  }
  const int page_size =
      request.page_size() == 0 ? kDefaultPageSize : std::min(request.page_size(), kMaxPageSize);
  const IndexFiles& files = services.indexes.files();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files.Names());
  // The token is the last name of the page before.
  for (const std::string& name : names) {
    if (name <= request.page_token() || !call.permissions().CheckRead(name).ok()) continue;
    if (response.indexes_size() == page_size) {
      response.set_next_page_token(response.indexes(page_size - 1).name());
      break;
    }
    const absl::StatusOr<IndexInfo> info = files.Describe(name);
    if (absl::IsNotFound(info.status())) continue;
    EncodeIndexInfo(info.value_or(IndexInfo{.name = name, .error = info.status().ToString()}),
                    *response.add_indexes());
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Method> IndexMethods() {
  return {
      {ComputePath("CreateIndex"), CreateIndex},
      {ComputePath("DeleteIndex"),
       AnswerInPool<v1::DeleteIndexRequest, v1::DeleteIndexResponse, DeleteIndex>},
      {ComputePath("ListIndexes"),
       AnswerInPool<v1::ListIndexesRequest, v1::ListIndexesResponse, ListIndexes>},
  };
}

}  // namespace clserve
