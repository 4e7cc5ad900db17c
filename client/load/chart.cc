#include "client/load/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace clserve::load {
namespace {

// The picture and, inside it, the plot.
constexpr int kWidth = 520;
constexpr int kHeight = 340;
constexpr double kLeft = 56;
constexpr double kRight = 496;
constexpr double kTop = 34;
constexpr double kBottom = 292;

// Told apart with any common colour blindness.
constexpr const char* kColours[] = {"#0072b2", "#d55e00", "#009e73"};
constexpr double kLeastMilliseconds = 1e-3;

// The numbers 1, 2, 5, 10, 20 and so on, both ways from step 0.
double RoundNumber(int step) {
  const int decade = static_cast<int>(std::floor(step / 3.0));
  constexpr double kLeading[] = {1, 2, 5};
  return kLeading[step - 3 * decade] * std::pow(10.0, decade);
}

int FirstStepReaching(double value) {
  int step = 3 * static_cast<int>(std::floor(std::log10(value)));
  while (RoundNumber(step) < value) ++step;
  return step;
}

Tick TickAt(double value) { return {value, absl::StrFormat("%.10g", value)}; }

std::vector<Tick> LatencyTicks(const std::vector<ChartLine>& series) {
  double lowest = std::numeric_limits<double>::infinity();
  double highest = kLeastMilliseconds;
  for (const ChartLine& line : series) {
    for (const Point& point : line.points) {
      lowest = std::min(lowest, point.milliseconds);
      highest = std::max(highest, point.milliseconds);
    }
  }
  std::vector<Tick> ticks;
  const int last = FirstStepReaching(highest);
  for (int step = FirstStepReaching(std::clamp(lowest, kLeastMilliseconds, highest)) - 1;
       step <= last; ++step) {
    ticks.push_back(TickAt(RoundNumber(step)));
  }
  return ticks;
}

std::string Label(double x, double y, const char* anchor, const std::string& text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
                         text);
}

std::string GridLine(double x1, double y1, double x2, double y2) {
  return absl::StrFormat(R"(<path d="M%.1f %.1fL%.1f %.1f" stroke="#ddd"/>)", x1, y1, x2, y2);
}

std::string Dot(double x, double y, const char* colour) {
  return absl::StrFormat(R"(<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"/>)", x, y, colour);
}

}  // namespace

std::vector<Tick> TicksFromZero(double highest) {
  const double step = highest > 0 ? RoundNumber(FirstStepReaching(highest / 6)) : 1;
  std::vector<Tick> ticks = {TickAt(0)};
  do {
    ticks.push_back(TickAt(ticks.size() * step));
  } while (ticks.back().value < highest);
  return ticks;
}

std::string DrawLatencyChart(const std::vector<ChartLine>& series, const std::vector<Tick>& x_ticks,
                             const std::string& x_title) {
  const std::vector<Tick> y_ticks = LatencyTicks(series);
  const auto x_of = [&](double x) {
    const double first = x_ticks.front().value;
    return std::lerp(kLeft, kRight, (x - first) / (x_ticks.back().value - first));
  };
  const auto y_of = [&](double milliseconds) {
    const double first = y_ticks.front().value;
    return std::lerp(
        kBottom, kTop,
        std::log(std::max(milliseconds / first, 1.0)) / std::log(y_ticks.back().value / first));
  };

  std::string svg = absl::StrFormat(
      R"(<svg viewBox="0 0 %d %d" width="%d" height="%d" role="img" font-size="12" fill="#333">)",
      kWidth, kHeight, kWidth, kHeight);
  for (const auto& [value, label] : x_ticks) {
    absl::StrAppend(&svg, GridLine(x_of(value), kTop, x_of(value), kBottom),
                    Label(x_of(value), kBottom + 18, "middle", label));
  }
  for (const auto& [value, label] : y_ticks) {
    absl::StrAppend(&svg, GridLine(kLeft, y_of(value), kRight, y_of(value)),
                    Label(kLeft - 8, y_of(value) + 4, "end", label));
  }
  absl::StrAppend(&svg, Label((kLeft + kRight) / 2, kBottom + 40, "middle", x_title),
                  Label(kLeft - 8, kTop - 18, "end", "ms"));
  for (size_t i = 0; i < series.size(); ++i) {
    const double legend_x = kLeft + 20 + 70.0 * i;
    absl::StrAppend(&svg, Dot(legend_x, kTop - 22, kColours[i]),
                    Label(legend_x + 9, kTop - 18, "start", series[i].name));
    std::string line;
    for (const Point& point : series[i].points) {
      absl::StrAppendFormat(&line, "%.1f,%.1f ", x_of(point.x), y_of(point.milliseconds));
      svg += Dot(x_of(point.x), y_of(point.milliseconds), kColours[i]);
    }
    absl::StrAppendFormat(&svg,
                          R"(<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>)",
                          line, kColours[i]);
  }
  return svg + "</svg>";
}

}  // namespace clserve::load
