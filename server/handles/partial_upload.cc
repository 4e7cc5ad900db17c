#include "server/handles/partial_upload.h"

#include "common/arithmetic.h"

namespace clserve {

absl::StatusOr<std::shared_ptr<PartialUpload>> PartialUpload::Create(Device& device,
                                                                     TensorSpec spec) {
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, device.BorrowQueue());
  ASSIGN_OR_RETURN(ValueBuilder builder,
                   ValueBuilder::Create(*queue, std::move(spec),
                                        std::min(device.facts().max_buffer_bytes,
                                                 device.reservations().UnreservedBytes())));
  auto upload = std::make_shared<PartialUpload>(device, std::move(builder));
  if (upload->on_device_ && upload->spec_.bytes() > 0) RegisterEvictable(device, upload);
  return upload;
}

absl::Status PartialUpload::Claim(uint64_t offset, uint64_t size) {
  constexpr size_t kMaxStripes = 65536;
  if (!RangeFits(offset, size, spec().bytes())) {
    return Invalid("stripe is ", size, " bytes at offset ", offset, "; it must lie within the ",
                   spec().bytes(), " bytes of ", spec().ToString());
  }
  if (size == 0) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (claimed_.size() >= kMaxStripes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an upload may have at most ", kMaxStripes, " stripes"));
  }
  const auto after = claimed_.lower_bound(offset + size);
  if (after != claimed_.begin() && std::prev(after)->second > offset) {
    return Invalid("stripe is ", size, " bytes at offset ", offset, ", which overlaps the one at ",
                   std::prev(after)->first, "; each byte must be sent once");
  }
  claimed_[offset] = offset + size;
  return absl::OkStatus();
}

absl::Status PartialUpload::Write(size_t offset, std::span<const Bytes> pieces) {
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, device_.BorrowQueue());
  Touch();
  const std::shared_lock lock(builder_mutex_);
  // Only an empty stripe can outlast those that complete the value.
  if (!builder_) return absl::OkStatus();
  RETURN_IF_ERROR(pieces.size() == 1 ? builder_->Write(*queue, offset, pieces[0])
                                     : builder_->Gather(*queue, offset, pieces));
  return queue->Finish();
}

absl::StatusOr<ValuePtr> PartialUpload::EndStripe(size_t size) {
  {
    const MutexLock lock(mutex_);
    missing_ -= size;
    if (missing_ > 0) return nullptr;
  }
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, device_.BorrowQueue());
  const std::lock_guard lock(builder_mutex_);
  if (!builder_) return nullptr;
  ASSIGN_OR_RETURN(const ValuePtr value, builder_->Build(*queue));
  builder_.reset();
  return value->Keep(*queue);
}

void PartialUpload::Evict(CommandQueue& queue) {
  const std::lock_guard lock(builder_mutex_);
  if (!builder_ || !on_device_) return;
  absl::StatusOr<ValueBuilder> on_host = ValueBuilder::Create(queue, spec_, /*device_limit=*/0);
  // With nowhere to go, the upload stays.
  if (!on_host.ok() || !on_host->Write(queue, 0, builder_->buffer(), spec_.bytes()).ok() ||
      !queue.Finish().ok()) {
    return;
  }
  builder_ = *std::move(on_host);
  on_device_ = false;
}

}  // namespace clserve
