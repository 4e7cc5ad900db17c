#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/rpc/services.h"
#include "server/rpc/transport/call_kind.h"

namespace clserve {

struct Method {
  // Such as "/clserve.v1.Compute/Histogram".
  std::string path;
  std::function<Task<>(Call& call, Services& services)> handler;
  CallKind kind = CallKind::kWork;

  // The last part of the path; the `operation` label of the metrics.
  absl::string_view name() const { return absl::string_view(path).substr(path.rfind('/') + 1); }
};

inline std::string ComputePath(const std::string& name) { return "/clserve.v1.Compute/" + name; }

std::vector<Method> OperationMethods();
std::vector<Method> IndexMethods();
std::vector<Method> RowMethods();
std::vector<Method> TransferMethods();
std::vector<Method> InfoMethods();
std::vector<Method> GroupMethods();
// gRPC's own health and reflection services.
std::vector<Method> StandardMethods();

// The handler of a method with one request, one response and nothing to wait for.
template <typename Request, typename Response,
          absl::Status (*Answer)(const Request&, Response&, Call&, Services&)>
Task<> AnswerAtOnce(Call& call, Services& services) {
  Request request;
  Response response;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  CO_RETURN_IF_ERROR(Answer(request, response, call, services));
  co_return co_await call.Reply(response);
}

}  // namespace clserve
