// The calls of Client that send rows: to make an index of them, or to add them to one.
#include "client/cpp/batch_messages.h"
#include "client/cpp/change.h"
#include "client/cpp/client.h"
#include "client/cpp/exchange.h"
#include "client/cpp/methods.h"
#include "client/cpp/transfer.h"
#include "proto/wire.h"

namespace clserve {

using namespace client_internal;

namespace {

// Each of these three functions has one overload for CreateIndex and one for Upsert. RowWriter is
// otherwise the same for both.

v1::CreateIndexRequest NewRequest(const CreateIndexOptions& options, const CallOptions& call) {
  v1::CreateIndexRequest request;
  EncodeIndexOptions(options.options, *request.mutable_options());
  request.set_replace(options.replace);
  request.set_lease_seconds(call.lease.count());
  return request;
}

v1::UpsertRequest NewRequest(const UpsertOptions& /*options*/, const CallOptions& /*call*/) {
  return {};
}

void PutInHeader(const v1::CreateIndexRequest& request, v1::UploadHeader& header) {
  *header.mutable_create_index() = request;
}

void PutInHeader(const v1::UpsertRequest& request, v1::UploadHeader& header) {
  *header.mutable_upsert() = request;
}

void TakeOutcome(v1::UploadResponse& upload, v1::CreateIndexResponse& response) {
  response.mutable_index()->Swap(upload.mutable_index());
}

void TakeOutcome(v1::UploadResponse& upload, v1::UpsertResponse& response) {
  response.Swap(upload.mutable_upsert());
}

absl::StatusOr<Tensor> OnThisHost(const Attempt& attempt, const Input& input, const char* field) {
  if (const auto* tensor = std::get_if<Tensor>(&input)) return *tensor;
  if (const auto* remote = std::get_if<RemoteTensor>(&input)) {
    return DownloadTensor(attempt, *remote);
  }
  return Invalid(field, " is a step's output, which only a pipeline can use");
}

// Sends a CreateIndexRequest or an UpsertRequest with its rows, in the way that suits them.
template <typename Options, typename Response>
class RowWriter {
 public:
  // The arguments must outlive this.
  RowWriter(Session& session, const char* method, const std::string& name, const Options& options,
            const CallOptions& call)
      : session_(session),
        method_(method),
        name_(name),
        options_(options),
        call_(call),
        labels_{options.string_ids, options.attributes},
        change_(session, name, options.if_generation) {}

  absl::Status WriteWhole(const Input& points) {
    RETURN_IF_ERROR(labels_.Check(labels_.rows(), ""));
    return Write([&](Attempt& attempt) { return TryWhole(attempt, points); });
  }

  absl::Status WriteBatches(const BatchSource& source) {
    if (options_.ids) return Invalid("options.ids is set; give each batch its own ids instead");
    if (!labels_.empty()) {
      return Invalid("options has string_ids or attributes; give each batch its own instead");
    }
    ASSIGN_OR_RETURN(BatchMessages batches, BatchMessages::Start(source));
    return Write([&](Attempt& attempt) {
      absl::Status status = Upload(attempt, batches);
      attempt.repeatable = batches.can_restart();
      return status;
    });
  }

  const Response& response() const { return response_; }
  // The address that answered.
  const std::string& peer() const { return peer_; }

 private:
  // Where a stream goes.
  struct Destination {
    Connection connection;
    size_t chunk_bytes = 0;
    size_t max_message_bytes = 0;
  };

  absl::Status Write(const std::function<absl::Status(Attempt&)>& attempt) {
    RETURN_IF_ERROR(session_.Retry(call_, attempt));
    change_.RecordGeneration(response_.index().generation());
    return absl::OkStatus();
  }

  // All of the request but its rows.
  auto Request() const {
    auto request = NewRequest(options_, call_);
    request.mutable_columns()->Assign(options_.columns.begin(), options_.columns.end());
    request.set_device(call_.device);
    change_.Encode(request);
    return request;
  }

  // An unnamed index belongs with the client's other handles. Any replica can store a named one.
  absl::StatusOr<Destination> DestinationOf(Attempt& attempt) const {
    Replicas& replicas = session_.replicas();
    const std::string server_id = ServerIdOf(name_);
    std::shared_ptr<Replica> replica;
    if (name_.empty()) {
      ASSIGN_OR_RETURN(replica, replicas.Home(attempt.deadline));
      attempt.relies_on = replica;
    } else if (!server_id.empty()) {
      ASSIGN_OR_RETURN(replica, replicas.Discover(server_id, attempt.deadline));
    }
    const Connection connection = replica ? replica->connection() : session_.balanced();
    // Replicas have the same limits, so any can say what a message may hold.
    if (!replica) {
      ASSIGN_OR_RETURN(replica, replicas.Pick(attempt.deadline));
    }
    ASSIGN_OR_RETURN(const size_t chunk_bytes, ChunkBytesFor(attempt, *replica));
    ASSIGN_OR_RETURN(const auto capabilities, replica->GetCapabilities(attempt.deadline));
    return Destination{connection, chunk_bytes, capabilities.max_message_bytes};
  }

  absl::StatusOr<bool> LabelsFitRequest(Attempt& attempt, size_t bytes) const {
    if (bytes < kMinSharedBytes) return true;
    ASSIGN_OR_RETURN(const Destination to, DestinationOf(attempt));
    return bytes <= std::min(kLabelMessageBytes, to.max_message_bytes / 4);
  }

  absl::Status TryWhole(Attempt& attempt, const Input& points) {
    const size_t label_bytes = labels_.MessageBytes(0, labels_.rows());
    ASSIGN_OR_RETURN(const bool labels_fit, LabelsFitRequest(attempt, label_bytes));
    if (!labels_fit) return UploadAsOneBatch(attempt, points);

    auto request = Request();
    labels_.Encode(0, labels_.rows(), request);
    const Tensor* local_points = std::get_if<Tensor>(&points);
    const bool may_stream = local_points != nullptr &&
                            local_points->data.size() >= kMinSharedBytes &&
                            (!options_.ids || std::holds_alternative<Tensor>(*options_.ids));
    if (may_stream && attempt.transport == Transport::kInline) {
      return Stream(attempt, *local_points, request);
    }
    Exchange exchange(attempt, /*keeps=*/name_.empty());
    exchange.AddHandle(name_);
    exchange.CountInline(label_bytes);
    exchange.AddInput(points, *request.mutable_points(), "points");
    if (options_.ids) exchange.AddInput(*options_.ids, *request.mutable_ids(), "ids");
    absl::Status status = exchange.Call(method_, request, response_, nullptr);
    peer_ = exchange.peer();
    // The server may have no memory for the points' temporary handle, or none beside it for the
    // rest of the index. A stream needs no such handle, and can take them to its disk.
    if (absl::IsResourceExhausted(status) && may_stream &&
        attempt.transport != Transport::kShared && !request.points().has_tensor() &&
        !request.points().has_shared()) {
      session_.leases().AwaitReleases(attempt.deadline);
      request.clear_points();
      return Stream(attempt, *local_points, request);
    }
    return status;
  }

  // Sends the request and the points as one Upload, which passes any load balancer at any size.
  absl::Status Stream(Attempt& attempt, const Tensor& points, auto& request) {
    RETURN_IF_ERROR(CheckTensor(points, "points"));
    if (options_.ids) {
      EncodeTensor(std::get<Tensor>(*options_.ids), *request.mutable_ids()->mutable_tensor());
    }
    ASSIGN_OR_RETURN(const Destination to, DestinationOf(attempt));
    v1::UploadRequest start = AnnounceTensor(attempt, points.spec);
    PutInHeader(request, *start.mutable_header());
    ASSIGN_OR_RETURN(v1::UploadResponse upload, StreamWhole(attempt, to.connection, start,
                                                            points.data, to.chunk_bytes, peer_));
    TakeOutcome(upload, response_);
    return absl::OkStatus();
  }

  absl::Status UploadAsOneBatch(Attempt& attempt, const Input& points) {
    std::optional<RowBatch> rows =
        RowBatch{.string_ids = labels_.string_ids, .attributes = labels_.attributes};
    ASSIGN_OR_RETURN(rows->points, OnThisHost(attempt, points, "points"));
    if (options_.ids) {
      ASSIGN_OR_RETURN(rows->ids, OnThisHost(attempt, *options_.ids, "ids"));
    }
    const BatchSource source = [&] { return std::exchange(rows, std::nullopt); };
    ASSIGN_OR_RETURN(BatchMessages batches, BatchMessages::Start(source));
    return Upload(attempt, batches);
  }

  absl::Status Upload(Attempt& attempt, BatchMessages& batches) {
    ASSIGN_OR_RETURN(const Destination to, DestinationOf(attempt));
    v1::UploadRequest start = AnnounceTensor(attempt, batches.spec());
    PutInHeader(Request(), *start.mutable_header());
    start.mutable_header()->set_open_ended(true);
    batches.Restart();
    size_t sent = 0;
    const auto next = [&] {
      auto message = batches.Next(to.chunk_bytes);
      if (call_.on_progress && message.ok() && *message) {
        call_.on_progress(sent += (*message)->Length(), 0);
      }
      return message;
    };
    // The call must announce its largest message. One row's labels are never split between
    // messages, and later batches have not been read yet, so a generous size is set aside.
    const size_t largest = std::max(std::min(kLabelMessageBytes, to.max_message_bytes - kKiB),
                                    batches.longest_row_of_first_batch());
    v1::UploadResponse upload;
    RETURN_IF_ERROR(to.connection.Send(
        kUploadMethod, SerializeMessage(start), next, Connection::Pace::kMayPause,
        std::max(largest, to.chunk_bytes), upload, attempt.deadline, &peer_));
    TakeOutcome(upload, response_);
    return absl::OkStatus();
  }

  Session& session_;
  const char* const method_;
  const std::string& name_;
  const Options& options_;
  const CallOptions& call_;
  const RowLabels labels_;
  const Change change_;
  Response response_;
  std::string peer_;
};

using CreateIndexWriter = RowWriter<CreateIndexOptions, v1::CreateIndexResponse>;
using UpsertWriter = RowWriter<UpsertOptions, v1::UpsertResponse>;

absl::StatusOr<Index> AdoptIndex(Session& session, const CreateIndexWriter& writer) {
  const v1::Index& message = writer.response().index();
  Index index{.execution = DecodeExecution(writer.response().execution())};
  if (!ServerIdOf(message.name()).empty()) {
    index.lease = session.Adopt(message.name(), message.lease_seconds(), writer.peer());
  }
  ASSIGN_OR_RETURN(index.info, DecodeIndexInfo(message));
  return index;
}

absl::StatusOr<ChangeResult> ResultOf(const v1::UpsertResponse& response) {
  ASSIGN_OR_RETURN(IndexInfo index, DecodeIndexInfo(response.index()));
  return ChangeResult{std::move(index), response.replaced_rows(), response.first_number()};
}

}  // namespace

absl::StatusOr<Index> Client::CreateIndex(const Input& points, const CreateIndexOptions& options,
                                          const CallOptions& call) const {
  CreateIndexWriter writer(*session_, kCreateIndexMethod, options.name, options, call);
  RETURN_IF_ERROR(writer.WriteWhole(points));
  return AdoptIndex(*session_, writer);
}

absl::StatusOr<Index> Client::CreateIndexFromBatches(const BatchSource& source,
                                                     const CreateIndexOptions& options,
                                                     const CallOptions& call) const {
  CreateIndexWriter writer(*session_, kCreateIndexMethod, options.name, options, call);
  RETURN_IF_ERROR(writer.WriteBatches(source));
  return AdoptIndex(*session_, writer);
}

absl::StatusOr<ChangeResult> Client::Upsert(const std::string& name, const Input& points,
                                            const UpsertOptions& options,
                                            const CallOptions& call) const {
  UpsertWriter writer(*session_, kUpsertMethod, name, options, call);
  RETURN_IF_ERROR(writer.WriteWhole(points));
  return ResultOf(writer.response());
}

absl::StatusOr<ChangeResult> Client::UpsertFromBatches(const std::string& name,
                                                       const BatchSource& source,
                                                       const UpsertOptions& options,
                                                       const CallOptions& call) const {
  UpsertWriter writer(*session_, kUpsertMethod, name, options, call);
  RETURN_IF_ERROR(writer.WriteBatches(source));
  return ResultOf(writer.response());
}

}  // namespace clserve
