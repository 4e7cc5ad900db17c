#include "client/cpp/steps/step.h"
#include "clserve/v1/take.pb.h"

namespace clserve {
namespace client_internal {
namespace {

struct TakeStep {
  using Request = v1::TakeRequest;
  using Response = v1::TakeResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(table, *request.mutable_table(), "table");
    exchange.AddInput(indices, *request.mutable_indices(), "indices");
    if (!options.fill) return;
    request.set_fill(static_cast<double>(*options.fill));
    request.set_fill_remainder(RemainderOf(*options.fill));
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_output(), result.output);
  }

  Input table;
  Input indices;
  TakeOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Take(Input table, Input indices, TakeOptions options) {
  return Append(
      Step::Of(TakeStep{Checked(std::move(table)), Checked(std::move(indices)), options}));
}

absl::StatusOr<TensorResult> Client::Take(Input table, Input indices, TakeOptions options,
                                          const CallOptions& call) const {
  return Compute(*session_, TakeStep{std::move(table), std::move(indices), options}, call);
}

}  // namespace clserve
