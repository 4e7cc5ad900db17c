#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "client/load/options.h"
#include "client/load/random_tensor.h"

namespace clserve::load {

// What an index that the test changes must hold at each recent generation. Thread-safe.
//
// Its ids are always among 0 to n - 1. No two changes in flight share an id, so each id has one
// history, whichever order the server gives those changes. Each row has an attribute, its lot,
// which is random and which filters test.
class IndexModel {
 public:
  static constexpr char kLotName[] = "lot";
  static constexpr int64_t kLots = 1'000'000;

  struct Row {
    int64_t id = 0;
    // Its place in the order of writing.
    int64_t number = 0;
    int64_t lot = 0;
    // Empty if the row is deleted.
    Bytes point;
  };

  // A change in flight.
  struct Write {
    int64_t ticket = 0;
    std::vector<int64_t> ids;
    // For an upsert only.
    std::optional<Tensor> points;
    std::vector<int64_t> lots;
  };

  // One generation.
  struct State {
    // The rows that differ from the first generation's, by id.
    std::map<int64_t, Row> changed;
    // A change of these failed, and may or may not have been applied. Checks leave them out.
    std::set<int64_t> uncertain;
  };

  IndexModel(const WorkloadOptions& options, Random& random);

  // The first generation.
  const Tensor& points() const { return points_; }
  const std::vector<int64_t>& lots() const { return lots_; }
  Row FirstRow(int64_t id) const;

  std::vector<int64_t> RandomIds();

  // Picks ids that no other change has, if need be after a wait, and with `upserts` new rows.
  Write Begin(bool upserts);
  // Records the outcome. Returns how many rows the change should have removed, if that is known.
  std::optional<int64_t> End(const Write& write, const absl::StatusOr<ChangeResult>& result);

  // The rows of a generation that has just answered. It first waits for the changes in flight,
  // since that generation may include them.
  State At(uint64_t generation) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Version {
    uint64_t generation = 0;
    Clock::time_point recorded;
    Row row;
  };

  const int64_t rows_per_call_;
  // How long a replaced row is remembered. No answer that is still to be checked is older.
  const Seconds retention_;
  const Tensor points_;
  std::vector<int64_t> lots_;

  mutable std::mutex mutex_;
  mutable std::condition_variable write_ended_;
  Random random_;
  int64_t next_ticket_ = 0;
  std::set<int64_t> tickets_in_flight_;
  std::set<int64_t> ids_in_flight_;
  // Oldest first.
  std::map<int64_t, std::vector<Version>> histories_;
  std::set<int64_t> uncertain_;
};

}  // namespace clserve::load
