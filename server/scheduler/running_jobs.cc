#include "server/scheduler/running_jobs.h"

#include <algorithm>

namespace clserve {
namespace {

void AddTo(RunningJobs::Load& load, Line line, const MemoryNeed& need) {
  (load.all ? *load.all : load.all.emplace()).Add(need);
  if (line == kLongLine) (load.long_jobs ? *load.long_jobs : load.long_jobs.emplace()).Add(need);
}

}  // namespace

bool RunningJobs::HasPlace(Line line, double seconds) const {
  const LineRule& rule = kLineRules[line];
  if (counts_[line] < rule.places) return true;
  return counts_[line] < rule.places + rule.places_for_shorter &&
         std::none_of(started_.begin(), started_.end(), [&](const Started& other) {
           return other.line == line && other.seconds <= 2 * seconds;
         });
}

RunningJobs::Load RunningJobs::CurrentLoad() const {
  return LoadOf([](const Started&) { return true; });
}

RunningJobs::Load RunningJobs::LoadOf(absl::FunctionRef<bool(const Started&)> included) const {
  Load load;
  for (const Started& batch : started_) {
    if (included(batch)) AddTo(load, batch.line, batch.reservation->need());
  }
  return load;
}

bool RunningJobs::Fits(const Candidate& job, const Load& load) const {
  // PlanJob has refused what does not fit by itself.
  if (!load.all) return true;
  const MemoryNeed& need = job.cost.memory;
  if (load.all->TotalDeviceBytesWith(need) > device_.reservations().limit()) return false;
  if (job.line == kLongLine && load.long_jobs &&
      load.long_jobs->TotalDeviceBytesWith(need) > LongJobBytes(device_.facts().budget_bytes)) {
    return false;
  }
  // Host memory is worth waiting for only if running jobs will give some back. What they have
  // already taken is counted twice here, which errs toward waiting.
  const Budget& host = device_.host_budget();
  return need.host_bytes == 0 || load.all->host_bytes == 0 ||
         host.used() + load.all->host_bytes + need.host_bytes <= host.limit();
}

bool RunningJobs::WouldStarve(const Candidate& job, const Candidate& starved) const {
  const auto outlasts_job = [&](const Started& batch) {
    return batch.start < starved.arrival || batch.line > job.line;
  };
  if (!Fits(starved, LoadOf(outlasts_job))) return false;
  Load with_job =
      LoadOf([&](const Started& batch) { return outlasts_job(batch) || batch.line == job.line; });
  AddTo(with_job, job.line, job.cost.memory);
  return !Fits(starved, with_job);
}

std::optional<RunningJobs::Position> RunningJobs::TryStart(const Candidate& job) {
  std::unique_ptr<Reservation> reservation = device_.reservations().TryReserve(job.cost.memory);
  if (reservation == nullptr) return std::nullopt;
  ++counts_[job.line];
  return started_.insert(started_.end(),
                         {job.line, job.cost.seconds, NextNumber(), std::move(reservation)});
}

void RunningJobs::End(Position batch) {
  --counts_[batch->line];
  started_.erase(batch);
}

}  // namespace clserve
