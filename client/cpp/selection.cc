#include "client/cpp/selection.h"

#include <numeric>

#include "client/cpp/row_labels.h"

namespace clserve::client_internal {

void EncodeIds(const IdList& ids, v1::Ids& message, const char* field, Exchange& exchange) {
  const auto* series = std::get_if<Series>(&ids);
  if (series == nullptr) {
    return exchange.AddInput(std::get<Input>(ids), *message.mutable_integers(), field);
  }
  if (absl::Status status = CheckIds(*series, field); !status.ok()) {
    return exchange.FailIfError(std::move(status));
  }
  // An empty list suits ids of either kind.
  if (series->rows == 0) return;
  if (series->type == SeriesType::kInt64) {
    return exchange.AddOwnInput({{DataType::kInt64, {series->rows}}, series->values},
                                *message.mutable_integers(), field);
  }
  const Bytes packed = Bytes::Own(PackStrings(*series));
  exchange.AddOwnInput({{DataType::kUint8, {static_cast<int64_t>(packed.size())}}, packed},
                       *message.mutable_packed_strings(), field);
}

int64_t ElementsOf(const v1::Value& value) {
  const auto& shape = value.has_tensor()   ? value.tensor().shape()
                      : value.has_shared() ? value.shared().shape()
                                           : value.info().shape();
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

}  // namespace clserve::client_internal
