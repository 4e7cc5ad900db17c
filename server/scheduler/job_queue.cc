#include "server/scheduler/job_queue.h"

#include <algorithm>

#include "server/base/exceptions.h"
#include "server/scheduler/run_job.h"

namespace clserve {
namespace {

constexpr size_t kMaxTinyBatch = 16;
// Several times as long as a tile should take.
constexpr std::chrono::milliseconds kLongestTurn(100);

// A short job waits for at most two tiles. A CPU takes longer to start each.
Overtaking::Rule OvertakingOn(const DeviceFacts& facts) {
  const Duration tile(facts.is_cpu ? 4e-3 : 0.7e-3);
  return {.brief_tile = tile, .longest_pause = 2 * tile, .memory = std::chrono::seconds(5)};
}

}  // namespace

JobQueue::JobQueue(Device& device, size_t max_waiting, std::atomic_flag& running_on_caller)
    : device_(device),
      max_waiting_(max_waiting),
      running_on_caller_(running_on_caller),
      long_turns_(kLongTurnsAtOnce, kLongestTurn),
      overtaking_(OvertakingOn(device.facts())),
      running_(device) {
  for (const Line line : kLines) {
    for (size_t i = 0; i < kLineRules[line].places + kLineRules[line].places_for_shorter; ++i) {
      workers_.emplace_back([this, line] { Work(line); });
    }
  }
}

JobQueue::~JobQueue() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  for (std::condition_variable& startable : startable_) startable.notify_all();
}

void JobQueue::Submit(Ticket ticket) {
  const Line line = LineFor(ticket.cost.seconds);
  Entries arrival;
  arrival.push_back({{std::move(ticket.cost), line},
                     ticket.job,
                     std::move(ticket.done),
                     std::move(ticket.other_queues),
                     MergeTermsOf(*ticket.job),
                     Clock::now()});
  Entry& entry = arrival.front();

  MutexLock lock(mutex_);
  if (waiting_[line].size() >= max_waiting_) {
    lock.Unlock();
    entry.done(absl::UnavailableError(absl::StrCat(
        "the queue of ", device_.facts().id, " is full at ", max_waiting_, " calls; try again")));
    return;
  }
  entry.arrival = running_.NextNumber();
  backlog_seconds_ += entry.cost.seconds;
  const bool line_is_idle = waiting_[line].empty() && running_.CountIn(line) == 0;
  waiting_[line].splice(waiting_[line].end(), arrival);

  // On a CPU even a short job waits for the tile that a longer one has queued.
  const bool device_is_prompt =
      !device_.facts().is_cpu || running_.CountIn(kMediumLine) + running_.CountIn(kLongLine) == 0;
  if (line <= kShortLine && line_is_idle && device_is_prompt &&
      !running_on_caller_.test_and_set()) {
    if (std::optional<Batch> batch = TryStartBatch(line)) {
      lock.Unlock();
      RunBatch(*std::move(batch), /*on_worker=*/false);
      return;
    }
    running_on_caller_.clear();
  }
  if (FindStartable(line) != waiting_[line].end()) startable_[line].notify_one();
}

JobQueue::Entries::iterator JobQueue::FindStartable(Line line) {
  Entries& waiting = waiting_[line];
  if (waiting.empty() || !running_.HasPlace(line, /*seconds=*/0)) return waiting.end();
  const RunningJobs::Load load = running_.CurrentLoad();
  const Entry* oldest_starved = OldestStarved();
  for (auto entry = waiting.begin(); entry != waiting.end(); ++entry) {
    if (!running_.HasPlace(line, entry->cost.seconds)) continue;
    if (running_.Fits(*entry, load)) {
      if (oldest_starved == nullptr || entry->arrival <= oldest_starved->arrival ||
          !running_.WouldStarve(*entry, *oldest_starved)) {
        return entry;
      }
    } else if (!std::exchange(entry->starved, true)) {
      ++starved_count_;
      if (oldest_starved == nullptr) oldest_starved = &*entry;
    }
  }
  return waiting.end();
}

const JobQueue::Entry* JobQueue::OldestStarved() const {
  const Entry* oldest = nullptr;
  if (starved_count_ == 0) return oldest;
  for (const Entries& waiting : waiting_) {
    const auto first = std::find_if(waiting.begin(), waiting.end(),
                                    [](const Entry& entry) { return entry.starved; });
    if (first != waiting.end() && (oldest == nullptr || first->arrival < oldest->arrival)) {
      oldest = &*first;
    }
  }
  return oldest;
}

std::optional<JobQueue::Batch> JobQueue::TryStartBatch(Line line) {
  Entries& waiting = waiting_[line];
  const auto first = FindStartable(line);
  if (first == waiting.end()) return std::nullopt;
  const std::optional<RunningJobs::Position> started = running_.TryStart(*first);
  if (!started) return std::nullopt;
  Batch batch{.started = *started};
  auto next = std::next(first);
  TakeFromLine(first, batch.entries);

  // Tiny jobs that cannot merge run side by side, each with its own memory. Merged jobs need enough
  // for the largest of them here, and RunMerged asks for the rest.
  const bool side_by_side = first->merge.key.empty();
  if (side_by_side && line != kTinyLine) return batch;
  Reservation& reservation = *batch.started->reservation;
  const size_t limit = device_.reservations().limit();
  size_t bytes = first->merge.bytes;
  while (next != waiting.end()) {
    const auto entry = next++;
    if (entry->merge.key != first->merge.key) continue;
    bytes += entry->merge.bytes;
    if (side_by_side ? batch.entries.size() == kMaxTinyBatch : bytes > kMaxMergedBytes) break;
    const MemoryNeed& need = entry->cost.memory;
    if (side_by_side ? reservation.TryAdd(need, limit) : reservation.TryCover(need, limit)) {
      TakeFromLine(entry, batch.entries);
    }
  }
  return batch;
}

void JobQueue::TakeFromLine(Entries::iterator entry, Entries& target) {
  if (entry->starved) --starved_count_;
  target.splice(target.end(), waiting_[entry->line], entry);
}

void JobQueue::WakeWorkers(std::optional<Line> awake) {
  for (const Line line : kLines) {
    if (line != awake && FindStartable(line) != waiting_[line].end()) startable_[line].notify_one();
  }
}

void JobQueue::Work(Line line) {
  MutexLock lock(mutex_);
  while (!stopping_) {
    std::optional<Batch> batch = TryStartBatch(line);
    if (!batch) {
      lock.Wait(startable_[line]);
      continue;
    }
    WakeWorkers();
    lock.Unlock();
    RunBatch(*std::move(batch), /*on_worker=*/true);
    lock.Lock();
  }
}

void JobQueue::RunBatch(Batch batch, bool on_worker) {
  const Line line = batch.started->line;
  const Clock::time_point started = Clock::now();
  std::vector<Entry*> wanted;
  for (Entry& entry : batch.entries) {
    entry.status = entry.job->interrupt();
    if (entry.status.ok()) wanted.push_back(&entry);
  }
  if (!wanted.empty()) Execute(wanted, *batch.started->reservation);
  const auto any_failed_with = [&](absl::StatusCode code) {
    return std::any_of(wanted.begin(), wanted.end(),
                       [code](const Entry* entry) { return entry->status.code() == code; });
  };
  if (any_failed_with(absl::StatusCode::kInternal)) device_.Probe();
  // A driver may allocate a buffer only at its first use, and be short of what the pool keeps free.
  if (any_failed_with(absl::StatusCode::kResourceExhausted)) device_.TrimBuffers(Duration(0));

  MutexLock lock(mutex_);
  running_.End(batch.started);
  for (const Entry& entry : batch.entries) backlog_seconds_ -= entry.cost.seconds;
  if (!on_worker) running_on_caller_.clear();
  // A worker takes the next batch of its line itself.
  const bool more_to_do = on_worker && FindStartable(line) != waiting_[line].end();
  WakeWorkers(on_worker ? std::optional(line) : std::nullopt);
  lock.Unlock();

  for (Entry& entry : batch.entries) {
    entry.job->execution.queue_seconds = Duration(started - entry.arrived).count();
  }
  const auto reply = [ended = std::make_shared<Entries>(std::move(batch.entries))] {
    for (Entry& entry : *ended) entry.done(std::move(entry.status));
  };
  if (more_to_do) {
    repliers_.Post(reply);
  } else {
    reply();
  }
}

void JobQueue::Execute(std::span<Entry* const> entries, Reservation& reservation) {
  const Entry& first = *entries.front();
  std::vector<Job*> jobs;
  for (const Entry* entry : entries) jobs.push_back(entry->job);
  RunContext context{device_, reservation};
  if (first.line == kLongLine) context.turns = &long_turns_;
  if (!Overtaking::IsShort(first.line)) context.overtaking = &overtaking_;
  if (jobs.size() == 1) context.other_queues = first.other_queues;
  overtaking_.Enter(first.line);
  const absl::Status status = CatchExceptions([&] {
    const bool merged = jobs.size() > 1 && !first.merge.key.empty();
    return merged ? RunMerged(jobs, context) : RunJobs(jobs, context);
  });
  overtaking_.Leave(first.line);
  if (context.turns != nullptr) context.turns->Leave(&context);
  if (status.ok() || jobs.size() == 1 || first.job->delivering) {
    for (Entry* entry : entries) entry->status = status;
  } else {
    // Halving finds the job at fault, and the others still get their answers.
    Execute(entries.first(entries.size() / 2), reservation);
    Execute(entries.subspan(entries.size() / 2), reservation);
  }
}

void JobQueue::DropUnwanted() {
  Entries dropped;
  MutexLock lock(mutex_);
  for (Entries& waiting : waiting_) {
    for (auto next = waiting.begin(); next != waiting.end();) {
      const auto entry = next++;
      entry->status = entry->job->interrupt();
      if (entry->status.ok()) continue;
      backlog_seconds_ -= entry->cost.seconds;
      TakeFromLine(entry, dropped);
    }
  }
  // Jobs may have been held back for one that is now gone, or for host memory that is now free.
  WakeWorkers();
  lock.Unlock();
  for (Entry& entry : dropped) entry.done(std::move(entry.status));
}

size_t JobQueue::waiting() const {
  const MutexLock lock(mutex_);
  size_t count = 0;
  for (const Entries& waiting : waiting_) count += waiting.size();
  return count;
}

double JobQueue::backlog_seconds() const {
  const MutexLock lock(mutex_);
  return backlog_seconds_;
}

}  // namespace clserve
