// What the steps of all searches share.
#pragma once

#include "client/cpp/selection.h"
#include "client/cpp/steps/step.h"
#include "clserve/v1/knn.pb.h"

namespace clserve::client_internal {

// The arguments that every kind of search has.
struct Search {
  template <typename Request>
  void Encode(Request& request, Exchange& exchange) const {
    const std::string& name = searched.index.info.name;
    if (searched.points) {
      exchange.AddInput(*searched.points, *request.mutable_points(), "points");
      EncodeIndexOptions(searched.options, *request.mutable_options());
    } else {
      exchange.AddHandle(name);
      request.set_index(name);
    }
    if (queries) {
      exchange.AddInput(*queries, *request.mutable_queries(), "queries");
    } else {
      request.mutable_own_rows()->set_first(first_own_row);
      if (own_row_count) request.mutable_own_rows()->set_count(*own_row_count);
    }
    request.mutable_query_columns()->Add(query_columns.begin(), query_columns.end());
    request.mutable_point_columns()->Add(point_columns.begin(), point_columns.end());
    EncodeSelection(searched.selection, name, request, exchange);
  }

  Searched searched;
  Queries queries;
  std::vector<std::string> query_columns;
  std::vector<std::string> point_columns;
  // Only for a radius search. It is here since batches divide it as they do the queries.
  std::optional<Input> radii = {};
  // Which of the own rows are a batch's queries.
  int64_t first_own_row = 0;
  std::optional<int64_t> own_row_count = {};
};

// `options` are those of any search.
Search SearchOf(Searched searched, Queries queries, const auto& options) {
  return {std::move(searched), std::move(queries), options.query_columns, options.point_columns};
}

// The fields that the results of all searches have.
template <typename Response, typename Result>
void DecodeSearch(Response& response, Result& result, Exchange& exchange) {
  result.generation = response.generation();
  result.algorithm = static_cast<Algorithm>(response.algorithm());
  if constexpr (requires { response.own_rows(); }) {
    if (!response.has_own_rows()) return;
    v1::OwnRowIds& message = *response.mutable_own_rows();
    OwnRows& own = result.own_rows.emplace();
    own.total = message.total();
    exchange.AddOutput(*message.mutable_indices(), own.indices);
    if (!message.has_ids()) return;
    auto ids = DecodeSeries(message.ids(), ElementsOf(message.indices()), "the queries' ids");
    exchange.FailIfError(ids.status());
    if (ids.ok()) own.ids = *std::move(ids);
  }
}

}  // namespace clserve::client_internal
