#pragma once

#include <map>

#include "client/cpp/client.h"
#include "proto/wire_series.h"

namespace clserve::client_internal {

// What some rows have beside their coordinates and integer ids. Copies share the data.
struct RowLabels {
  bool empty() const { return !string_ids && attributes.empty(); }
  // The length of its series, or 0 if it has none.
  int64_t rows() const;

  // INVALID_ARGUMENT unless each series is well-formed and has `rows` rows. The methods below rely
  // on that. In an error, `owner` stands before the field's name.
  absl::Status Check(int64_t rows, absl::string_view owner) const;

  // The most that a message takes for `count` rows from `first` on.
  size_t MessageBytes(int64_t first, int64_t count) const;
  // How many rows from `first` on fit a message of `limit` bytes; one, if none does.
  int64_t RowsWithin(int64_t first, size_t limit) const;

  // Fills in `string_ids` and `attributes`, which several messages have.
  template <typename Request>
  void Encode(int64_t first, int64_t count, Request& request) const {
    for (int64_t row = first; string_ids && row < first + count; ++row) {
      const absl::string_view id = string_ids->StringAt(row);
      request.add_string_ids(id.data(), id.size());
    }
    for (const auto& [name, series] : attributes) {
      EncodeSeries(series, first, count, (*request.mutable_attributes())[name]);
    }
  }

  std::optional<Series> string_ids;
  Attributes attributes;
};

// Joins the ids and the attributes of one batch of results after another.
class JoinedLabels {
 public:
  void Add(const std::optional<Series>& ids, const Attributes& attributes = {});
  std::optional<Series> TakeIds();
  Attributes TakeAttributes();

 private:
  std::optional<SeriesBuilder> ids_;
  std::map<std::string, SeriesBuilder> attributes_;
};

// INVALID_ARGUMENT unless `ids` is well-formed, and has an integer or a string in every row.
absl::Status CheckIds(const Series& ids, absl::string_view field);

}  // namespace clserve::client_internal
