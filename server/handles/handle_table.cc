#include "server/handles/handle_table.h"

namespace clserve {
namespace {

// Bounds the memory of the table itself, which no budget counts.
constexpr size_t kMaxHandles = 250'000;
constexpr double kMaxLeaseSeconds = 7 * 24 * 3600;

const char* NounFor(const HandleTable::Content& content) {
  constexpr const char* kNouns[] = {"a tensor", "an index", "an upload that still has a gap"};
  return kNouns[content.index()];
}

}  // namespace

const TensorSpec& HandleTable::Entry::spec() const {
  if (const auto* index = std::get_if<BuiltIndex>(&content)) return index->info.points;
  if (const auto* value = std::get_if<ValuePtr>(&content)) return (*value)->spec();
  return std::get<std::shared_ptr<PartialUpload>>(content)->spec();
}

absl::StatusOr<Duration> HandleTable::LeaseFor(double lease_seconds) const {
  if (lease_seconds == 0) return default_lease_;
  if (lease_seconds > 0 && lease_seconds <= kMaxLeaseSeconds) return Duration(lease_seconds);
  return Invalid("lease_seconds is ", lease_seconds, "; it must be from 0 (the default) to ",
                 kMaxLeaseSeconds);
}

absl::StatusOr<std::string> HandleTable::Add(Entry entry) {
  std::string handle = ids_.NewId();
  const std::lock_guard lock(mutex_);
  if (slots_.size() >= kMaxHandles) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server holds its limit of ", kMaxHandles, " handles; release some"));
  }
  slots_.emplace(handle, Slot{std::move(entry), Clock::now()});
  return handle;
}

absl::StatusOr<HandleTable::Slot*> HandleTable::Use(absl::string_view handle) {
  const Clock::time_point now = Clock::now();
  const auto found = slots_.find(handle);
  if (found == slots_.end() || found->second.Expired(now)) return ids_.Unknown("handle", handle);
  found->second.last_use = now;
  return &found->second;
}

absl::StatusOr<HandleTable::Entry> HandleTable::Find(absl::string_view handle) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const Slot* slot, Use(handle));
  return slot->entry;
}

template <typename T>
absl::StatusOr<T> HandleTable::FindAs(absl::string_view handle) {
  ASSIGN_OR_RETURN(Entry entry, Find(handle));
  if (T* content = std::get_if<T>(&entry.content)) return std::move(*content);
  const bool unfinished = std::holds_alternative<std::shared_ptr<PartialUpload>>(entry.content);
  return absl::Status(
      unfinished ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kInvalidArgument,
      absl::StrCat("handle '", handle, "' holds ", NounFor(entry.content), ", not ", NounFor(T{})));
}

absl::StatusOr<ValuePtr> HandleTable::FindValue(absl::string_view handle) {
  return FindAs<ValuePtr>(handle);
}

absl::StatusOr<BuiltIndex> HandleTable::FindIndex(absl::string_view handle) {
  return FindAs<BuiltIndex>(handle);
}

absl::StatusOr<std::shared_ptr<PartialUpload>> HandleTable::FindUpload(absl::string_view handle) {
  return FindAs<std::shared_ptr<PartialUpload>>(handle);
}

absl::Status HandleTable::CompleteUpload(absl::string_view handle, ValuePtr value) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, Use(handle));
  slot->entry.content = std::move(value);
  return absl::OkStatus();
}

absl::Status HandleTable::Release(absl::string_view handle) {
  // Freeing a large value takes a while, so it happens after the lock is let go.
  Content released;
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, Use(handle));
  released = std::move(slot->entry.content);
  slots_.erase(handle);
  return absl::OkStatus();
}

void HandleTable::ReleaseExpired() {
  std::vector<Content> released;
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (auto next = slots_.begin(); next != slots_.end();) {
    const auto slot = next++;
    if (!slot->second.Expired(now)) continue;
    released.push_back(std::move(slot->second.entry.content));
    slots_.erase(slot);
  }
}

size_t HandleTable::size() const {
  const std::lock_guard lock(mutex_);
  return slots_.size();
}

}  // namespace clserve
