// One function for each command on arrays, and a struct for its flags.
#pragma once

#include "client/cli/workspace.h"

namespace clserve::cli {

struct HistogramArguments {
  std::string input;
  std::optional<int64_t> bins;
  std::optional<RealBins> range;
  std::optional<IntegerBins> integer_bins;
  std::vector<ExactNumber> edges;
  std::vector<int> per_axis;
  bool flat = false;
  std::string output;
};

struct MultiplyArguments {
  std::string a;
  std::string b;
  MultiplyOptions options;
  int fraction_bits = 0;
  std::string output;
};

struct SliceArguments {
  std::string input;
  SliceOptions slice;
  std::string output;
};

absl::Status RunHistogram(const Workspace& workspace, const HistogramArguments& arguments);
absl::Status RunMultiply(const Workspace& workspace, const MultiplyArguments& arguments);
absl::Status RunSlice(const Workspace& workspace, const SliceArguments& arguments);

}  // namespace clserve::cli
