#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "server/opencl/device.h"
#include "server/scheduler/job_cost.h"
#include "server/scheduler/lines.h"

namespace clserve {

// The batches that have started on one device, and the rules for whether another job may join them.
// Not thread-safe: JobQueue calls it under its lock.
class RunningJobs {
 public:
  // What the rules know of a job that waits.
  struct Candidate {
    JobCost cost;
    Line line = kTinyLine;
    // From NextNumber, so it orders the job's arrival among other arrivals and starts.
    uint64_t arrival = 0;
  };

  struct Started {
    Line line;
    double seconds;
    // When it started, as a value of NextNumber.
    uint64_t start;
    std::unique_ptr<Reservation> reservation;
  };
  using Position = std::list<Started>::iterator;

  // The memory that some of the running jobs have reserved. Empty where there is no such job.
  struct Load {
    std::optional<MemoryNeed> all;
    std::optional<MemoryNeed> long_jobs;
  };

  explicit RunningJobs(Device& device) : device_(device) {}

  uint64_t NextNumber() { return next_number_++; }
  size_t CountIn(Line line) const { return counts_[line]; }

  // Whether the line has a place for a job of this length.
  bool HasPlace(Line line, double seconds) const;
  Load CurrentLoad() const;
  // Whether the job's memory fits beside `load`.
  bool Fits(const Candidate& job, const Load& load) const;
  // Whether starting `job` could keep `starved`, which came first and lacks memory, waiting for
  // ever. That is not so while `starved` must wait anyway, for jobs that were running when it came
  // or that are in a longer line than `job`.
  bool WouldStarve(const Candidate& job, const Candidate& starved) const;

  // Reserves the job's memory. Empty if running jobs have enlarged their reservations since Fits.
  std::optional<Position> TryStart(const Candidate& job);
  void End(Position batch);

 private:
  Load LoadOf(absl::FunctionRef<bool(const Started&)> included) const;

  Device& device_;
  std::list<Started> started_;
  std::array<size_t, kLines.size()> counts_ = {};
  uint64_t next_number_ = 0;
};

}  // namespace clserve
