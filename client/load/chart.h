#pragma once

#include <string>
#include <vector>

namespace clserve::load {

struct Tick {
  double value = 0;
  std::string label;
};

struct Point {
  double x = 0;
  double milliseconds = 0;
};

struct ChartLine {
  std::string name;
  std::vector<Point> points;
};

// Round ticks from 0 to `highest` or beyond.
std::vector<Tick> TicksFromZero(double highest);

// An SVG line chart of up to three series of latencies, on a logarithmic scale. The x axis spans
// `x_ticks`. All text must be fit for markup as it is.
std::string DrawLatencyChart(const std::vector<ChartLine>& series, const std::vector<Tick>& x_ticks,
                             const std::string& x_title);

}  // namespace clserve::load
