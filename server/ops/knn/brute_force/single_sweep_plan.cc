// Plans a single sweep; see kernels/knn/brute_force/screen/single_sweep.cl.
#include <cmath>

#include "server/ops/knn/brute_force/planner.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

// A single sweep takes three times as long for each pair as rounds through the coarse screen do.
// With more points than this, that outweighs what it saves.
constexpr int64_t kMostPoints = 8192;
// The guess needs k different rows of the lanes' tables, and is loose unless there are many more.
constexpr int64_t kLeastPointsForEachNeighbour = 32;
// Where more points than this pass for each neighbour, too many lanes would overflow.
constexpr double kMostInflation = 2;

class SingleSweepPlanner : Planner {
 public:
  using Planner::Planner;

  std::optional<Plan> Through(const ScreenOption& screen) const {
    if (!Suits(screen)) return std::nullopt;
    const int64_t k = problem_.k;
    // Neighbours in one lane make as many crossings as the square of their number.
    const Round round{.end = problem_.n,
                      .keep = k,
                      .rank = k,
                      .capacity = std::min((k + 7) * (k + 7), problem_.n),
                      .candidates = 0.6 * static_cast<double>(k * (k + 1)),
                      .is_single = true};
    const size_t per_query = ScratchPerQuery(round) + PassBytes(problem_, screen.format);
    const double seconds = costs_.ScreenSeconds(screen.format, round, problem_.m);
    const int64_t most =
        std::min<int64_t>(ScratchBytes(facts_) / per_query,
                          std::llround(static_cast<double>(problem_.m) * kTileSeconds / seconds));
    return WithTimes(
        {.format = screen.format, .pass = PassSize(problem_.m, most), .rounds = {round}},
        screen.inflation);
  }

 private:
  bool Suits(const ScreenOption& screen) const {
    const double eligible = static_cast<double>(problem_.n) * problem_.eligible_share;
    return CanSweepOnce(facts_, screen.format, problem_.k) &&
           problem_.space.rule().screen == kProofOfDistances && !problem_.residuals &&
           !problem_.cautious && !problem_.is_for_radius && problem_.fetched_rows == 0 &&
           problem_.n <= kMostPoints && screen.inflation <= kMostInflation &&
           eligible >= static_cast<double>(kLeastPointsForEachNeighbour * problem_.k);
  }
};

}  // namespace

std::optional<Plan> PlanSingleSweep(const DeviceFacts& facts, const Problem& problem,
                                    const ScreenOption& screen) {
  return SingleSweepPlanner(facts, problem).Through(screen);
}

}  // namespace clserve::knn
