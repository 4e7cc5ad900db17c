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

// Calls the codec of the operation that `step` describes.
absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline);

// Makes a codec the one for its type of request. Each codec's file ends with one of these:
//
//   const CodecRegistration kSliceCodec(AddSliceStep);
class CodecRegistration {
 public:
  template <typename Request, typename Response>
  explicit CodecRegistration(absl::Status (*codec)(const Request&, Response&, PipelineCall&)) {
    Register(typeid(Request),
             [codec](const Message& request, Message& response, PipelineCall& pipeline) {
               return codec(static_cast<const Request&>(request), static_cast<Response&>(response),
                            pipeline);
             });
  }

  using Codec = std::function<absl::Status(const Message&, Message&, PipelineCall&)>;

 private:
  static void Register(const std::type_info& request, Codec codec);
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
