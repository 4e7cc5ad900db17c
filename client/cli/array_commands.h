// One function for each command on arrays, and a struct for its flags.
#pragma once

#include "client/cli/workspace.h"

namespace clserve::cli {

// Where a histogram's mask or weights are: in a file, in a column of that file, or, if only
// `column` is set, in a column of the input.
struct MaskOrWeightsArguments {
  bool given() const { return !file.empty() || !column.empty(); }

  std::string file;
  std::string column;
};

struct WeightingArguments {
  MaskOrWeightsArguments mask;
  MaskOrWeightsArguments weights;
};

struct HistogramArguments {
  std::string input;
  std::optional<int64_t> bins;
  std::optional<RealBins> range;
  std::optional<IntegerBins> integer_bins;
  std::vector<ExactNumber> edges;
  std::vector<int> per_axis;
  bool flat = false;
  WeightingArguments weighting;
  std::string output;
};

struct HistogramddArguments {
  // One file whose last axis holds the coordinates, or a file for each.
  std::vector<std::string> inputs;
  // Each of these is empty, or has one entry for all the coordinates, or one for each.
  std::vector<int64_t> bins;
  std::vector<RealBins> ranges;
  std::vector<std::vector<ExactNumber>> edges;
  WeightingArguments weighting;
  std::string output;
};

// A sum and a difference have only the options of AddOptions.
struct ArithmeticArguments {
  std::string a;
  std::string b;
  MultiplyOptions options;
  int fraction_bits = 0;
  std::string output;
};

struct TakeArguments {
  std::string table;
  std::string indices;
  std::optional<bool> indices_header;
  TakeOptions options;
  std::string output;
};

struct ReduceArguments {
  std::string input;
  ReduceOptions options;
  std::string output;
};

struct SliceArguments {
  std::string input;
  SliceOptions slice;
  std::string output;
};

absl::Status RunHistogram(const Workspace& workspace, const HistogramArguments& arguments);
absl::Status RunHistogramdd(const Workspace& workspace, const HistogramddArguments& arguments);
absl::Status RunMultiply(const Workspace& workspace, const ArithmeticArguments& arguments);
absl::Status RunAdd(const Workspace& workspace, const ArithmeticArguments& arguments);
absl::Status RunSubtract(const Workspace& workspace, const ArithmeticArguments& arguments);
absl::Status RunTake(const Workspace& workspace, const TakeArguments& arguments);
absl::Status RunReduce(const Workspace& workspace, const ReduceArguments& arguments);
absl::Status RunSlice(const Workspace& workspace, const SliceArguments& arguments);

}  // namespace clserve::cli
