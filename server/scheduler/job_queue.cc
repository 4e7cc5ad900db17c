#include "server/scheduler/job_queue.h"

#include <algorithm>
#include <cmath>

#include "server/base/exceptions.h"
#include "server/base/refusal.h"
#include "server/scheduler/run_job.h"

namespace clserve {
namespace {

enum LineKind { kTinyLine, kShortLine, kMediumLine, kLongLine };

struct LineRule {
  double below_seconds;
  // Batches at once.
  size_t places;
};

// Measured on an H100. Tiny jobs are all driver time, which threads cannot share. With two short
// ones, one is queued while the other runs, and the rest wait and merge. Longer ones overlap each
// other's copies.
constexpr LineRule kLineRules[] = {{20e-6, 1}, {2e-3, 2}, {0.25, 3}, {HUGE_VAL, 2}};
constexpr size_t kMaxTinyBatch = 16;

int LineFor(double estimated_seconds) {
  int kind = kTinyLine;
  while (kind < kLongLine && estimated_seconds >= kLineRules[kind].below_seconds) ++kind;
  return kind;
}

}  // namespace

JobQueue::JobQueue(Device& device, size_t max_waiting, std::atomic_flag& running_on_caller)
    : device_(device), max_waiting_(max_waiting), running_on_caller_(running_on_caller) {
  for (const LineKind kind : {kTinyLine, kShortLine, kMediumLine, kLongLine}) {
    lines_[kind].places = kLineRules[kind].places;
    for (size_t i = 0; i < kLineRules[kind].places; ++i) {
      workers_.emplace_back([this, kind] { Work(lines_[kind]); });
    }
  }
}

JobQueue::~JobQueue() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (Line& line : lines_) line.startable.notify_all();
}

void JobQueue::Submit(Ticket ticket) {
  Batch batch;
  batch.push_back({std::move(ticket)});
  Entry& entry = batch.front();
  entry.merge = MergeTermsOf(*entry.job);
  entry.arrived = Clock::now();
  Line& line = lines_[LineFor(entry.estimated_seconds)];

  std::unique_lock lock(mutex_);
  if (line.waiting.size() >= max_waiting_) {
    lock.unlock();
    entry.done(Busy("the queue of ", device_.facts().id, " is full at ", max_waiting_, " calls"));
    return;
  }
  backlog_seconds_ += entry.estimated_seconds;
  // On a CPU even a short job waits for the tile that a long one has queued.
  const bool device_is_prompt = !device_.facts().is_cpu || !LengthyJobRuns();
  if (!IsLengthy(line) && device_is_prompt && line.waiting.empty() && line.running == 0 &&
      alone_ == 0 && !running_on_caller_.test_and_set()) {
    RunBatch(line, std::move(batch), std::move(lock), /*on_worker=*/false);
    return;
  }
  line.waiting.splice(line.waiting.end(), batch);
  WakeWorkers();
}

void JobQueue::SetCompany(Line& line, Entry& entry, Company company) {
  if (entry.company == Company::kShorterJobs) --line.exclusive;
  if (entry.company == Company::kNone) --alone_;
  entry.company = company;
  if (company == Company::kShorterJobs) ++line.exclusive;
  if (company == Company::kNone) ++alone_;
}

bool JobQueue::CanStart(const Line& line) const {
  if (line.waiting.empty()) return false;
  if (alone_ == 0) return line.running < (line.exclusive > 0 ? 1 : line.places);
  if (line.waiting.front().company == Company::kNone) return running_ == 0;
  // A job that needs the device to itself loses little to quick ones while it waits for a slow one.
  return !IsLengthy(line) && LengthyJobRuns() && !device_.reserved() && line.running < line.places;
}

bool JobQueue::IsLengthy(const Line& line) const { return &line >= &lines_[kMediumLine]; }

bool JobQueue::LengthyJobRuns() const {
  return lines_[kMediumLine].running + lines_[kLongLine].running > 0;
}

void JobQueue::WakeWorkers() {
  for (Line& line : lines_) {
    if (CanStart(line)) line.startable.notify_one();
  }
}

JobQueue::Batch JobQueue::TakeBatch(Line& line) {
  Batch batch;
  batch.splice(batch.end(), line.waiting, line.waiting.begin());
  const Entry& first = batch.front();
  const bool side_by_side = first.merge.key.empty();
  if (first.company != Company::kAny || (side_by_side && &line != &lines_[kTinyLine])) return batch;
  size_t bytes = first.merge.bytes;
  for (auto next = line.waiting.begin(); next != line.waiting.end();) {
    const auto entry = next++;
    if (entry->merge.key != first.merge.key) continue;
    bytes += entry->merge.bytes;
    if (side_by_side ? batch.size() == kMaxTinyBatch : bytes > kMaxMergedBytes) break;
    batch.splice(batch.end(), line.waiting, entry);
  }
  return batch;
}

void JobQueue::Work(Line& line) {
  while (true) {
    std::unique_lock lock(mutex_);
    line.startable.wait(lock, [&] { return stopping_ || CanStart(line); });
    if (stopping_) return;
    Batch batch = TakeBatch(line);
    RunBatch(line, std::move(batch), std::move(lock), /*on_worker=*/true);
  }
}

void JobQueue::RunBatch(Line& line, Batch batch, std::unique_lock<std::mutex> lock,
                        bool on_worker) {
  const bool was_retry = batch.front().company != Company::kAny;
  const bool was_alone = batch.front().company == Company::kNone;
  if (was_alone) device_.set_reserved(true);
  ++line.running;
  ++running_;
  WakeWorkers();
  lock.unlock();

  const Clock::time_point started = Clock::now();
  std::vector<Entry*> wanted;
  for (Entry& entry : batch) {
    entry.status = entry.job->interrupt();
    if (entry.status.ok()) wanted.push_back(&entry);
  }
  if (!wanted.empty()) Execute(wanted);
  const auto met_driver_error = [](const Entry* entry) { return absl::IsInternal(entry->status); };
  if (std::any_of(wanted.begin(), wanted.end(), met_driver_error)) device_.Probe();

  lock.lock();
  if (was_alone) device_.set_reserved(false);
  --line.running;
  --running_;
  for (auto next = batch.begin(); next != batch.end();) {
    const auto entry = next++;
    if (absl::IsResourceExhausted(entry->status) && entry->company != Company::kNone &&
        !entry->job->delivering) {
      // A long job that had the device to itself would stop every call for as long as it ran.
      const bool spare_others = IsLengthy(line) && !was_retry;
      SetCompany(line, *entry, spare_others ? Company::kShorterJobs : Company::kNone);
      line.waiting.splice(line.waiting.begin(), batch, entry);
      continue;
    }
    SetCompany(line, *entry, Company::kAny);
    backlog_seconds_ -= entry->estimated_seconds;
  }
  if (!on_worker) running_on_caller_.clear();
  const bool more_to_do = CanStart(line);
  // A worker takes the next batch itself.
  if (!on_worker || alone_ > 0 || was_retry) WakeWorkers();
  lock.unlock();

  for (Entry& entry : batch) {
    entry.job->execution.queue_seconds = Duration(started - entry.arrived).count();
  }
  const auto reply = [ended = std::make_shared<Batch>(std::move(batch))] {
    for (Entry& entry : *ended) entry.done(std::move(entry.status));
  };
  if (on_worker && more_to_do) {
    repliers_.Post(reply);
  } else {
    reply();
  }
}

void JobQueue::Execute(std::span<Entry* const> entries) {
  const Entry& first = *entries.front();
  std::vector<Job*> jobs;
  for (const Entry* entry : entries) jobs.push_back(entry->job);
  // Free memory that the pool keeps may be what the driver was short of.
  if (first.company != Company::kAny) device_.TrimBuffers(Duration(0));
  const absl::Status status = CatchExceptions([&] {
    if (jobs.size() == 1) return RunJobs(jobs, device_, first.helpers);
    return first.merge.key.empty() ? RunJobs(jobs, device_) : RunMerged(jobs, device_);
  });
  if (status.ok() || jobs.size() == 1 || first.job->delivering) {
    for (Entry* entry : entries) entry->status = status;
  } else {
    // Halving finds the job at fault, and the others still get their answers.
    Execute(entries.first(entries.size() / 2));
    Execute(entries.subspan(entries.size() / 2));
  }
}

void JobQueue::DropUnwanted() {
  Batch dropped;
  {
    const std::lock_guard lock(mutex_);
    for (Line& line : lines_) {
      for (auto next = line.waiting.begin(); next != line.waiting.end();) {
        const auto entry = next++;
        entry->status = entry->job->interrupt();
        if (entry->status.ok() || entry->company != Company::kAny) continue;
        backlog_seconds_ -= entry->estimated_seconds;
        dropped.splice(dropped.end(), line.waiting, entry);
      }
    }
  }
  for (Entry& entry : dropped) entry.done(std::move(entry.status));
}

size_t JobQueue::places(double estimated_seconds) const {
  return lines_[LineFor(estimated_seconds)].places;
}

size_t JobQueue::waiting() const {
  const std::lock_guard lock(mutex_);
  size_t waiting = 0;
  for (const Line& line : lines_) waiting += line.waiting.size();
  return waiting;
}

double JobQueue::backlog_seconds() const {
  const std::lock_guard lock(mutex_);
  return backlog_seconds_;
}

}  // namespace clserve
