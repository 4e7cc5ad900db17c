// The calls of Client that delete and read an index's rows.
#include "common/rows.h"

#include "client/cpp/change.h"
#include "client/cpp/client.h"
#include "client/cpp/methods.h"
#include "client/cpp/policy.h"
#include "client/cpp/row_labels.h"
#include "client/cpp/selection.h"
#include "client/cpp/transfer.h"
#include "clserve/v1/rows.pb.h"
#include "proto/wire.h"

namespace clserve {

using namespace client_internal;

namespace {

// `select(request, exchange)` says which rows.
absl::StatusOr<ChangeResult> Delete(Session& session, const std::string& name,
                                    std::optional<uint64_t> if_generation, const CallOptions& call,
                                    const auto& select) {
  const Change change(session, name, if_generation);
  v1::DeleteRowsResponse response;
  RETURN_IF_ERROR(session.Retry(call, [&](Attempt& attempt) {
    Exchange exchange(attempt, /*keeps=*/false);
    exchange.AddHandle(name);
    v1::DeleteRowsRequest request;
    change.Encode(request);
    select(request, exchange);
    return exchange.Call(kDeleteRowsMethod, request, response, nullptr);
  }));
  change.RecordGeneration(response.index().generation());
  ASSIGN_OR_RETURN(IndexInfo index, DecodeIndexInfo(response.index()));
  return ChangeResult{std::move(index), response.deleted_rows()};
}

// Takes the points' data out of `message`.
absl::StatusOr<RowBatch> DecodeRows(v1::Rows& message) {
  RowBatch rows;
  ASSIGN_OR_RETURN(rows.points.spec, DecodeSpec(message.points(), "the result"));
  rows.points.data = Bytes::Own(std::move(*message.mutable_points()->mutable_data()));
  RETURN_IF_ERROR(CheckTensor(rows.points, "the result"));
  if (rows.points.spec.rank() != 2) return absl::InternalError("the server sent no matrix of rows");
  const int64_t count = rows.points.spec.shape[0];
  if (message.has_ids()) {
    ASSIGN_OR_RETURN(const Series ids, DecodeSeries(message.ids(), count, "the result's ids"));
    rows.SetIds(ids);
  }
  ASSIGN_OR_RETURN(rows.attributes, DecodeAttributes(message.attributes(), count));
  return rows;
}

// Gets rows by id. Rows may be of any size, so each batch is sized by the one before it.
class RowGetter {
 public:
  RowGetter(Session& session, const std::string& name, Freshness freshness, CallOptions call,
            Deadline deadline)
      : session_(session),
        name_(name),
        freshness_(freshness),
        call_(std::move(call)),
        deadline_(deadline) {}

  absl::StatusOr<FoundRows> Get(const Series& ids) && {
    int64_t most = ids.rows;
    for (int64_t done = 0, count = std::min(kFirstGetRows, most);;) {
      absl::StatusOr<v1::GetRowsResponse> response = Ask(RowsOf(ids, done, count));
      if (absl::IsResourceExhausted(response.status()) && count > 1) {
        most = count /= 2;
        continue;
      }
      RETURN_IF_ERROR(response.status());
      const auto bytes = static_cast<int64_t>(response->ByteSizeLong());
      RETURN_IF_ERROR(Append(*response));
      done += count;
      if (done == ids.rows) break;
      freshness_ = {.at_generation = response->generation()};
      count = std::clamp(count * kGetBytes / bytes, int64_t{1}, std::min(most, ids.rows - done));
    }
    result_.rows.points.spec.shape[0] = ids.rows;
    result_.rows.points.data = Bytes::Own(std::move(points_));
    RETURN_IF_ERROR(CheckTensor(result_.rows.points, "the result"));
    result_.rows.SetIds(ids);
    result_.rows.attributes = labels_.TakeAttributes();
    return std::move(result_);
  }

 private:
  absl::StatusOr<v1::GetRowsResponse> Ask(const IdList& ids) {
    v1::GetRowsResponse response;
    RETURN_IF_ERROR(session_.Retry(WithDeadline(deadline_, call_), [&](Attempt& attempt) {
      Exchange exchange(attempt, /*keeps=*/false);
      exchange.AddHandle(name_);
      v1::GetRowsRequest request;
      request.set_name(name_);
      EncodeIds(ids, *request.mutable_ids(), "ids", exchange);
      session_.generations().Encode(name_, freshness_, request);
      return exchange.Call(kGetRowsMethod, request, response, nullptr);
    }));
    return response;
  }

  absl::Status Append(v1::GetRowsResponse& response) {
    ASSIGN_OR_RETURN(const RowBatch rows, DecodeRows(*response.mutable_rows()));
    result_.found.insert(result_.found.end(), response.found().begin(), response.found().end());
    result_.generation = response.generation();
    result_.rows.points.spec = rows.points.spec;
    absl::StrAppend(&points_, rows.points.data.view());
    labels_.Add(/*ids=*/std::nullopt, rows.attributes);
    return absl::OkStatus();
  }

  Session& session_;
  const std::string& name_;
  Freshness freshness_;
  const CallOptions call_;
  // All the batches share this.
  const Deadline deadline_;
  FoundRows result_;
  std::string points_;
  JoinedLabels labels_;
};

// The tries of one ScanRows call. A stream that breaks off is taken up where it was.
class Scan {
 public:
  Scan(const std::string& name, const ScanOptions& options, const RowSink& sink)
      : name_(name), options_(options), sink_(sink) {}

  absl::StatusOr<IndexInfo> Try(Attempt& attempt) {
    Session& session = attempt.session;
    v1::ScanRowsRequest request;
    request.set_name(name_);
    request.set_where(options_.where);
    session.generations().Encode(
        name_, index_ ? Freshness{.at_generation = index_->generation} : options_.freshness,
        request);
    std::shared_ptr<Replica> replica;
    if (const std::string server_id = ServerIdOf(name_); !server_id.empty()) {
      ASSIGN_OR_RETURN(replica, session.replicas().Discover(server_id, attempt.deadline));
    }
    received_ = 0;
    const Connection& connection = replica ? replica->connection() : session.balanced();
    RETURN_IF_ERROR(connection.ReceiveEach(
        kScanRowsMethod, request,
        [&](grpc::ByteBuffer& message) {
          absl::Status status = Take(message);
          attempt.repeatable = status.ok();
          return status;
        },
        attempt.deadline));
    if (!index_) return absl::InternalError("the server described no index");
    return *index_;
  }

 private:
  absl::Status Take(grpc::ByteBuffer& message) {
    v1::ScanRowsResponse response;
    RETURN_IF_ERROR(ParseMessage(message, response));
    if (!index_) {
      ASSIGN_OR_RETURN(index_, DecodeIndexInfo(response.index()));
    }
    if (!response.rows().has_points()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const RowBatch rows, DecodeRows(*response.mutable_rows()));
    received_ += rows.points.spec.shape[0];
    if (received_ <= given_) return absl::OkStatus();
    const int64_t unseen = received_ - std::exchange(given_, received_);
    const int64_t first = rows.points.spec.shape[0] - unseen;
    return sink_(*index_, rows.WithLabelsOf(RowsOf(rows.points, first, unseen), first));
  }

  const std::string& name_;
  const ScanOptions& options_;
  const RowSink& sink_;
  std::optional<IndexInfo> index_;
  // How many rows the sink has had, and how many the present stream has brought. A new stream
  // starts from the first row again, and those that the sink has had are skipped.
  int64_t given_ = 0;
  int64_t received_ = 0;
};

}  // namespace

absl::StatusOr<ChangeResult> Client::DeleteRows(const std::string& name, const IdList& ids,
                                                std::optional<uint64_t> if_generation,
                                                const CallOptions& call) const {
  return Delete(*session_, name, if_generation, call, [&](auto& request, Exchange& exchange) {
    EncodeIds(ids, *request.mutable_ids(), "ids", exchange);
  });
}

absl::StatusOr<ChangeResult> Client::DeleteRowsWhere(const std::string& name,
                                                     const std::string& where,
                                                     std::optional<uint64_t> if_generation,
                                                     const CallOptions& call) const {
  return Delete(*session_, name, if_generation, call,
                [&](auto& request, Exchange& /*exchange*/) { request.set_where(where); });
}

absl::StatusOr<FoundRows> Client::GetRows(const std::string& name, const Series& ids,
                                          Freshness freshness, const CallOptions& call) const {
  RETURN_IF_ERROR(CheckIds(ids, "ids"));
  const Deadline deadline = DeadlineAfter(call.timeout);
  // The generation of the first batch may be collected before the last.
  for (int restarts = freshness.at_generation != 0 ? 0 : kGenerationRestarts;; --restarts) {
    auto rows = RowGetter(*session_, name, freshness, call, deadline).Get(ids);
    if (!absl::IsAborted(rows.status()) || restarts == 0) return rows;
  }
}

absl::StatusOr<IndexInfo> Client::ScanRows(const std::string& name, const RowSink& sink,
                                           const ScanOptions& options,
                                           const CallOptions& call) const {
  if (!sink) return Invalid("the sink for the rows is empty");
  Scan scan(name, options, sink);
  return session_->Retry(call, [&](Attempt& attempt) { return scan.Try(attempt); });
}

}  // namespace clserve
