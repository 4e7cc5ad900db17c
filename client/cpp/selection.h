// The parts of requests and responses that every kind of search has.
#pragma once

#include "client/cpp/exchange.h"
#include "common/status_macros.h"
#include "proto/wire_series.h"

namespace clserve::client_internal {

// A list of any length travels as tensors do.
void EncodeIds(const IdList& ids, v1::Ids& message, const char* field, Exchange& exchange);

// For any request with the fields `filter` and `freshness`, and perhaps `fetch`. `index` is the
// name of what it searches, if that is an index.
template <typename Request>
void EncodeSelection(const Selection& selection, const std::string& index, Request& request,
                     Exchange& exchange) {
  if (!selection.where.empty()) request.mutable_filter()->set_where(selection.where);
  if (selection.allow_ids) {
    EncodeIds(*selection.allow_ids, *request.mutable_filter()->mutable_allow_ids(), "allow_ids",
              exchange);
  }
  if (selection.deny_ids) {
    EncodeIds(*selection.deny_ids, *request.mutable_filter()->mutable_deny_ids(), "deny_ids",
              exchange);
  }
  if constexpr (requires { request.fetch(); }) {
    request.mutable_fetch()->Add(selection.fetch.begin(), selection.fetch.end());
    request.set_fetch_all(selection.fetch_all);
  }
  exchange.session().generations().Encode(index, selection.freshness, request);
}

// The `ids` and the `attributes` of a response that has this many places for neighbours.
template <typename Response, typename Result>
absl::Status DecodeFetched(const Response& response, int64_t places, Result& result) {
  if (response.has_ids()) {
    ASSIGN_OR_RETURN(result.ids, DecodeSeries(response.ids(), places, "the result's ids"));
  }
  ASSIGN_OR_RETURN(result.attributes, DecodeAttributes(response.attributes(), places));
  return absl::OkStatus();
}

// The number of elements of a result, wherever it is.
int64_t ElementsOf(const v1::Value& value);

}  // namespace clserve::client_internal
