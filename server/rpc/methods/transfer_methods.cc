// Upload, Download, Describe and Release.
#include "clserve/v1/transfer.pb.h"
#include "common/arithmetic.h"
#include "proto/wire.h"
#include "server/rpc/call_support.h"
#include "server/rpc/methods/index_upload.h"
#include "server/rpc/methods/methods.h"

namespace clserve {
namespace {

// With its framing, well under the 4 MiB that a stock client accepts.
constexpr size_t kDownloadChunkBytes = 2 * kMiB;

absl::StatusOr<Bytes> FindSharedRange(const v1::SharedRange& range, size_t needed,
                                      Services& services) {
  if (range.size() < needed) {
    return Invalid("shared.size is ", range.size(), "; the data takes ", needed);
  }
  return services.regions.Find(range.region(), range.offset(), needed, "shared");
}

// One Upload stream.
class UploadCall {
 public:
  UploadCall(Call& call, Services& services)
      : call_(call), services_(services), handles_(call, services) {}

  Task<> Run() {
    CO_ASSIGN_OR_RETURN(const bool started, co_await call_.ReadNext(first_, data_));
    if (!started || first_.start_case() == v1::UploadRequest::START_NOT_SET) {
      co_return Invalid("the first message of an upload must have a header or a stripe");
    }
    co_await ResumeOn(services_.pool);
    if (first_.has_header()) co_return co_await StartValue(first_.header());
    CO_RETURN_IF_ERROR(co_await FillStripe(first_.stripe()));
    co_return co_await handles_.Reply(call_, response_);
  }

 private:
  Task<> StartValue(const v1::UploadHeader& header) {
    CO_ASSIGN_OR_RETURN(const TensorSpec spec, DecodeSpec(header, "header"));
    CO_ASSIGN_OR_RETURN(const Duration lease, services_.handles.LeaseFor(header.lease_seconds()));
    const bool is_for_index = header.has_create_index() || header.has_upsert();
    if (header.striped() && (header.has_shared() || is_for_index || !data_.empty())) {
      co_return Invalid("header.striped goes without data, shared, create_index and upsert");
    }
    if (header.has_shared()) CO_RETURN_IF_ERROR(AddShared(header.shared(), spec.bytes()));
    if (is_for_index) {
      co_return co_await UploadIndex(first_, std::move(data_), call_, services_);
    }
    if (header.open_ended())
      co_return Invalid("header.open_ended needs header.create_index or header.upsert");
    CO_ASSIGN_OR_RETURN(Device* const device, services_.scheduler.RoomiestDevice(header.device()));
    CO_RETURN_IF_ERROR(handles_.Expect(spec.bytes()));
    CO_ASSIGN_OR_RETURN(upload_, PartialUpload::Create(*device, spec));
    HandleTable::Entry entry{upload_, lease};
    if (!header.striped() || spec.bytes() == 0) {
      CO_ASSIGN_OR_RETURN(entry.content, co_await Receive(0, spec.bytes()));
    }
    CO_RETURN_IF_ERROR(AddHandle(entry));
    co_return co_await handles_.Reply(call_, response_);
  }

  Task<> FillStripe(const v1::UploadStripe& stripe) {
    CO_ASSIGN_OR_RETURN(upload_, services_.handles.FindUpload(stripe.handle()));
    // From here on, a failure ends the whole upload.
    handles_.Adopt(stripe.handle());
    if (stripe.has_shared()) CO_RETURN_IF_ERROR(AddShared(stripe.shared(), stripe.size()));
    CO_ASSIGN_OR_RETURN(const ValuePtr value, co_await Receive(stripe.offset(), stripe.size()));
    if (value) CO_RETURN_IF_ERROR(services_.handles.CompleteUpload(stripe.handle(), value));
    CO_ASSIGN_OR_RETURN(const HandleTable::Entry entry, services_.handles.Find(stripe.handle()));
    response_.set_handle(stripe.handle());
    EncodeHandleInfo(stripe.handle(), entry, *response_.mutable_info());
    co_return absl::OkStatus();
  }

  // Writes the rest of the stream to a range, and returns the value if that completes it.
  Task<absl::StatusOr<ValuePtr>> Receive(uint64_t offset, uint64_t size) {
    CO_RETURN_IF_ERROR(upload_->Claim(offset, size));
    size_t received = 0;
    v1::UploadRequest next;
    for (bool more = true; more;) {
      const size_t start = received;
      for (const Bytes& piece : data_) received += piece.size();
      if (received > size) {
        co_return Invalid("the upload has sent ", received, " bytes, but announced ", size);
      }
      // A stripe renews its handle as it goes, and stops if that is gone.
      if (first_.has_stripe()) {
        CO_RETURN_IF_ERROR(services_.handles.RenewUpload(first_.stripe().handle()));
      }
      if (!data_.empty()) CO_RETURN_IF_ERROR(upload_->Write(offset + start, data_));
      if (!first_.ids().empty() || !next.ids().empty()) {
        co_return Invalid("ids is set, which needs header.open_ended");
      }
      if (first_.has_labels() || next.has_labels()) {
        co_return Invalid("labels is set, which needs header.create_index or header.upsert");
      }
      CO_ASSIGN_OR_RETURN(more, co_await call_.ReadNext(next, data_));
      if (next.start_case() != v1::UploadRequest::START_NOT_SET) {
        co_return Invalid("only the first message of an upload may have a header or a stripe");
      }
      // The bytes are in the cache of the thread that read them, so it writes them if it can.
      if (more && upload_->writes_may_wait()) co_await ResumeOn(services_.pool);
    }
    if (received < size) {
      co_return Invalid("the upload ended after ", received, " bytes, but announced ", size);
    }
    co_return upload_->EndStripe(size);
  }

  absl::Status AddShared(const v1::SharedRange& range, size_t bytes) {
    ASSIGN_OR_RETURN(data_.emplace_back(), FindSharedRange(range, bytes, services_));
    return absl::OkStatus();
  }

  absl::Status AddHandle(const HandleTable::Entry& entry) {
    ASSIGN_OR_RETURN(*response_.mutable_handle(), handles_.Add(entry));
    EncodeHandleInfo(response_.handle(), entry, *response_.mutable_info());
    return absl::OkStatus();
  }

  Call& call_;
  Services& services_;
  NewHandles handles_;
  v1::UploadRequest first_;
  // The data of the message that was read last.
  std::vector<Bytes> data_;
  std::shared_ptr<PartialUpload> upload_;
  v1::UploadResponse response_;
};

Task<> Upload(Call& call, Services& services) {
  UploadCall upload(call, services);
  co_return co_await upload.Run();
}

Task<> Download(Call& call, Services& services) {
  v1::DownloadRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  CO_ASSIGN_OR_RETURN(const ValuePtr value, services.handles.FindValue(request.handle()));
  const size_t total = value->spec().bytes();
  const size_t offset = request.offset();
  const size_t size = request.has_size() ? request.size() : total - std::min(offset, total);
  if (!RangeFits(offset, size, total)) {
    co_return Invalid("offset and size are ", offset, " and ", size, "; they must lie within the ",
                      total, " bytes of ", value->spec().ToString());
  }
  v1::DownloadResponse response;
  CO_ASSIGN_OR_RETURN(const HandleTable::Entry entry, services.handles.Find(request.handle()));
  EncodeHandleInfo(request.handle(), entry, *response.mutable_info());

  if (request.has_shared()) {
    CO_ASSIGN_OR_RETURN(const Bytes target, FindSharedRange(request.shared(), size, services));
    co_await ResumeOn(services.pool);
    CO_RETURN_IF_ERROR(services.scheduler.ReadValue(*value, offset, target));
    co_return co_await call.Reply(response);
  }

  // gRPC may still hold one chunk while the next is filled.
  CO_RETURN_IF_ERROR(call.ReserveReply(0, 2 * std::min(size, kDownloadChunkBytes)));
  size_t sent = 0;
  do {
    co_await ResumeOn(services.pool);
    const Bytes chunk = Bytes::Allocate(std::min(size - sent, kDownloadChunkBytes));
    CO_RETURN_IF_ERROR(services.scheduler.ReadValue(*value, offset + sent, chunk));
    CO_RETURN_IF_ERROR(co_await call.Write(response, chunk));
    response.Clear();
    sent += chunk.size();
    // A long download counts as use. It goes on even if the handle has been released.
    services.handles.Find(request.handle()).IgnoreError();
  } while (sent < size);
  co_return absl::OkStatus();
}

absl::Status Describe(const v1::DescribeRequest& request, v1::DescribeResponse& response,
                      Call& /*call*/, Services& services) {
  absl::Status status;
  for (const std::string& handle : request.handles()) {
    const absl::StatusOr<HandleTable::Entry> entry = services.handles.Find(handle);
    if (entry.ok()) EncodeHandleInfo(handle, *entry, *response.add_handles());
    status.Update(entry.status());
  }
  return status;
}

absl::Status Release(const v1::ReleaseRequest& request, v1::ReleaseResponse& /*response*/,
                     Call& /*call*/, Services& services) {
  absl::Status status;
  for (const std::string& handle : request.handles()) {
    status.Update(services.handles.Release(handle));
  }
  return status;
}

}  // namespace

std::vector<Method> TransferMethods() {
  return {
      {ComputePath("Upload"), Upload},
      {ComputePath("Download"), Download},
      {ComputePath("Describe"), AnswerAtOnce<v1::DescribeRequest, v1::DescribeResponse, Describe>,
       CallKind::kLease},
      {ComputePath("Release"), AnswerAtOnce<v1::ReleaseRequest, v1::ReleaseResponse, Release>,
       CallKind::kLease},
  };
}

}  // namespace clserve
