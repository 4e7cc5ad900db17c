#include "proto/wire.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include "proto/wire_series.h"

namespace clserve {

absl::Status ParseMessage(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message) {
  grpc::ProtoBufferReader reader(&buffer);
  if (!reader.status().ok() || !message.ParseFromZeroCopyStream(&reader)) {
    return Invalid("the message is not a well-formed ", message.GetTypeName());
  }
  return absl::OkStatus();
}

grpc::ByteBuffer SerializeMessage(const google::protobuf::MessageLite& message) {
  const grpc::Slice slice(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return {&slice, 1};
}

// Both libraries number their codes alike.
grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::StatusOr<IndexOptions> DecodeIndexOptions(const v1::IndexOptions& message) {
  IndexOptions options{.leaf_size = message.leaf_size(),
                       .tree_depth = message.tree_depth(),
                       .degrees = message.degrees(),
                       .box = {message.box().begin(), message.box().end()},
                       .spread = message.spread()};
  if (message.has_p()) options.p = message.p();
  if (message.metric() != v1::METRIC_UNSPECIFIED) {
    ASSIGN_OR_RETURN(options.metric, DecodeEnum(message.metric(), Metric::kEuclidean, kLastMetric,
                                                "options.metric"));
  }
  ASSIGN_OR_RETURN(options.algorithm, DecodeEnum(message.algorithm(), options.algorithm,
                                                 Algorithm::kKdTree, "options.algorithm"));
  ASSIGN_OR_RETURN(options.splitting, DecodeEnum(message.splitting(), options.splitting,
                                                 Splitting::kCyclic, "options.splitting"));
  return options;
}

void EncodeIndexOptions(const IndexOptions& options, v1::IndexOptions& message) {
  if (options.metric.given()) message.set_metric(static_cast<v1::Metric>(options.metric));
  message.set_algorithm(static_cast<v1::Algorithm>(options.algorithm));
  message.set_splitting(static_cast<v1::Splitting>(options.splitting));
  message.set_leaf_size(options.leaf_size);
  message.set_tree_depth(options.tree_depth);
  if (options.p) message.set_p(*options.p);
  message.set_degrees(options.degrees);
  message.mutable_box()->Assign(options.box.begin(), options.box.end());
  message.set_spread(options.spread);
}

absl::StatusOr<IndexInfo> DecodeIndexInfo(const v1::Index& message) {
  IndexInfo info{.name = message.name(), .error = message.error()};
  if (!info.error.empty()) return info;
  info.generation = message.generation();
  info.has_ids = message.has_ids();
  info.points.shape = {message.rows(), message.dimensions()};
  ASSIGN_OR_RETURN(info.points.dtype, DecodeEnum(message.dtype(), DataType::kFloat32,
                                                 DataType::kFloat64, "index.dtype"));
  RETURN_IF_ERROR(info.points.Validate("index"));
  ASSIGN_OR_RETURN(info.options, DecodeIndexOptions(message.options()));
  info.columns.assign(message.columns().begin(), message.columns().end());
  for (const v1::Residence& held : message.residences()) {
    info.residences.push_back(
        {held.device(), held.searchable_rows(), held.full_rows(), held.bytes()});
  }
  info.host_bytes = message.host_bytes();
  info.disk_bytes = message.disk_bytes();
  info.segments = message.segments();
  info.dead_rows = message.dead_rows();
  info.has_string_ids = message.has_string_ids();
  for (const auto& [name, type] : message.attribute_types()) {
    ASSIGN_OR_RETURN(info.attribute_types[name], DecodeSeriesType(type, "index.attribute_types"));
  }
  return info;
}

void EncodeIndexInfo(const IndexInfo& info, v1::Index& message) {
  message.set_name(info.name);
  message.set_error(info.error);
  if (!info.error.empty()) return;
  message.set_generation(info.generation);
  message.set_dtype(static_cast<v1::DataType>(info.points.dtype));
  message.set_rows(info.points.shape[0]);
  message.set_dimensions(info.points.shape[1]);
  EncodeIndexOptions(info.options, *message.mutable_options());
  message.mutable_options()->set_metric(static_cast<v1::Metric>(info.options.metric));
  message.set_has_ids(info.has_ids);
  message.mutable_columns()->Assign(info.columns.begin(), info.columns.end());
  for (const Residence& residence : info.residences) {
    v1::Residence& held = *message.add_residences();
    held.set_device(residence.device);
    held.set_searchable_rows(residence.searchable_rows);
    held.set_full_rows(residence.full_rows);
    held.set_bytes(residence.bytes);
  }
  message.set_host_bytes(info.host_bytes);
  message.set_disk_bytes(info.disk_bytes);
  message.set_segments(info.segments);
  message.set_dead_rows(info.dead_rows);
  message.set_has_string_ids(info.has_string_ids);
  for (const auto& [name, type] : info.attribute_types) {
    (*message.mutable_attribute_types())[name] = static_cast<v1::SeriesType>(type);
  }
}

Execution DecodeExecution(const v1::Execution& message) {
  return {.device = message.device(),
          .queue_seconds = message.queue_seconds(),
          .copy_in_seconds = message.copy_in_seconds(),
          .compute_seconds = message.compute_seconds(),
          .copy_out_seconds = message.copy_out_seconds(),
          .batch_size = message.batch_size()};
}

void EncodeExecution(const Execution& execution, v1::Execution& message) {
  message.set_device(execution.device);
  message.set_queue_seconds(execution.queue_seconds);
  message.set_copy_in_seconds(execution.copy_in_seconds);
  message.set_compute_seconds(execution.compute_seconds);
  message.set_copy_out_seconds(execution.copy_out_seconds);
  message.set_batch_size(execution.batch_size);
}

}  // namespace clserve
