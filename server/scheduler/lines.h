// Jobs wait in lines by their estimated time, so that short ones pass long ones.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>

namespace clserve {

enum Line { kTinyLine, kShortLine, kMediumLine, kLongLine };

inline constexpr std::array kLines = {kTinyLine, kShortLine, kMediumLine, kLongLine};

struct LineRule {
  double below_seconds;
  // How many batches of the line may run at once. Each has a thread.
  size_t places;
  // Further places, for a job that should take under half as long as any in its line that has
  // started. A job of a second thus never waits for many that take a minute.
  size_t places_for_shorter = 0;
};

// Measured on an H100. Tiny jobs are all driver time, which threads cannot share. With two short
// ones, one is queued while the other runs, and the rest wait and merge. Medium ones overlap each
// other's copies. Long ones take turns, two at a time.
inline constexpr LineRule kLineRules[] = {{20e-6, 1}, {2e-3, 2}, {0.25, 3}, {HUGE_VAL, 6, 6}};
inline constexpr size_t kLongTurnsAtOnce = 2;

inline Line LineFor(double estimated_seconds) {
  for (const Line line : kLines) {
    if (estimated_seconds < kLineRules[line].below_seconds) return line;
  }
  return kLongLine;
}

}  // namespace clserve
