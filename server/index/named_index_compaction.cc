// The background work of a NamedIndex: merging its files, logging checkpoints, and taking up the
// files that other servers have merged.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "server/index/named_index.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

// A load replays the log from its last checkpoint, so one is due after this much.
constexpr uint64_t kEntriesBetweenCheckpoints = 1024;
constexpr size_t kBytesBetweenCheckpoints = 16 * kMiB;
// If the server that made the last change has not compacted after this long, any other does.
constexpr std::chrono::seconds kTakeOverAfter(15);
constexpr std::chrono::seconds kTrimEvery(5);

bool HasLiveRows(const IndexState& state, const stored::SegmentFile& file) {
  return state.LiveRowsIn({file.first_number(), file.end_number()}) > 0;
}

// The first file that `entry` lists and whose live rows `state` still holds in other segments, as
// it does after another server has compacted them. Null if there is none.
const stored::SegmentFile* FileToAdopt(const stored::LogEntry& entry, const IndexState& state) {
  if (!IsChanged(entry)) return nullptr;
  for (const stored::SegmentFile& file : entry.index().files()) {
    const auto is_same_file = [&](const HeldSegment& segment) { return IsListedAs(segment, file); };
    if (std::ranges::none_of(state.segments, is_same_file) && HasLiveRows(state, file))
      return &file;
  }
  return nullptr;
}

absl::Status Overtaken() { return absl::AbortedError("the index has been replaced or unloaded"); }

}  // namespace

absl::StatusOr<ServedIndex::Merged> NamedIndex::Merge(std::span<const HeldSegment> segments,
                                                      const IndexInfo& info) {
  absl::StatusOr<Merged> merged = MergeToFile(segments, info);
  if (!absl::IsResourceExhausted(merged.status())) return merged;
  context_.store.MakeRoom(name_);
  return MergeToFile(segments, info);
}

absl::Status NamedIndex::Install(const Merged& merged, uint64_t origin) {
  return WriteCheckpoint(&merged, origin);
}

absl::Status NamedIndex::WriteCheckpoint(const Merged* merged, uint64_t origin) {
  RightOfWay right_of_way = log_.NewRightOfWay();
  while (true) {
    RETURN_IF_ERROR(AdoptFiles());
    right_of_way.AwaitTurn(UntilStopping());
    RETURN_IF_ERROR(context_.workers.CheckRunning());
    ASSIGN_OR_RETURN(const bool done, TryCheckpoint(merged, origin));
    if (done) return absl::OkStatus();
  }
}

absl::StatusOr<bool> NamedIndex::TryCheckpoint(const Merged* merged, uint64_t origin) {
  const MutexLock following(log_mutex_);
  ASSIGN_OR_RETURN(IndexLog::Attempt attempt, log_.Begin());
  absl::Cleanup end = [&] { log_.End(attempt).IgnoreError(); };
  stored::SegmentFile added;
  if (merged != nullptr) {
    // This syncs, so it comes before the look at the log, to give other writers less time to win.
    ASSIGN_OR_RETURN(std::string name, log_.AddFile(attempt, merged->file->key()));
    added = ListingOf(merged->segment, std::move(name),
                      merged->file->segment()->layout.info.disk_bytes);
  }
  ASSIGN_OR_RETURN(Look look, LookAtDisk(/*to_change=*/true));
  if (!look.stored.is_changed()) return Overtaken();
  ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot, Follow(look, Loading::kNotAllowed));
  if (snapshot == nullptr || snapshot->state.origin != origin || !look.stored.is_changed()) {
    return Overtaken();
  }
  const IndexLog::Head& head = look.stored.head;
  if (head.unfinished || FileToAdopt(head.entry, snapshot->state) != nullptr) return false;

  IndexState state = snapshot->state;
  if (merged != nullptr) RETURN_IF_ERROR(state.Replace(merged->segment, context_.host_budget));
  stored::LogEntry entry;
  for (const HeldSegment& segment : state.segments) {
    if (segment.is_recent()) continue;
    const auto is_same_file = [&](const stored::SegmentFile& file) {
      return IsListedAs(segment, file);
    };
    const auto& files = head.entry.index().files();
    const auto listed = std::ranges::find_if(files, is_same_file);
    if (listed == files.end() && !is_same_file(added))
      return absl::InternalError("a file is not listed");
    *entry.mutable_index()->add_files() = listed == files.end() ? added : *listed;
  }
  ASSIGN_OR_RETURN(const bool appended, AppendCheckpoint(attempt, head, state, std::move(entry)));
  if (!appended) return false;
  std::move(end).Cancel();
  Publish(std::move(state));
  return true;
}

absl::Status NamedIndex::AdoptFiles() {
  while (true) {
    MutexLock following(log_mutex_);
    LoadedSnapshotPtr snapshot = loaded();
    const stored::SegmentFile* next =
        snapshot == nullptr ? nullptr : FileToAdopt(head_.entry, snapshot->state);
    if (next == nullptr) return absl::OkStatus();
    const stored::SegmentFile listed = *next;
    following.Unlock();
    const absl::StatusOr<HeldSegment> segment =
        ReplaySharing(nullptr, UntilStopping()).LoadFile(listed, snapshot->info);
    if (segment.ok()) RETURN_IF_ERROR(Prepare(*segment, snapshot->info));
    following.Lock();

    // A later compaction may have replaced this file too while it was being loaded.
    if (!segment.ok()) RETURN_IF_ERROR(FollowOrUnload().status());
    snapshot = loaded();
    next = snapshot == nullptr ? nullptr : FileToAdopt(head_.entry, snapshot->state);
    if (next == nullptr || next->name() != listed.name()) continue;
    RETURN_IF_ERROR(segment.status());
    IndexState state = snapshot->state;
    RETURN_IF_ERROR(state.Replace(*segment, context_.host_budget));
    Publish(std::move(state));
  }
}

absl::StatusOr<ServedIndex::NextTidying> NamedIndex::Tidy() {
  if (loaded() == nullptr) return NextTidying::kAfterChange;
  MutexLock following(log_mutex_);
  ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot, FollowOrUnload());
  if (snapshot == nullptr || stamp_ != 0) return NextTidying::kAfterChange;
  const IndexLog::Head head = head_;
  const bool wrote_last = own_generation_ == snapshot->info.generation;
  following.Unlock();
  RETURN_IF_ERROR(AdoptFiles());
  if (wrote_last) return CompactAndTrim(head, snapshot->state);
  if (TimeSinceChange() < kTakeOverAfter) return NextTidying::kSoon;
  // A server that only searches may have the directory read-only.
  const absl::StatusOr<NextTidying> next = CompactAndTrim(head, snapshot->state);
  return absl::IsFailedPrecondition(next.status()) ? NextTidying::kAfterChange : next;
}

absl::StatusOr<ServedIndex::NextTidying> NamedIndex::CompactAndTrim(const IndexLog::Head& head,
                                                                    const IndexState& state) {
  MutexLock lock(mutex_);
  const bool trims = Clock::now() - last_trim_ >= kTrimEvery;
  if (trims) last_trim_ = Clock::now();
  lock.Unlock();
  // Once the last entry is older than a generation's lifetime, one more trim removes all that is
  // left to remove, and no further round is needed.
  const bool is_last_trim =
      trims && head.entry.unix_seconds() + kGenerationLifetime.count() < std::time(nullptr);
  if (trims) RETURN_IF_ERROR(log_.Trim());

  const stored::Manifest& index = head.entry.index();
  const uint64_t entries = head.number - index.checkpoint();
  const bool log_is_long =
      entries >= kEntriesBetweenCheckpoints || index.change_bytes() >= kBytesBetweenCheckpoints;
  ASSIGN_OR_RETURN(const NextTidying next, CompactIfDue(/*settle_newest=*/log_is_long));
  if (next == NextTidying::kNow) return next;
  const auto is_dead = [&](const stored::SegmentFile& file) { return !HasLiveRows(state, file); };
  if (log_is_long || (next == NextTidying::kAfterChange && entries > 0) ||
      std::ranges::any_of(index.files(), is_dead)) {
    RETURN_IF_ERROR(WriteCheckpoint(nullptr, state.origin));
    return NextTidying::kSoon;
  }
  return is_last_trim ? next : NextTidying::kSoon;
}

}  // namespace clserve
