#include "server/handles/handle_table.h"

#include <algorithm>

namespace clserve {
namespace {

constexpr size_t kMaxHandles = 250'000;
// The host memory of a handle besides its data: the slot, the value and the driver's record of a
// buffer. With PoCL they take 2.4 KiB.
constexpr size_t kOverheadBytes = 4 * kKiB;
// An account's first handles are not counted, so that others cannot leave it unable to make any.
constexpr size_t kUncountedHandles = 256;

bool IsUnfinished(const HandleTable::Content& content) {
  return std::holds_alternative<std::shared_ptr<PartialUpload>>(content);
}

// Makes each copy of the pointer in `content` keep `companion` alive too.
void TieTo(HandleTable::Content& content, std::shared_ptr<const void> companion) {
  const auto tie = [&]<typename Pointer>(Pointer& pointer) {
    const auto both = std::make_shared<std::pair<std::shared_ptr<const void>, Pointer>>(
        std::move(companion), pointer);
    pointer = Pointer(both, pointer.get());
  };
  std::visit(tie, content);
}

const char* NounFor(const HandleTable::Content& content) {
  constexpr const char* kNouns[] = {"a tensor", "an index", "an upload that still has a gap"};
  return kNouns[content.index()];
}

}  // namespace

TensorSpec HandleTable::Entry::spec() const {
  if (const auto* index = std::get_if<std::shared_ptr<UnnamedIndex>>(&content))
    return (*index)->info().points;
  if (const auto* value = std::get_if<ValuePtr>(&content)) return (*value)->spec();
  return std::get<std::shared_ptr<PartialUpload>>(content)->spec();
}

HandleTable::HandleTable(const IdIssuer& ids, Budget& host_budget, const Options& options)
    : ids_(ids),
      host_budget_(host_budget),
      options_(options),
      // Overhead may take half of the budget, and leaves the rest to data.
      max_handles_(
          std::clamp(host_budget.limit() / 2 / kOverheadBytes, kUncountedHandles, kMaxHandles)) {}

absl::StatusOr<Duration> HandleTable::LeaseFor(double lease_seconds) const {
  if (lease_seconds == 0) return std::min(options_.default_lease, options_.max_lease);
  if (lease_seconds > 0 && lease_seconds <= options_.max_lease.count())
    return Duration(lease_seconds);
  return Invalid("lease_seconds is ", lease_seconds, "; it must be from 0 (the default) to ",
                 options_.max_lease.count(), " (--max-lease)");
}

absl::StatusOr<std::string> HandleTable::Add(Entry entry, const std::shared_ptr<Account>& account) {
  auto slot =
      std::make_unique<Slot>(Slot{std::make_shared<Charge>(Charge{account}), std::move(entry)});
  std::optional<Budget::Lease> counted = account->handles.TryReserve(1);
  if (!counted) {
    return absl::ResourceExhaustedError(absl::StrCat("this token holds its share of ",
                                                     account->handles.limit(),
                                                     " handles (--token-share); release some"));
  }
  slot->account_handle = *std::move(counted);
  if (!std::holds_alternative<std::shared_ptr<UnnamedIndex>>(slot->entry.content)) {
    ASSIGN_OR_RETURN(slot->charge->bytes, account->value_bytes.Reserve(slot->entry.spec().bytes()));
  }
  TieTo(slot->entry.content, slot->charge);
  if (account->handles.used() > kUncountedHandles) {
    ASSIGN_OR_RETURN(slot->overhead, host_budget_.Reserve(kOverheadBytes));
  }

  std::string handle = ids_.NewId();
  const MutexLock lock(mutex_);
  if (slots_.size() >= max_handles_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server holds its limit of ", max_handles_, " handles; release some"));
  }
  Renew(*slot, Clock::now());
  slots_.emplace(handle, std::move(slot));
  return handle;
}

void HandleTable::Renew(Slot& slot, Clock::time_point now) {
  const Duration lease = IsUnfinished(slot.entry.content)
                             ? std::min(slot.entry.lease, options_.upload_timeout)
                             : slot.entry.lease;
  slot.expiry = now + std::chrono::duration_cast<Clock::duration>(lease);
  earliest_expiry_ = std::min(earliest_expiry_, slot.expiry);
}

absl::StatusOr<HandleTable::Slot*> HandleTable::Use(absl::string_view handle) {
  const Clock::time_point now = Clock::now();
  const auto found = slots_.find(handle);
  if (found == slots_.end() || now > found->second->expiry) return ids_.Unknown("handle", handle);
  Slot& slot = *found->second;
  if (!IsUnfinished(slot.entry.content)) Renew(slot, now);
  return &slot;
}

absl::StatusOr<HandleTable::Entry> HandleTable::Find(absl::string_view handle) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Slot* slot, Use(handle));
  return slot->entry;
}

template <typename T>
absl::StatusOr<T> HandleTable::FindAs(absl::string_view handle) {
  ASSIGN_OR_RETURN(Entry entry, Find(handle));
  if (T* content = std::get_if<T>(&entry.content)) return std::move(*content);
  return absl::Status(
      IsUnfinished(entry.content) ? absl::StatusCode::kFailedPrecondition
                                  : absl::StatusCode::kInvalidArgument,
      absl::StrCat("handle '", handle, "' holds ", NounFor(entry.content), ", not ", NounFor(T{})));
}

absl::StatusOr<ValuePtr> HandleTable::FindValue(absl::string_view handle) {
  return FindAs<ValuePtr>(handle);
}

absl::StatusOr<std::shared_ptr<UnnamedIndex>> HandleTable::FindIndex(absl::string_view handle) {
  return FindAs<std::shared_ptr<UnnamedIndex>>(handle);
}

absl::StatusOr<std::shared_ptr<PartialUpload>> HandleTable::FindUpload(absl::string_view handle) {
  return FindAs<std::shared_ptr<PartialUpload>>(handle);
}

absl::Status HandleTable::RenewUpload(absl::string_view handle) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, Use(handle));
  Renew(*slot, Clock::now());
  return absl::OkStatus();
}

absl::Status HandleTable::CompleteUpload(absl::string_view handle, ValuePtr value) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, Use(handle));
  slot->entry.content = std::move(value);
  TieTo(slot->entry.content, slot->charge);
  Renew(*slot, Clock::now());
  return absl::OkStatus();
}

absl::Status HandleTable::Release(absl::string_view handle) {
  std::unique_ptr<Slot> released;
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(Use(handle).status());
  released = std::move(slots_.extract(handle).mapped());
  return absl::OkStatus();
}

void HandleTable::ReleaseExpired() {
  std::vector<std::unique_ptr<Slot>> released;
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (now <= earliest_expiry_) return;
  earliest_expiry_ = Clock::time_point::max();
  for (auto next = slots_.begin(); next != slots_.end();) {
    const auto slot = next++;
    if (now > slot->second->expiry) {
      released.push_back(std::move(slots_.extract(slot).mapped()));
    } else {
      earliest_expiry_ = std::min(earliest_expiry_, slot->second->expiry);
    }
  }
}

size_t HandleTable::size() const {
  const MutexLock lock(mutex_);
  return slots_.size();
}

}  // namespace clserve
