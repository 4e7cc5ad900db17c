// A codec adds one operation's request to a pipeline, and says which field of the response each of
// its outputs goes to. Each has a file of its own, NAME_codec.cc.
#pragma once

#include <functional>
#include <optional>
#include <typeinfo>
#include <vector>

#include "clserve/v1/compute.pb.h"
#include "server/rpc/pipeline/pipeline_call.h"

namespace clserve {

// The fields that a RunRequest and the request of every operation have.
struct CommonFields {
  template <typename Request>
  static CommonFields Of(const Request& request) {
    return {request.device(), request.keep(), request.lease_seconds(), request.delivery(),
            request.has_delivery()};
  }

  const std::string& device;
  bool keep;
  double lease_seconds;
  const v1::Delivery& delivery;
  bool has_delivery;
};

// Each function takes only the request or the response of its own operation.
struct Codec {
  std::function<absl::Status(const Message& request, Message& response, PipelineCall&)> add_step;
  CommonFields (*common_fields)(const Message& request);
  v1::Execution& (*execution)(Message& response);
};

const Codec& CodecOf(const Message& request);

// Calls the codec of the operation that `step` describes.
absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline);

// Makes a codec the one for its type of request. Each codec's file ends with one of these:
//
//   const CodecRegistration kSliceCodec(AddSliceStep);
class CodecRegistration {
 public:
  template <typename Request, typename Response>
  explicit CodecRegistration(absl::Status (*add_step)(const Request&, Response&, PipelineCall&)) {
    Codec& codec = NewCodec(typeid(Request));
    codec.add_step = [add_step](const Message& request, Message& response, PipelineCall& pipeline) {
      return add_step(static_cast<const Request&>(request), static_cast<Response&>(response),
                      pipeline);
    };
    codec.common_fields = [](const Message& request) {
      return CommonFields::Of(static_cast<const Request&>(request));
    };
    codec.execution = [](Message& response) -> v1::Execution& {
      return *static_cast<Response&>(response).mutable_execution();
    };
  }

 private:
  static Codec& NewCodec(const std::type_info& request);
};

// For codecs: a repeated field, and an optional one, as the operations' options hold them.
template <typename Repeated>
auto ToVector(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

inline std::optional<double> IfPresent(bool present, double value) {
  return present ? std::optional(value) : std::nullopt;
}

}  // namespace clserve
