#include "server/rpc/methods/index_upload.h"

#include "proto/wire.h"
#include "server/rpc/methods/row_intake.h"

namespace clserve {
namespace {

// The points go to a device or to the host if their size is known, the intake wants them there and
// there is room. All others go straight to a file.
class IndexUpload {
 public:
  IndexUpload(v1::UploadRequest& first, std::vector<Bytes> data, RowIntake& intake, Call& call,
              Services& services)
      : first_(first),
        header_(first.header()),
        call_(call),
        services_(services),
        intake_(intake),
        data_(std::move(data)) {}

  Task<> Run() {
    CO_ASSIGN_OR_RETURN(spec_, DecodeSpec(header_, "header"));
    if (header_.open_ended() &&
        (spec_.rank() != 2 || spec_.shape[0] != 0 || header_.has_shared())) {
      co_return Invalid("header.open_ended goes with the shape [0, d], and without shared");
    }
    CO_RETURN_IF_ERROR(co_await intake_.Check(spec_, header_.open_ended()));
    // Even if an earlier try has made the change, the client expects its whole stream to be read.
    if (!intake_.is_made()) CO_RETURN_IF_ERROR(co_await ChoosePlace());
    CO_RETURN_IF_ERROR(co_await Receive());
    if (in_memory_ != nullptr) {
      co_await ResumeOn(services_.pool);
      CO_ASSIGN_OR_RETURN(ValuePtr points,
                          std::exchange(in_memory_, nullptr)->EndStripe(received_));
      CO_RETURN_IF_ERROR(co_await intake_.TakeValue(std::move(points), /*is_kept=*/true));
    } else if (!intake_.is_made()) {
      CO_RETURN_IF_ERROR(co_await intake_.TakeFile());
    }
    co_return co_await intake_.ReplyToUpload();
  }

 private:
  Task<> ChoosePlace() {
    CO_ASSIGN_OR_RETURN(Device* const device, services_.scheduler.RoomiestDevice(header_.device()));
    if (intake_.wants_value() && !header_.open_ended()) {
      co_await ResumeOn(services_.pool);
      absl::StatusOr<std::shared_ptr<PartialUpload>> upload = PartialUpload::Create(*device, spec_);
      if (!absl::IsResourceExhausted(upload.status())) {
        CO_ASSIGN_OR_RETURN(in_memory_, std::move(upload));
        co_return absl::OkStatus();
      }
    }
    co_return co_await intake_.StartFile();
  }

  Task<> Receive() {
    v1::UploadRequest next;
    CO_RETURN_IF_ERROR(co_await StoreMessage(first_));
    while (true) {
      CO_ASSIGN_OR_RETURN(const bool more, co_await call_.ReadNext(next, data_));
      if (!more) break;
      if (next.start_case() != v1::UploadRequest::START_NOT_SET) {
        co_return Invalid("only the first message of an upload may have a header or a stripe");
      }
      CO_RETURN_IF_ERROR(co_await StoreMessage(next));
    }
    // An open-ended upload announces no size, so only the stream itself can tell whether it broke
    // off.
    if (header_.open_ended()) co_return co_await call_.ConfirmEndOfStream();
    if (received_ == spec_.bytes()) co_return absl::OkStatus();
    co_return Invalid("the upload ended after ", received_, " bytes, but announced ",
                      spec_.bytes());
  }

  Task<> StoreMessage(v1::UploadRequest& message) {
    std::string ids = std::move(*message.mutable_ids());
    const size_t offset = received_;
    for (const Bytes& chunk : data_) received_ += chunk.size();
    if (!header_.open_ended()) {
      if (!ids.empty()) co_return Invalid("ids is set, which needs header.open_ended");
      if (received_ > spec_.bytes()) {
        co_return Invalid("the upload has sent ", received_, " bytes, but announced ",
                          spec_.bytes());
      }
    }
    if (intake_.is_made()) co_return absl::OkStatus();
    if (message.has_labels()) CO_RETURN_IF_ERROR(co_await intake_.AddLabels(message.labels()));
    if (data_.empty() && ids.empty()) co_return absl::OkStatus();
    if (in_memory_ == nullptr) {
      co_return co_await intake_.Append(std::move(data_), Bytes::Own(std::move(ids)));
    }
    if (in_memory_->writes_may_wait()) co_await ResumeOn(services_.pool);
    co_return in_memory_->Write(offset, data_);
  }

  v1::UploadRequest& first_;
  const v1::UploadHeader& header_;
  Call& call_;
  Services& services_;
  RowIntake& intake_;
  TensorSpec spec_;
  std::shared_ptr<PartialUpload> in_memory_;
  size_t received_ = 0;
  // The data of the message that was read last.
  std::vector<Bytes> data_;
};

}  // namespace

Task<> UploadIndex(v1::UploadRequest& first, std::vector<Bytes> data, Call& call,
                   Services& services) {
  v1::UploadHeader& header = *first.mutable_header();
  if (header.has_create_index() && header.has_upsert()) {
    co_return Invalid("header has both create_index and upsert; give one of them");
  }
  if (header.create_index().has_points() || header.upsert().has_points()) {
    co_return Invalid("header.", header.has_upsert() ? "upsert" : "create_index",
                      ".points is set; the upload itself is the points");
  }
  const auto take = []<typename Request>(Request* request) {
    return std::make_shared<const Request>(std::move(*request));
  };
  const std::unique_ptr<RowIntake> intake =
      header.has_upsert() ? MakeUpsert(take(header.mutable_upsert()), call, services)
                          : MakeIndexCreation(take(header.mutable_create_index()), call, services);
  IndexUpload upload(first, std::move(data), *intake, call, services);
  co_return co_await upload.Run();
}

}  // namespace clserve
