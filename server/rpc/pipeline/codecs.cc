#include "server/rpc/pipeline/codecs.h"

#include <map>
#include <typeindex>

namespace clserve {
namespace {

// Filled before main starts, and only read afterwards.
std::map<std::type_index, Codec>& CodecsByRequest() {
  static std::map<std::type_index, Codec> codecs;
  return codecs;
}

}  // namespace

Codec& CodecRegistration::NewCodec(const std::type_info& request) {
  return CodecsByRequest()[request];
}

const Codec& CodecOf(const Message& request) { return CodecsByRequest().at(typeid(request)); }

absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline) {
  // An operation has the same field number in both messages.
  const int number = step.operation_case();
  if (number == v1::Step::OPERATION_NOT_SET) return Invalid("no operation is set");
  const Message& request = v1::Step::GetReflection()->GetMessage(
      step, v1::Step::descriptor()->FindFieldByNumber(number));
  Message& response = *v1::StepResult::GetReflection()->MutableMessage(
      &result, v1::StepResult::descriptor()->FindFieldByNumber(number));
  return CodecOf(request).add_step(request, response, pipeline);
}

}  // namespace clserve
