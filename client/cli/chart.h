#pragma once

#include "client/cli/reporter.h"

namespace clserve::cli {

// Draws the histograms on standard output: a few bins as labelled rows, many as columns.
void DrawHistograms(const HistogramReport& report);

}  // namespace clserve::cli
