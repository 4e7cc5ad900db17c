// The background work of a ServedIndex.
#include <algorithm>

#include "server/base/log.h"
#include "server/index/load_jobs.h"
#include "server/index/served_index.h"

namespace clserve {
namespace {

// An index counts as quiet once it has had no change for this long.
constexpr std::chrono::seconds kQuietAfter(5);
constexpr std::chrono::seconds kPauseAfterFailure(5);
// While large batches keep coming, merging them would only compete with them for the disk.
constexpr std::chrono::seconds kPauseAfterLargeChange(2);
constexpr int kMaxSegmentsDuringLargeChanges = 16;
constexpr size_t kLongMergeBytes = 64 * kMiB;
constexpr int kMaxSegmentsAfterLongMerge = 2;

size_t LiveBytesOf(std::span<const HeldSegment> segments) {
  size_t bytes = 0;
  for (const HeldSegment& segment : segments) bytes += segment.LiveBytes();
  return bytes;
}

}  // namespace

bool ServedIndex::KeepUp() {
  History expired;
  const MutexLock lock(mutex_);
  expired = history_.TakeExpired();
  StartTidying();
  is_watched_ = may_need_tidying_ || running_tidyings_ > 0 || !history_.empty();
  return is_watched_;
}

void ServedIndex::StartTidying() {
  if (!may_need_tidying_ || running_tidyings_ >= (long_merge_end_ ? 2 : 1) ||
      Clock::now() < tidy_again_at_ || !context_.workers.CheckRunning().ok()) {
    return;
  }
  ++running_tidyings_;
  may_need_tidying_ = false;
  context_.workers.Post(DiskWorkers::Kind::kCompact,
                        [self = shared_from_this()] { self->RunTidying(); });
}

void ServedIndex::RunTidying() {
  const absl::StatusOr<NextTidying> next = CatchExceptions([&] { return Tidy(); });
  // Losing to another compaction or to a replacement is no failure.
  const bool failed =
      !next.ok() && !absl::IsAborted(next.status()) && context_.workers.CheckRunning().ok();
  if (const LoadedSnapshotPtr snapshot = loaded(); failed && snapshot != nullptr) {
    ++context_.counters.failed_compactions;
    Log(LogLevel::kWarning, "compaction_failed",
        {{"name", snapshot->info.name}, {"error", next.status().message()}});
  }
  const MutexLock lock(mutex_);
  --running_tidyings_;
  may_need_tidying_ |= !next.ok() || *next != NextTidying::kAfterChange;
  if (failed) tidy_again_at_ = Clock::now() + kPauseAfterFailure;
  if (next.ok() && *next == NextTidying::kNow) StartTidying();
}

Clock::duration ServedIndex::TimeSinceChange() const {
  const MutexLock lock(mutex_);
  return Clock::now() - last_change_;
}

absl::StatusOr<ServedIndex::NextTidying> ServedIndex::CompactIfDue(bool settle_newest) {
  LoadedSnapshotPtr snapshot;
  MutexLock lock(mutex_);
  snapshot = loaded_;
  if (snapshot == nullptr) return NextTidying::kAfterChange;
  const IndexState& state = snapshot->state;
  const Clock::time_point now = Clock::now();
  const bool is_quiet = now - last_change_ >= kQuietAfter;
  CompactionGoal goal;
  int64_t skipped = 0;
  if (long_merge_end_) {
    skipped = std::ranges::count_if(state.segments, [end = *long_merge_end_](const auto& segment) {
      return segment.first_number() < end;
    });
    goal.max_segments = kMaxSegmentsAfterLongMerge;
  }
  if (now - last_large_change_ < kPauseAfterLargeChange) {
    goal.max_segments = kMaxSegmentsDuringLargeChanges;
  }
  const std::span<const HeldSegment> segments = std::span(state.segments).subspan(skipped);
  goal.settle_newest = settle_newest || is_quiet || HasManyRecentRows(segments);
  std::optional<SegmentRun> run = PlanCompaction(segments, goal);
  if (!run) return is_quiet && !long_merge_end_ ? NextTidying::kAfterChange : NextTidying::kSoon;

  run->first += skipped;
  const bool is_long = !long_merge_end_ && LiveBytesOf(run->Of(state.segments)) >= kLongMergeBytes;
  if (is_long) long_merge_end_ = run->Of(state.segments).back().end_number();
  lock.Unlock();
  const absl::Status compacted = CatchExceptions([&] { return CompactRun(state, *run); });
  lock.Lock();
  if (is_long) long_merge_end_.reset();
  RETURN_IF_ERROR(compacted);
  return NextTidying::kNow;
}

absl::Status ServedIndex::Compact(const CompactionGoal& goal) {
  while (const LoadedSnapshotPtr snapshot = loaded()) {
    const std::optional<SegmentRun> run = PlanCompaction(snapshot->state.segments, goal);
    if (!run) break;
    RETURN_IF_ERROR(CompactRun(snapshot->state, *run));
  }
  return absl::OkStatus();
}

absl::Status ServedIndex::CompactRun(const IndexState& state, SegmentRun run) {
  ASSIGN_OR_RETURN(const Merged merged, Merge(run.Of(state.segments), state.info));
  // A file that was lost meanwhile has been read as zeros.
  RETURN_IF_ERROR(state.CheckFiles());
  RETURN_IF_ERROR(Prepare(merged.segment, state.info));
  RETURN_IF_ERROR(Install(merged, state.origin));
  ++context_.counters.compactions;
  context_.counters.compacted_bytes += static_cast<int64_t>(merged.segment.LiveBytes());
  return absl::OkStatus();
}

absl::StatusOr<ServedIndex::Merged> ServedIndex::MergeToFile(std::span<const HeldSegment> segments,
                                                             const IndexInfo& info) {
  IndexInfo part{.name = info.name, .points = info.points, .options = info.options};
  part.points.shape[0] = 0;
  for (const HeldSegment& segment : segments) part.points.shape[0] += segment.live.count();
  ASSIGN_OR_RETURN(std::shared_ptr<SegmentWriter> file, context_.store.NewFile(std::move(part)));
  ASSIGN_OR_RETURN(MappedRows rows,
                   MergeIntoFile(segments, &context_.scheduler, *file, UntilStopping()));
  if (!info.name.empty()) RETURN_IF_ERROR(file->Seal(info.generation));
  ASSIGN_OR_RETURN(HeldSegment segment,
                   SegmentOfFile(std::move(rows), info.options, file->segment()->layout.checksum));
  return Merged{std::move(segment), std::move(file)};
}

absl::Status ServedIndex::Prepare(const HeldSegment& segment, const IndexInfo& info) {
  segment.labels->PrepareForIds(context_.host_budget);
  {
    const MutexLock lock(mutex_);
    if (!is_on_device_ || context_.scheduler.Spreads(info)) return absl::OkStatus();
  }
  Job job = MakeLoadJob(info, segment, /*start_an_index=*/false, context_.scheduler);
  job.interrupt = UntilStopping();
  // If the device is too busy or too full now, the first search builds what it needs.
  context_.scheduler.Run(job).IgnoreError();
  return context_.workers.CheckRunning();
}

}  // namespace clserve
