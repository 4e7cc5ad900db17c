#include "server/ops/knn/validate.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "common/angle_names.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::knn {
namespace {

constexpr int64_t kMaxCoordinates = int64_t{1} << 30;
// float32 counts every bit of such a row exactly.
constexpr int64_t kMaxPackedBytes = int64_t{1} << 21;
constexpr double kShortestBox = 1e-100;
constexpr double kLongestBox = 1e100;
constexpr int kMaxRequestedDepth = 30;
// A message shows this many names, and this much of each.
constexpr size_t kShownNames = 8;
constexpr size_t kShownNameBytes = 40;

absl::Status CheckMatrix(absl::string_view field, const TensorSpec& spec) {
  if (spec.rank() != 2) {
    return Invalid(field, " has shape ", FormatShape(spec.shape), "; it must be [rows, d]");
  }
  if (spec.fraction_bits != 0) {
    return Invalid(field, " has fraction_bits ", spec.fraction_bits, "; k-NN accepts only 0");
  }
  return absl::OkStatus();
}

absl::Status CheckIndexOptions(const IndexOptions& options) {
  if (const MetricRule& rule = RuleOf(options.metric);
      !rule.of_differences() && options.algorithm == Algorithm::kKdTree) {
    return Invalid("options.algorithm is KD_TREE; the ", rule.name, " metric needs BRUTE_FORCE");
  }
  if (options.leaf_size < 0) {
    return Invalid("options.leaf_size is ", options.leaf_size,
                   "; it must be positive, or 0 for the server's choice");
  }
  if (options.tree_depth < 0 || options.tree_depth > kMaxRequestedDepth) {
    return Invalid("options.tree_depth is ", options.tree_depth, "; it must be from 1 to ",
                   kMaxRequestedDepth, ", or 0 for the server's choice");
  }
  if (options.leaf_size != 0 && options.tree_depth != 0) {
    return Invalid("options has leaf_size ", options.leaf_size, " and tree_depth ",
                   options.tree_depth, "; give at most one of them");
  }
  return absl::OkStatus();
}

absl::Status CheckBox(const IndexOptions& options, int64_t d) {
  if (options.box.empty()) return absl::OkStatus();
  if (const MetricRule& rule = RuleOf(options.metric);
      !rule.keeps_rows() || !rule.of_differences()) {
    return Invalid("options.box is set; the ", rule.name, " metric has no periodic box");
  }
  if (options.box.size() != 1 && std::ssize(options.box) != d) {
    return Invalid("options.box has ", options.box.size(),
                   " lengths; it must have one, or one for each of the ", d, " coordinates");
  }
  for (const double length : options.box) {
    if (length == 0 || (length >= kShortestBox && length <= kLongestBox)) continue;
    return Invalid("options.box has a length of ", length, "; each must be from ", kShortestBox,
                   " to ", kLongestBox, ", or 0 for an open axis");
  }
  return absl::OkStatus();
}

absl::Status CheckPackedBits(absl::string_view field, const TensorSpec& spec) {
  if (spec.dtype == DataType::kUint8 && spec.shape[1] <= kMaxPackedBytes) return absl::OkStatus();
  return Invalid(field, " is ", spec.ToString(),
                 "; the HAMMING metric needs bits packed into uint8, and rows of up to ",
                 kMaxPackedBytes, " bytes");
}

absl::Status CheckMetric(const IndexOptions& options, const TensorSpec& points) {
  const char* name = RuleOf(options.metric).name;
  if (options.p && options.metric != Metric::kMinkowski) {
    return Invalid("options.p is set; it is for the MINKOWSKI metric, not ", name);
  }
  if (options.p && !(*options.p >= 1)) {
    return Invalid("options.p is ", *options.p, "; it must be at least 1");
  }
  if (options.degrees && options.metric != Metric::kHaversine) {
    return Invalid("options.degrees is set; it is for the HAVERSINE metric, not ", name);
  }
  if (options.metric == Metric::kHaversine && points.shape[1] != 2) {
    return Invalid("points has shape ", FormatShape(points.shape),
                   "; the HAVERSINE metric needs rows of (latitude, longitude)");
  }
  if (options.metric == Metric::kHamming) RETURN_IF_ERROR(CheckPackedBits("points", points));
  return CheckBox(options, points.shape[1]);
}

// Replaces a tree's depth by the equivalent leaf size. Unlike a depth, that gives the same memory
// for each point in partitions of any size.
IndexOptions WithLeafSize(IndexOptions options, int64_t n) {
  if (options.tree_depth == 0) return options;
  const int64_t leaves = int64_t{1} << std::exchange(options.tree_depth, 0);
  options.leaf_size = static_cast<int>(std::clamp<int64_t>(CeilDiv(n, leaves), 1, INT32_MAX));
  return options;
}

std::string Quoted(absl::string_view name) {
  // A cut could split a character, so the part that is shown is escaped whole.
  if (name.size() <= kShownNameBytes) return absl::StrCat("'", absl::Utf8SafeCEscape(name), "'");
  return absl::StrCat("'", absl::CEscape(name.substr(0, kShownNameBytes)), "...'");
}

std::string Listed(std::span<const std::string> names) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShownNames); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", Quoted(names[i]));
  }
  return names.size() > kShownNames ? text + ", ..." : text;
}

}  // namespace

absl::StatusOr<SegmentSpec> CheckPoints(const TensorSpec& points,
                                        const std::optional<TensorSpec>& ids,
                                        const IndexOptions& options) {
  RETURN_IF_ERROR(CheckMatrix("points", points));
  const int64_t n = points.shape[0];
  const int64_t d = points.shape[1];
  if (d == 0 || d > kMaxCoordinates) {
    return Invalid("points has shape ", FormatShape(points.shape),
                   "; its rows must have 1 to 2^30 coordinates");
  }
  if (const TensorSpec wanted{DataType::kInt64, {n}}; ids && *ids != wanted) {
    return Invalid("ids is ", ids->ToString(), "; it must be ", wanted.ToString(),
                   ", one for each point");
  }
  RETURN_IF_ERROR(CheckIndexOptions(options));
  RETURN_IF_ERROR(CheckMetric(options, points));
  return SegmentSpec{Space::Of(points.dtype, d, options), points.dtype, n, ids.has_value(),
                     WithLeafSize(options, n)};
}

absl::Status CheckColumns(absl::string_view field, std::span<const std::string> columns,
                          int64_t d) {
  if (!columns.empty() && std::ssize(columns) != d) {
    return Invalid(field, " has ", columns.size(),
                   " names; it must have none, or one for each of the ", d, " coordinates");
  }
  absl::flat_hash_set<absl::string_view> seen;
  for (const std::string& name : columns) {
    if (!seen.insert(name).second) {
      return Invalid(field, " has ", Quoted(name),
                     " twice; each coordinate needs a name of its own");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckColumns(absl::string_view field, std::span<const std::string> columns,
                          const Space& space) {
  RETURN_IF_ERROR(CheckColumns(field, columns, space.columns));
  if (space.metric != Metric::kHaversine || columns.empty()) return absl::OkStatus();
  const std::optional<AngleName> first = ParseAngleName(columns[0]);
  const std::optional<AngleName> second = ParseAngleName(columns[1]);
  if (!first || !second || first->is_latitude || !second->is_latitude) return absl::OkStatus();
  return Invalid(field, " are ", Listed(columns),
                 "; the HAVERSINE metric takes the latitude first, so swap the two columns");
}

absl::StatusOr<std::vector<uint32_t>> MatchColumns(std::span<const std::string> of_points,
                                                   std::span<const std::string> given,
                                                   absl::string_view what) {
  std::vector<uint32_t> columns;
  if (of_points.empty() || given.empty() || std::ranges::equal(of_points, given)) {
    return columns;
  }
  absl::flat_hash_map<absl::string_view, uint32_t> places;
  for (const std::string& name : given) places.emplace(name, places.size());
  for (const std::string& name : of_points) {
    const auto found = places.find(name);
    if (found == places.end()) {
      return Invalid("the ", what, " have no column ", Quoted(name), ": theirs are ", Listed(given),
                     ", and the points' are ", Listed(of_points),
                     "; give them the points' names, or no names and the points' order");
    }
    columns.push_back(found->second);
  }
  return columns;
}

absl::StatusOr<SearchSpec> CheckSearch(const SegmentSpec& points,
                                       std::span<const std::string> point_columns,
                                       const TensorSpec& queries, const KnnOptions& options) {
  const Space& space = points.space;
  RETURN_IF_ERROR(CheckMatrix("queries", queries));
  if (queries.shape[1] != space.columns) {
    return Invalid("queries has shape ", FormatShape(queries.shape), "; its rows must have ",
                   space.columns, " coordinates, as the points do",
                   point_columns.empty() ? "" : ": " + Listed(point_columns));
  }
  if (space.metric == Metric::kHamming) RETURN_IF_ERROR(CheckPackedBits("queries", queries));
  if (options.k < 1) return Invalid("k is ", options.k, "; it must be at least 1");
  if (options.max_distance && !space.rule().is_distance()) {
    return Invalid("max_distance is ", *options.max_distance, "; the ", space.rule().name,
                   " metric accepts none");
  }
  if (options.max_distance && !(*options.max_distance >= 0)) {
    return Invalid("max_distance is ", *options.max_distance, "; it must be 0 or more");
  }
  SearchSpec spec{space, points.options, queries.dtype, options.k,
                  space.LimitOfSums(options.max_distance)};
  if (options.return_sums) spec.measures = Measures::kDistancesAndSums;
  RETURN_IF_ERROR(spec.ResultSpecs(queries.shape[0])[0].Validate("indices"));
  RETURN_IF_ERROR(point_columns.empty()
                      ? CheckColumns("query_columns", options.query_columns, space)
                      : CheckColumns("query_columns", options.query_columns, space.columns));
  ASSIGN_OR_RETURN(spec.query_columns,
                   MatchColumns(point_columns, options.query_columns, "queries"));
  return spec;
}

}  // namespace clserve::knn
