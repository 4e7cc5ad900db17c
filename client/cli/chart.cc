#include "client/cli/chart.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/terminal.h"
#include "client/program/text.h"
#include "common/arithmetic.h"
#include "common/exact_element.h"

namespace clserve::cli {
namespace {

constexpr size_t kMostCharts = 8;
constexpr size_t kMostRows = 32;
constexpr int kWidestChart = 140;
// From none to all eight eighths of a cell.
constexpr const char* kRising[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
constexpr const char* kWidening[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};

// Counts, or sums of weights, which may be negative or not finite.
using Counts = std::vector<ExactNumber>;

// The greatest that is finite, or else 0.
ExactNumber PeakOf(const Counts& counts) {
  ExactNumber peak = 0;
  for (const ExactNumber count : counts) peak = std::isfinite(count) ? std::max(peak, count) : peak;
  return peak;
}

// A bar's length in eighths of a cell. Any count above zero shows.
int Eighths(ExactNumber count, ExactNumber peak, int cells) {
  if (!(count > 0)) return 0;
  return count >= peak ? 8 * cells : std::max<int>(1, std::lround(8 * cells * count / peak));
}

std::string CountText(ExactNumber count) {
  if (count != std::trunc(count) || std::fabs(count) >= 0x1p64)
    return absl::StrFormat("%.6g", count);
  return (count < 0 ? "-" : "") + Grouped(static_cast<uint64_t>(std::fabs(count)));
}

Style ColorOf(const std::string& label) {
  if (label == "red") return Style::kRed;
  if (label == "green") return Style::kGreen;
  return label == "blue" ? Style::kBlue : Style::kCyan;
}

class Charts {
 public:
  explicit Charts(const HistogramReport& report)
      : report_(report), bins_(report.edges.size() - 1), end_(bins_) {
    ExactNumber largest = 0;
    ExactNumber narrowest = INFINITY;
    for (size_t i = 0; i <= bins_; ++i) {
      if (std::isfinite(report.edges[i])) largest = std::max(largest, std::fabs(report.edges[i]));
      if (i > 0) narrowest = std::min(narrowest, report.edges[i] - report.edges[i - 1]);
    }
    if (largest > narrowest) {
      digits_ = std::clamp<double>(std::ceil(std::log10(largest / narrowest)) + 2, 5, 17);
    }
    TrimEmptyEnds();
  }

  void Draw() const {
    for (size_t i = 0; i < shown_; ++i) {
      const std::string label = !report_.labels.empty() ? Printable(report_.labels[i])
                                : total_ > 1            ? absl::StrCat("histogram ", i)
                                                        : "";
      PrintLine("");
      if (!label.empty()) PrintLine(Styled(Style::kBold, label));
      if (bins_ <= kMostRows) {
        DrawRows(CountsOf(i), ColorOf(label));
      } else {
        DrawColumns(CountsOf(i), ColorOf(label));
      }
      if (report_.below[i] + report_.above[i] + report_.nan[i] > 0) {
        PrintLine(absl::StrCat("not in a bin: ", Grouped(report_.below[i]), " below, ",
                               Grouped(report_.above[i]), " above, ", Grouped(report_.nan[i]),
                               " NaN"));
      }
    }
    PrintLine("");
    if (total_ > shown_) {
      PrintLine(absl::StrCat("and ", Grouped(total_ - shown_), " more; --json and -o give all"));
    }
  }

 private:
  Counts CountsOf(size_t histogram) const {
    const Tensor& tensor = report_.counts.tensor;
    Counts counts;
    for (size_t i = histogram * bins_; i < (histogram + 1) * bins_; ++i) {
      counts.push_back(ExactElement(tensor, i));
    }
    return counts;
  }

  // 12-bit data in a 16-bit image would otherwise fill a sixteenth of the chart.
  void TrimEmptyEnds() {
    size_t first = bins_;
    size_t end = 0;
    for (size_t i = 0; i < shown_ * bins_; ++i) {
      if (report_.counts.tensor.At(i) == 0) continue;
      first = std::min(first, i % bins_);
      end = std::max(end, i % bins_ + 1);
    }
    if (first < end && 2 * (end - first) < bins_) std::tie(first_, end_) = std::pair(first, end);
  }

  std::string Edge(ExactNumber value) const {
    const bool is_integer = value == std::trunc(value) && std::fabs(value) < 0x1p64;
    return is_integer ? absl::StrFormat("%.0f", value) : absl::StrFormat("%.*g", digits_, value);
  }
  std::string Low(size_t bin) const { return Edge(report_.edges[bin]); }
  // An integer bin ends at the last integer in it.
  std::string High(size_t bin) const {
    return Edge(report_.edges[bin + 1] - (report_.integer_bins ? 1 : 0));
  }

  void DrawRows(const Counts& counts, Style color) const {
    const ExactNumber peak = PeakOf(counts);
    int count_width = 0;
    int low_width = 0;
    int high_width = 0;
    for (size_t bin = 0; bin < bins_; ++bin) {
      low_width = std::max<int>(low_width, Low(bin).size());
      high_width = std::max<int>(high_width, High(bin).size());
      count_width = std::max<int>(count_width, CountText(counts[bin]).size());
    }
    for (size_t bin = 0; bin < bins_; ++bin) {
      const std::string label = absl::StrFormat("%*s to %*s  %*s ", low_width, Low(bin), high_width,
                                                High(bin), count_width, CountText(counts[bin]));
      const int length = Eighths(counts[bin], peak, std::max<int>(width_ - label.size() - 2, 8));
      PrintLine(label + "│" + Styled(color, Repeat("█", length / 8) + kWidening[length % 8]));
    }
  }

  void DrawColumns(const Counts& counts, Style color) const {
    const int height = shown_ == 1 ? 12 : 6;
    int margin = CountText(std::accumulate(counts.begin(), counts.end(), ExactNumber{0})).size();
    const size_t room = std::max(width_ - std::max(margin, 7) - 2, 16);
    const size_t merged = CeilDiv(end_ - first_, room);
    Counts sums(CeilDiv(end_ - first_, merged));
    for (size_t bin = first_; bin < end_; ++bin) sums[(bin - first_) / merged] += counts[bin];
    const ExactNumber peak = PeakOf(sums);
    margin = std::max<int>(margin, CountText(peak).size());
    const int cells = std::min<size_t>(room / sums.size(), 4);

    for (int row = height - 1; row >= 0; --row) {
      std::string bars;
      for (const ExactNumber sum : sums) {
        bars += Repeat(kRising[std::clamp(Eighths(sum, peak, height) - 8 * row, 0, 8)], cells);
      }
      const bool top = row == height - 1;
      PrintLine(absl::StrFormat("%*s %s%s", margin, top ? CountText(peak) : "", top ? "┤" : "│",
                                Styled(color, bars)));
    }
    const int span = cells * sums.size();
    const std::string low = Low(first_);
    const std::string high = High(end_ - 1);
    const std::string scale = merged > 1 ? absl::StrCat(Grouped(merged), " bins a column") : "";
    const int gap = std::max<int>(span - low.size() - scale.size() - high.size(), 2);
    PrintLine(absl::StrFormat("%*s └%s", margin, "0", Repeat("─", span)));
    PrintLine(absl::StrCat(Repeat(" ", margin + 2), low, Repeat(" ", gap / 2),
                           Styled(Style::kFaint, scale), Repeat(" ", gap - gap / 2), high));
  }

  const HistogramReport& report_;
  const size_t bins_;
  const size_t total_ = report_.below.size();
  const size_t shown_ = std::min(total_, kMostCharts);
  const int width_ = std::min(TerminalWidth(), kWidestChart);
  // Enough to tell neighbouring edges apart.
  int digits_ = 5;
  // The bins that the columns cover.
  size_t first_ = 0;
  size_t end_;
};

}  // namespace

void DrawHistograms(const HistogramReport& report) { Charts(report).Draw(); }

}  // namespace clserve::cli
