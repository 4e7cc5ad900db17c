#include "client/load/index_model.h"

#include <algorithm>

#include "common/rows.h"

namespace clserve::load {
namespace {

// A replica may answer from a generation that is a second old. The rest is for a busy machine.
constexpr Seconds kStaleness{30};

}  // namespace

IndexModel::IndexModel(const WorkloadOptions& options, Random& random)
    : rows_per_call_(options.rows),
      retention_(2 * options.timeout + kStaleness),
      points_(RandomTensor(options.points, random)),
      lots_(options.points.shape[0]),
      random_(random()) {
  std::ranges::generate(lots_, [&] { return random() % kLots; });
}

IndexModel::Row IndexModel::FirstRow(int64_t id) const {
  const size_t bytes = points_.data.size() / lots_.size();
  // The model outlives its rows, so they need no share in the points.
  return {id, id, lots_[id], Bytes(nullptr, points_.data.data() + id * bytes, bytes)};
}

std::vector<int64_t> IndexModel::RandomIds() {
  std::vector<int64_t> ids(rows_per_call_);
  const std::lock_guard lock(mutex_);
  std::ranges::generate(ids, [&] { return random_() % lots_.size(); });
  return ids;
}

IndexModel::Write IndexModel::Begin(bool upserts) {
  const int64_t all = std::ssize(lots_);
  std::unique_lock lock(mutex_);
  write_ended_.wait(lock, [&] { return std::ssize(ids_in_flight_) + rows_per_call_ <= all; });
  Write write{.ticket = next_ticket_++};
  tickets_in_flight_.insert(write.ticket);
  while (std::ssize(write.ids) < rows_per_call_) {
    const auto id = static_cast<int64_t>(random_() % all);
    if (ids_in_flight_.insert(id).second) write.ids.push_back(id);
  }
  if (!upserts) return write;
  Random random(random_());
  lock.unlock();
  write.points =
      RandomTensor({points_.spec.dtype, {rows_per_call_, points_.spec.shape[1]}}, random);
  write.lots.resize(rows_per_call_);
  std::ranges::generate(write.lots, [&] { return random() % kLots; });
  return write;
}

std::optional<int64_t> IndexModel::End(const Write& write,
                                       const absl::StatusOr<ChangeResult>& result) {
  const Clock::time_point now = Clock::now();
  int64_t were_live = 0;
  bool is_known = true;
  const std::lock_guard lock(mutex_);
  for (int64_t i = 0; i < std::ssize(write.ids); ++i) {
    const int64_t id = write.ids[i];
    ids_in_flight_.erase(id);
    if (!result.ok()) uncertain_.insert(id);
    if (uncertain_.contains(id)) {
      is_known = false;
      continue;
    }
    std::vector<Version>& history = histories_[id];
    were_live += history.empty() || history.back().row.point.size() > 0;
    while (history.size() > 1 && now - history[1].recorded > retention_) {
      history.erase(history.begin());
    }
    Row row{.id = id};
    if (write.points) {
      // A copy, or one row would keep its whole batch in memory.
      row = {id, result->first_number + i, write.lots[i],
             Bytes::Own(std::string(RowsOf(*write.points, i, 1).data.view()))};
    }
    history.push_back({result->index.generation, now, std::move(row)});
  }
  tickets_in_flight_.erase(write.ticket);
  write_ended_.notify_all();
  return is_known ? std::optional(were_live) : std::nullopt;
}

IndexModel::State IndexModel::At(uint64_t generation) const {
  std::unique_lock lock(mutex_);
  write_ended_.wait(lock, [&, begun = next_ticket_] {
    return tickets_in_flight_.empty() || *tickets_in_flight_.begin() >= begun;
  });
  State state{.uncertain = uncertain_};
  for (const auto& [id, history] : histories_) {
    const auto later = std::ranges::upper_bound(history, generation, {}, &Version::generation);
    if (later != history.begin())
      state.changed.emplace_hint(state.changed.end(), id, later[-1].row);
  }
  return state;
}

}  // namespace clserve::load
