#include "server/rpc/methods/index_upload.h"

#include "proto/wire.h"
#include "server/rpc/methods/index_creation.h"

namespace clserve {
namespace {

// The points of an unnamed index go to a device or to the host if their size is known and there is
// room. All others go straight to a file. IndexCreation moves them there if they leave no room for
// the rest of the index.
class IndexUpload {
 public:
  IndexUpload(v1::UploadRequest& first, std::vector<Bytes> data, Call& call, Services& services)
      : header_(first.header()),
        call_(call),
        services_(services),
        creation_(std::make_shared<v1::CreateIndexRequest>(
                      std::move(*first.mutable_header()->mutable_create_index())),
                  call, services),
        data_(std::move(data)),
        ids_(std::move(*first.mutable_ids())) {}

  Task<> Run() {
    CO_ASSIGN_OR_RETURN(spec_, DecodeSpec(header_, "header"));
    if (header_.open_ended() &&
        (spec_.rank() != 2 || spec_.shape[0] != 0 || header_.has_shared())) {
      co_return Invalid("header.open_ended goes with the shape [0, d], and without shared");
    }
    CO_RETURN_IF_ERROR(co_await creation_.Check(spec_, header_.open_ended()));
    // Even if an earlier try has made the index, the client expects its whole stream to be read.
    if (!creation_.is_made()) CO_RETURN_IF_ERROR(co_await ChoosePlace());
    CO_RETURN_IF_ERROR(co_await Receive());
    if (in_memory_ != nullptr) {
      co_await ResumeOn(services_.pool);
      CO_ASSIGN_OR_RETURN(ValuePtr points,
                          std::exchange(in_memory_, nullptr)->EndStripe(received_));
      CO_RETURN_IF_ERROR(co_await creation_.MakeFromValue(std::move(points), /*is_kept=*/true));
    } else if (!creation_.is_made()) {
      CO_RETURN_IF_ERROR(co_await creation_.MakeFromFile());
    }
    v1::UploadResponse response;
    co_return co_await creation_.Reply(response, *response.mutable_index());
  }

 private:
  Task<> ChoosePlace() {
    CO_ASSIGN_OR_RETURN(Device* const device, services_.scheduler.RoomiestDevice(header_.device()));
    if (!creation_.is_named() && !header_.open_ended()) {
      co_await ResumeOn(services_.pool);
      absl::StatusOr<std::shared_ptr<PartialUpload>> upload = PartialUpload::Create(*device, spec_);
      if (!absl::IsResourceExhausted(upload.status())) {
        CO_ASSIGN_OR_RETURN(in_memory_, std::move(upload));
        co_return absl::OkStatus();
      }
    }
    co_return co_await creation_.StartFile();
  }

  Task<> Receive() {
    v1::UploadRequest next;
    for (bool more = true; more;) {
      CO_RETURN_IF_ERROR(co_await StoreMessage());
      CO_ASSIGN_OR_RETURN(more, co_await call_.ReadNext(next, data_));
      if (next.start_case() != v1::UploadRequest::START_NOT_SET) {
        co_return Invalid("only the first message of an upload may have a header or a stripe");
      }
      ids_ = std::exchange(*next.mutable_ids(), {});
    }
    // No size says whether these rows are all of them.
    if (header_.open_ended()) co_return co_await call_.ConfirmEndOfStream();
    if (received_ == spec_.bytes()) co_return absl::OkStatus();
    co_return Invalid("the upload ended after ", received_, " bytes, but announced ",
                      spec_.bytes());
  }

  Task<> StoreMessage() {
    const size_t offset = received_;
    for (const Bytes& chunk : data_) received_ += chunk.size();
    if (!header_.open_ended()) {
      if (!ids_.empty()) co_return Invalid("ids is set, which needs header.open_ended");
      if (received_ > spec_.bytes()) {
        co_return Invalid("the upload has sent ", received_, " bytes, but announced ",
                          spec_.bytes());
      }
    }
    if (creation_.is_made() || (data_.empty() && ids_.empty())) co_return absl::OkStatus();
    if (in_memory_ == nullptr) {
      co_return co_await creation_.Append(std::move(data_), Bytes::Own(std::move(ids_)));
    }
    if (in_memory_->writes_may_wait()) co_await ResumeOn(services_.pool);
    co_return in_memory_->Write(offset, data_);
  }

  const v1::UploadHeader& header_;
  Call& call_;
  Services& services_;
  IndexCreation creation_;
  TensorSpec spec_;
  std::shared_ptr<PartialUpload> in_memory_;
  size_t received_ = 0;
  // Of the message last read.
  std::vector<Bytes> data_;
  std::string ids_;
};

}  // namespace

Task<> UploadIndex(v1::UploadRequest& first, std::vector<Bytes> data, Call& call,
                   Services& services) {
  if (first.header().create_index().has_points()) {
    co_return Invalid("header.create_index.points is set; the upload itself is the points");
  }
  IndexUpload upload(first, std::move(data), call, services);
  co_return co_await upload.Run();
}

}  // namespace clserve
