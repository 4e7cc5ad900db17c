#include "server/scheduler/device_queue.h"

#include "server/base/exceptions.h"
#include "server/scheduler/run_job.h"

namespace clserve {
namespace {

enum LineKind { kShortLine, kLongLine };

constexpr double kShortJobSeconds = 2e-3;
constexpr double kRunOnCallerSeconds = 0.5e-3;

// Jobs at once. On an H100, short ones spend most of their time in the driver, and a few long ones
// overlap each other's copies. A CPU runs one kernel at a time.
const size_t kGpuShortPlaces = getenv("T_PLACES") ? atoi(getenv("T_PLACES")) : 4;
constexpr size_t kGpuLongPlaces = 3;
constexpr size_t kCpuPlaces = 2;

LineKind LineFor(double estimated_seconds) {
  return estimated_seconds < kShortJobSeconds ? kShortLine : kLongLine;
}

}  // namespace

DeviceQueue::DeviceQueue(Device& device, size_t max_waiting)
    : device_(device), max_waiting_(max_waiting) {
  const bool is_cpu = device.facts().is_cpu;
  lines_[kShortLine].places = is_cpu ? kCpuPlaces : kGpuShortPlaces;
  lines_[kLongLine].places = is_cpu ? kCpuPlaces : kGpuLongPlaces;
  for (Line& line : lines_) {
    // A worker gives up its place before it sends the replies, and a spare one takes it.
    for (size_t i = 0; i < 2 * line.places; ++i) workers_.emplace_back([&] { Work(line); });
  }
}

DeviceQueue::~DeviceQueue() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (Line& line : lines_) line.startable.notify_all();
}

void DeviceQueue::Submit(Ticket ticket) {
  Batch batch;
  batch.push_back({std::move(ticket)});
  Entry& entry = batch.front();
  entry.merge = MergeTermsOf(*entry.job);
  entry.arrived = Clock::now();
  Line& line = lines_[LineFor(entry.estimated_seconds)];

  std::unique_lock lock(mutex_);
  if (line.waiting.size() >= max_waiting_) {
    lock.unlock();
    entry.done(absl::UnavailableError(absl::StrCat(
        "the queue of ", device_.facts().id, " is full at ", max_waiting_, " calls; try again")));
    return;
  }
  backlog_seconds_ += entry.estimated_seconds;
  // On a CPU even a short job waits for the tile that a long one has queued.
  const bool device_is_prompt = !device_.facts().is_cpu || lines_[kLongLine].running == 0;
  if (entry.estimated_seconds < kRunOnCallerSeconds && device_is_prompt && line.waiting.empty() &&
      line.running < line.places && alone_ == 0) {
    RunBatch(line, std::move(batch), std::move(lock));
    return;
  }
  line.waiting.splice(line.waiting.end(), batch);
  WakeWorkers();
}

bool DeviceQueue::CanStart(const Line& line) const {
  if (line.waiting.empty()) return false;
  if (alone_ == 0) return line.running < line.places;
  return line.waiting.front().alone && lines_[kShortLine].running + lines_[kLongLine].running == 0;
}

void DeviceQueue::WakeWorkers() {
  for (Line& line : lines_) {
    if (CanStart(line)) line.startable.notify_one();
  }
}

DeviceQueue::Batch DeviceQueue::TakeBatch(Line& line) {
  Batch batch;
  batch.splice(batch.end(), line.waiting, line.waiting.begin());
  const Entry& first = batch.front();
  if (first.merge.key.empty() || first.alone) return batch;
  size_t bytes = first.merge.bytes;
  for (auto next = line.waiting.begin(); next != line.waiting.end();) {
    const auto entry = next++;
    if (entry->merge.key != first.merge.key) continue;
    bytes += entry->merge.bytes;
    if (bytes > kMaxMergedBytes) break;
    batch.splice(batch.end(), line.waiting, entry);
  }
  return batch;
}

void DeviceQueue::Work(Line& line) {
  while (true) {
    std::unique_lock lock(mutex_);
    line.startable.wait(lock, [&] { return stopping_ || CanStart(line); });
    if (stopping_) return;
    Batch batch = TakeBatch(line);
    RunBatch(line, std::move(batch), std::move(lock));
  }
}

void DeviceQueue::RunBatch(Line& line, Batch batch, std::unique_lock<std::mutex> lock) {
  ++line.running;
  WakeWorkers();
  lock.unlock();

  const Clock::time_point started = Clock::now();
  std::vector<Entry*> wanted;
  for (Entry& entry : batch) {
    entry.status = entry.job->interrupt();
    if (entry.status.ok()) wanted.push_back(&entry);
  }
  if (!wanted.empty()) Execute(wanted);

  lock.lock();
  --line.running;
  for (auto next = batch.begin(); next != batch.end();) {
    const auto entry = next++;
    if (!entry->alone && absl::IsResourceExhausted(entry->status)) {
      entry->alone = true;
      ++alone_;
      line.waiting.splice(line.waiting.begin(), batch, entry);
      continue;
    }
    alone_ -= entry->alone ? 1 : 0;
    backlog_seconds_ -= entry->estimated_seconds;
  }
  WakeWorkers();
  lock.unlock();

  for (Entry& entry : batch) {
    entry.job->execution.queue_seconds = Duration(started - entry.arrived).count();
    entry.done(std::move(entry.status));
  }
}

void DeviceQueue::Execute(std::span<Entry* const> entries) {
  if (entries.size() == 1) {
    Entry& entry = *entries[0];
    // Free memory that the pool keeps may be what the driver was short of.
    if (entry.alone) device_.TrimBuffers(Duration(0));
    entry.status = CatchExceptions([&] { return RunJob(*entry.job, device_, entry.helpers); });
    if (absl::IsInternal(entry.status)) device_.Probe();
    return;
  }
  std::vector<Job*> jobs;
  for (const Entry* entry : entries) jobs.push_back(entry->job);
  if (CatchExceptions([&] { return RunMerged(jobs, device_); }).ok()) return;
  // Halving finds the job at fault, and the others still get their answers.
  Execute(entries.first(entries.size() / 2));
  Execute(entries.subspan(entries.size() / 2));
}

void DeviceQueue::DropUnwanted() {
  Batch dropped;
  {
    const std::lock_guard lock(mutex_);
    for (Line& line : lines_) {
      for (auto next = line.waiting.begin(); next != line.waiting.end();) {
        const auto entry = next++;
        entry->status = entry->job->interrupt();
        if (entry->status.ok() || entry->alone) continue;
        backlog_seconds_ -= entry->estimated_seconds;
        dropped.splice(dropped.end(), line.waiting, entry);
      }
    }
  }
  for (Entry& entry : dropped) entry.done(std::move(entry.status));
}

size_t DeviceQueue::places(double estimated_seconds) const {
  return lines_[LineFor(estimated_seconds)].places;
}

size_t DeviceQueue::waiting() const {
  const std::lock_guard lock(mutex_);
  return lines_[kShortLine].waiting.size() + lines_[kLongLine].waiting.size();
}

double DeviceQueue::backlog_seconds() const {
  const std::lock_guard lock(mutex_);
  return backlog_seconds_;
}

}  // namespace clserve
