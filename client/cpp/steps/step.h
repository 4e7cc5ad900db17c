// What the operations share. Each has a file beside this one, with its methods of Client and of
// Pipeline, and a struct that holds its arguments:
//
//   struct SliceStep {
//     using Request = v1::SliceRequest;
//     using Response = v1::SliceResponse;
//     using Result = TensorResult;
//
//     void Encode(Request& request, Exchange& exchange) const;
//     void Decode(Response& response, Result& result, Exchange& exchange) const;
//   };
//
// The type of the request says which method, and which field of v1::Step, is the operation's.
#pragma once

#include <functional>
#include <string>

#include "client/cpp/client.h"
#include "client/cpp/exchange.h"
#include "proto/wire.h"

namespace clserve::client_internal {

// A step of a Pipeline, of any operation.
struct Step {
  template <typename Operation>
  static Step Of(Operation operation) {
    using Request = typename Operation::Request;
    using Response = typename Operation::Response;
    const auto shared = std::make_shared<const Operation>(std::move(operation));
    return {Request::descriptor(),
            [shared](Message& request, Exchange& exchange) {
              shared->Encode(static_cast<Request&>(request), exchange);
            },
            [shared](Message& response, StepResult& result, Exchange& exchange) {
              shared->Decode(static_cast<Response&>(response),
                             result.emplace<typename Operation::Result>(), exchange);
            }};
  }

  const google::protobuf::Descriptor* request_type;
  std::function<void(Message& request, Exchange&)> encode;
  std::function<void(Message& response, StepResult&, Exchange&)> decode;
};

// The path of the method that takes this type of request.
std::string MethodTaking(const google::protobuf::Descriptor* request_type);

// Runs an operation in a call of its own.
template <typename Operation, typename Result = typename Operation::Result>
absl::StatusOr<Result> Compute(Session& session, const Operation& operation,
                               const CallOptions& call) {
  static const std::string method = MethodTaking(Operation::Request::descriptor());
  return session.Retry(call, [&](Attempt& attempt) -> absl::StatusOr<Result> {
    Exchange exchange(attempt, call.keep);
    typename Operation::Request request;
    operation.Encode(request, exchange);
    request.set_device(call.device);
    request.set_keep(call.keep);
    request.set_lease_seconds(call.lease.count());
    typename Operation::Response response;
    RETURN_IF_ERROR(exchange.Call(method.c_str(), request, response, request.mutable_delivery()));
    Result result{.execution = DecodeExecution(response.execution())};
    operation.Decode(response, result, exchange);
    RETURN_IF_ERROR(exchange.Collect());
    return result;
  });
}

}  // namespace clserve::client_internal
