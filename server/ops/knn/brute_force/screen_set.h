// The screens that brute force has for one set of points, and the choice among them.
#pragma once

#include <atomic>

#include "server/ops/knn/brute_force/shortening.h"
#include "server/ops/knn/searcher.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

struct SearchRequest {
  Problem problem() const;

  CommandQueue& queue;
  const Points& points;
  const SearchTask& task;
};

// The screens of full rows that the device offers, coarse first, each with its default inflation.
std::vector<ScreenOption> UntriedScreens(const DeviceFacts& facts, const Space& space, bool built);

// Predicts the time that ScreenSet::BuildForIndex takes.
double ScreenSetBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n);

// Holds up to three screens: of short rows, coarse and fine. Each is built when it is first wanted,
// and has an inflation that searches keep up to date. Several searches may use the set at once.
class ScreenSet {
 public:
  explicit ScreenSet(SearcherUse use) : use_(use) {}

  // Builds the screen that searches start with. From then on, many searches are expected.
  absl::Status BuildForIndex(CommandQueue& queue, const Points& points);
  bool is_for_index() const { return is_for_index_; }
  bool plans_second_screen() const { return use_.plans_second_screen; }

  // Decides once whether to use short rows, when the total of `queries` has become enough to repay
  // the looking. Their screen takes the room that was planned for the first screen of full rows.
  absl::Status ConsiderShortRows(CommandQueue& queue, const Points& points, int64_t queries,
                                 int64_t k = kUsualK);
  // Their screen with the inflation that was predicted for it, if they are used.
  std::optional<ScreenOption> ShortRowsOption() const;

  // The screens, coarsest first, with what searches have learnt of them.
  std::vector<ScreenOption> Options(const DeviceFacts& facts, const Space& space);
  // Plans the fastest search that there is room for. A screen that would be faster but does not fit
  // is removed from `screens`, unless it is worth dropping the screen of short rows to make room
  // for it.
  Plan PlanWithRoom(const SearchRequest& search, const Problem& problem,
                    std::vector<ScreenOption>& screens, bool may_scan);

  absl::StatusOr<std::shared_ptr<const Screen>> GetOrBuild(CommandQueue& queue,
                                                           const Points& points,
                                                           const ScreenFormat& format);
  // Null unless it is on the device.
  std::shared_ptr<const Screen> Find(const ScreenFormat& format) {
    return RecordOf(format).screen.Find();
  }
  bool IsBuilt(const ScreenFormat& format) { return RecordOf(format).screen.bytes() > 0; }
  size_t bytes() const {
    return short_.screen.bytes() + coarse_.screen.bytes() + fine_.screen.bytes();
  }

  // The inflation that is expected before any search has measured it.
  double UsualInflation(const ScreenFormat& format) const {
    return format.shortened ? shortening_.inflation : format.typical_inflation();
  }
  void SetInflation(const ScreenFormat& format, double inflation) {
    RecordOf(format).inflation = inflation;
  }

  // Short rows are chosen for this many neighbours, unless a single search says otherwise.
  static constexpr int64_t kUsualK = 10;

 private:
  struct Record {
    DeviceCache<Screen> screen;
    // The inflation that recent searches have measured, or 0 before the first.
    std::atomic<double> inflation = 0;
  };

  enum class ShortRows { kNotConsidered, kUnused, kUsed };

  Record& RecordOf(const ScreenFormat& format) {
    if (format.shortened) return short_;
    return format.coarse() ? coarse_ : fine_;
  }

  // Whether the search can have this screen on the device while it runs.
  bool HasRoomFor(const SearchRequest& search, const ScreenFormat& format);

  const SearcherUse use_;
  Record short_;
  Record coarse_;
  Record fine_;
  std::atomic<ShortRows> short_rows_ = ShortRows::kNotConsidered;
  // Written once, before `short_rows_` says that it is used.
  Shortening shortening_;
  std::atomic<bool> is_for_index_ = false;
};

}  // namespace clserve::knn
