// Exact search without a tree. docs/internals/brute-force.md explains the screens and the rounds.
#pragma once

#include "server/ops/knn/searcher.h"

namespace clserve::knn {

// Compares every query with every point. Making one costs nothing until it is used.
class BruteForceSearcher : public Searcher {
 public:
  // Predicts the time of a search through this searcher's screen of short rows, which
  // BruteForceSeconds cannot know of. Infinite if it has no such screen.
  virtual double SecondsWithShortRows(const DeviceFacts& facts, const Space& space, int64_t n,
                                      int64_t m, int64_t k) const = 0;
};

std::unique_ptr<BruteForceSearcher> MakeBruteForce(SearcherUse use);

// What each point takes in the screen that searches start with, and in the finer one that some data
// needs. Each is 0 if there is no such screen.
struct ScreenBytes {
  size_t first = 0;
  size_t second = 0;
};

ScreenBytes ScreenBytesPerPoint(const DeviceFacts& facts, const Space& space);

// Predicts the device time for `m` queries among `n` points. Unless `built`, that includes building
// a screen.
double BruteForceSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                         int64_t k, bool built);

}  // namespace clserve::knn
