#include "client/load/generator.h"

#include <sys/prctl.h>

#include <future>
#include <thread>

namespace clserve::load {
namespace {

constexpr std::chrono::milliseconds kProgressPeriod{250};

}  // namespace

// When each request is due. With a rate, the times are fixed from the start, whatever the server
// does, so those that a stall holds up are late by all of their wait.
class Generator::Schedule {
 public:
  Schedule(const Load& load, Seconds duration, uint64_t seed)
      : load_(load), duration_(duration), random_(seed) {}

  Clock::time_point start() const { return start_; }
  Clock::time_point end() const { return At(duration_); }

  // Empty when the time is up.
  std::optional<Clock::time_point> Next() {
    if (!load_.rate) {
      const Clock::time_point now = Clock::now();
      return now < end() ? std::optional(now) : std::nullopt;
    }
    const std::lock_guard lock(mutex_);
    const Seconds due(periods_ / *load_.rate);
    periods_ += load_.poisson ? std::exponential_distribution<double>()(random_) : 1;
    return due < duration_ ? std::optional(At(due)) : std::nullopt;
  }

 private:
  Clock::time_point At(Seconds offset) const {
    return start_ + std::chrono::duration_cast<Clock::duration>(offset);
  }

  const Load load_;
  const Seconds duration_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  Random random_;
  double periods_ = 0;
};

Measurement Generator::Measure(const Load& load, Seconds warm_up, Seconds duration) {
  const WorkloadOptions& options = workload_.options();
  workers_.clear();
  for (int i = 0; i < load.concurrency; ++i) {
    Worker& worker = workers_.emplace_back();
    worker.random.seed(options.seed + i + 1);
    worker.checks_owed.assign(options.mix.size(), options.check > 0 ? 1 : 0);
    worker.tallies.resize(options.mix.size());
  }
  if (warm_up > Seconds::zero()) RunPhase(load, warm_up, /*warming_up=*/true);
  for (Worker& worker : workers_) {
    for (Tally& tally : worker.tallies) {
      tally = {.checked = tally.checked, .wrong = tally.wrong, .mistake = tally.mistake};
    }
  }
  return RunPhase(load, duration, /*warming_up=*/false);
}

Measurement Generator::RunPhase(const Load& load, Seconds duration, bool warming_up) {
  // The schedule starts only once every thread exists, or the first requests would count as late.
  std::optional<Schedule> schedule;
  std::vector<std::future<void>> threads;
  // If a thread cannot be started, the promise must be destroyed before `threads`. That wakes the
  // threads which wait for it, and which the destructor of `threads` then waits for.
  std::promise<Schedule*> promise;
  const std::shared_future<Schedule*> ready = promise.get_future().share();
  threads.reserve(workers_.size());
  for (size_t worker = 0; worker < workers_.size(); ++worker) {
    threads.push_back(
        std::async(std::launch::async, [this, ready, worker] { Work(worker, *ready.get()); }));
  }
  promise.set_value(&schedule.emplace(load, duration, workload_.options().seed));
  for (std::future<void>& thread : threads) {
    while (thread.wait_for(kProgressPeriod) == std::future_status::timeout) {
      if (observer_.on_progress) {
        observer_.on_progress(Gather(load, schedule->start(), Clock::now()), warming_up);
      }
    }
    thread.get();
  }
  return Gather(load, schedule->start(), observer_.stopped() ? Clock::now() : schedule->end());
}

void Generator::Work(size_t worker, Schedule& schedule) {
  // By default a sleep may overrun by 50 us, which would count as latency.
  prctl(PR_SET_TIMERSLACK, 1UL);
  std::vector<double> weights;
  for (const WeightedOperation& entry : workload_.options().mix) weights.push_back(entry.weight);
  std::discrete_distribution<size_t> mix(weights.begin(), weights.end());
  Random& random = workers_[worker].random;
  while (const std::optional<Clock::time_point> due = schedule.Next()) {
    while (Clock::now() < *due && !observer_.stopped()) {
      std::this_thread::sleep_until(std::min(*due, Clock::now() + kProgressPeriod));
    }
    if (observer_.stopped()) return;
    const size_t operation = mix(random);
    Send({worker, operation, random() % workload_.CaseCount(operation)}, *due);
  }
}

void Generator::Send(const Workload::Choice& choice, Clock::time_point due) {
  const WorkloadOptions& options = workload_.options();
  const Seconds time_left = options.timeout - (Clock::now() - due);
  absl::StatusOr<Answer> answer =
      time_left > Seconds::zero()
          ? workload_.Call(choice, time_left)
          : absl::DeadlineExceededError("it timed out while waiting for a free worker");
  const Clock::time_point answered = Clock::now();

  Worker& worker = workers_[choice.worker];
  double& checks_owed = worker.checks_owed[choice.operation];
  std::optional<std::string> mistake;
  if (answer.ok() && checks_owed >= 1) {
    absl::StatusOr<std::string> found = workload_.FindMistake(choice, *answer, worker.random);
    if (found.ok()) {
      mistake = *std::move(found);
      --checks_owed;
    } else {
      answer = found.status();
    }
  }

  const std::lock_guard lock(worker.mutex);
  worker.last_answer = answered;
  Tally& tally = worker.tallies[choice.operation];
  if (!answer.ok()) return tally.AddError(answered - due, answer.status());
  checks_owed += options.check;
  tally.AddAnswer(answered - due, answer->execution);
  tally.bytes += workload_.BytesMoved(choice, *answer);
  const std::string& name = options.mix[choice.operation].name;
  if (name == "knn") tally.queries += options.queries;
  if (mistake) ++tally.checked;
  if (mistake && !mistake->empty() && tally.wrong++ == 0) tally.mistake = name + ": " + *mistake;
}

Measurement Generator::Gather(const Load& load, Clock::time_point start, Clock::time_point end) {
  Measurement measurement{.load = load};
  const std::vector<WeightedOperation>& mix = workload_.options().mix;
  for (Worker& worker : workers_) {
    const std::lock_guard lock(worker.mutex);
    end = std::max(end, worker.last_answer);
    for (size_t i = 0; i < mix.size(); ++i) {
      measurement.by_operation[mix[i].name].Merge(worker.tallies[i]);
    }
  }
  for (const auto& [name, tally] : measurement.by_operation) measurement.total.Merge(tally);
  measurement.seconds = Seconds(end - start).count();
  return measurement;
}

}  // namespace clserve::load
