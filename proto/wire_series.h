// Conversions between the wire's ids and attributes and those of common/series.h.
#pragma once

#include "absl/status/statusor.h"
#include "clserve/v1/labels.pb.h"
#include "common/series.h"

namespace clserve {

using AttributeMessages = google::protobuf::Map<std::string, v1::Series>;

absl::StatusOr<SeriesType> DecodeSeriesType(int wire, absl::string_view field);

// INVALID_ARGUMENT unless the message has `rows` rows in the fields of its type, and no others.
absl::StatusOr<Series> DecodeSeries(const v1::Series& message, int64_t rows,
                                    absl::string_view field);
absl::StatusOr<Attributes> DecodeAttributes(const AttributeMessages& messages, int64_t rows);
Series DecodeStrings(const google::protobuf::RepeatedPtrField<std::string>& strings);
// The `packed_strings` of an Ids message.
absl::StatusOr<Series> UnpackStrings(absl::string_view packed, absl::string_view field);
std::string PackStrings(const Series& strings);

// Encodes `count` rows from `first` on.
void EncodeSeries(const Series& series, int64_t first, int64_t count, v1::Series& message);
inline void EncodeSeries(const Series& series, v1::Series& message) {
  EncodeSeries(series, 0, series.rows, message);
}

}  // namespace clserve
