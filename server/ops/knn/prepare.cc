#include "server/ops/knn/prepare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "server/ops/knn/known_good.h"

namespace clserve::knn {
namespace {

// Up to this many values, a single work-group is faster, since it can clear the findings itself and
// so saves a command.
constexpr uint64_t kElementsOfLoneGroup = 8192;

// Writing a copy of this many bytes takes longer than a wait for the device.
size_t LeastUncopiedBytes(const DeviceFacts& facts) { return facts.is_cpu ? kMiB : 64 * kMiB; }

// How many loads a work-item of the conversion has under way at once.
int64_t LoadsAtOnce(const DeviceFacts& facts, DataType given) {
  if (!HasGpuShape(facts)) return 1;
  return SizeOf(given) == sizeof(double) ? 4 : 8;
}

// SinCos is accurate up to this size.
constexpr double kLargestAngle = 1e9;

// No sum over coordinates up to this size overflows, even if every step rounds up.
double LargestCoordinate(const Space& space) {
  if (space.rule().transform == Transform::kUnitLength) return space.largest_real();
  if (space.rule().transform == Transform::kSphere) return kLargestAngle;
  const double growth = 1.001 * std::exp(space.sum_rounding());
  const double largest_term = space.largest_real() / growth / static_cast<double>(space.d);
  // Some drivers' fmod is exact only up to a quotient of 1e300.
  const bool takes_root = SquaresGivenValues(space) || space.box != nullptr;
  return (takes_root ? std::sqrt(largest_term) : largest_term) / 2;
}

// If all the values are smaller than this, a difference of a hundredth of their size has a square
// that loses bits to underflow.
double SizeableCoordinate(const Space& space) { return 128 * std::sqrt(space.smallest_real()); }

const char* RemedyForRange(const Space& space) {
  return space.type == DataType::kFloat32 ? "use float64 points" : "rescale the data";
}

// The largest latitude. In float32, the nearest value to a right angle is a little beyond it.
double LargestLatitude(const Space& space, DataType given) {
  if (space.degrees) return 90;
  return given == DataType::kFloat32 ? static_cast<float>(HALF_PI) : HALF_PI;
}

// The stride between the axes' lengths in Space::box: 0 if all axes share one.
uint32_t LengthStride(const Space& space) {
  return space.box != nullptr && space.box->size() > 1 ? 1 : 0;
}

// Fills the task's `exact_queries` from `source`, which holds its queries as values of `type`.
absl::Status AddParametersTo(CommandQueue& queue, const Buffer& source, DataType type,
                             SearchTask& task) {
  const Space& space = task.queries.space;
  Buffer lengths;
  if (space.box != nullptr) {
    ASSIGN_OR_RETURN(lengths, queue.Upload(*space.box));
  }
  const int64_t count = task.queries.count;
  ASSIGN_OR_RETURN(task.exact_queries,
                   queue.Allocate(count * space.d * space.CoordinateBytes(task.residuals)));
  Program program = space.MakeProgramOfAnyMetric("knn/add_parameters.cl");
  program.DefineType("SOURCE", type).Define("HAS_PARAMETERS");
  return queue.Launch(task.ReadingQueries(std::move(program)), "AddParameters",
                      ElementGrid(queue.facts(), count), source, static_cast<uint32_t>(count),
                      static_cast<uint32_t>(space.d), lengths, LengthStride(space), space.p,
                      task.exact_queries);
}

// Whether the size of every value is below `limit`, as that of a NaN is not.
template <typename T>
bool AreBelow(std::span<const T> values, double limit) {
  // Floats are compared as floats and with no branch, so that the loop is vectorised.
  using Real = std::conditional_t<std::is_same_v<T, float>, float, double>;
  const auto bound = static_cast<Real>(limit);
  int all = 1;
  for (const T value : values) all &= std::abs(static_cast<Real>(value)) < bound ? 1 : 0;
  return all != 0;
}

template <typename T>
bool AreRowsKnownGood(std::span<const T> values, const Space& space) {
  // Half the device's limit leaves a margin for rounding, on the host or on the device.
  constexpr double kExactIntegers = 0x1p53;
  const double limit = LargestCoordinate(space) / 2;
  if (!AreBelow(values, std::is_integral_v<T> ? std::min(limit, kExactIntegers) : limit)) {
    return false;
  }
  const Transform transform = space.rule().transform;
  if (transform != Transform::kUnitLength && transform != Transform::kSphere) return true;
  for (size_t first = 0; first < values.size(); first += space.columns) {
    const std::span<const T> row = values.subspan(first, space.columns);
    const bool is_good = transform == Transform::kSphere
                             ? AreBelow(row.first(1), LargestLatitude(space, DataType::kFloat64))
                             : !AreBelow(row, space.smallest_real());
    if (!is_good) return false;
  }
  return true;
}

}  // namespace

bool AreKnownGood(const Tensor& points, const IndexOptions& options) {
  const Space space = Space::Of(points.spec.dtype, points.spec.shape[1], options);
  return VisitDataType(points.spec.dtype,
                       [&]<typename T>(T) { return AreRowsKnownGood<T>(points.As<T>(), space); });
}

absl::Status TooSmallToTellApart(const Space& space) {
  return Invalid("points: every value is below ", SizeableCoordinate(space),
                 " in size, so distances would vanish in ", NameOf(space.type), "; ",
                 RemedyForRange(space));
}

bool SquaresGivenValues(const Space& space) {
  const MetricRule& rule = RuleOf(space.metric);
  return rule.keeps_rows() && (rule.term == SQUARED_DIFFERENCE || rule.term == NEGATED_PRODUCT);
}

absl::Status AddParameters(CommandQueue& queue, SearchTask& task) {
  if (!task.queries.space.has_parameters()) return absl::OkStatus();
  return AddParametersTo(queue, task.queries.values, task.queries.type, task);
}

Program Preparer::MakeProgram(std::string file) const {
  return Program(std::move(file)).DefineType("SOURCE", given_).DefineType("REAL", space_.type);
}

Program Preparer::ConvertProgram(const DeviceFacts& facts) const {
  return MakeProgram("knn/convert.cl").Define("AT_ONCE", LoadsAtOnce(facts, given_));
}

absl::StatusOr<Rows> Preparer::Prepare(CommandQueue& queue, const Buffer& source, int64_t first,
                                       int64_t count) {
  Buffer target;
  if (sizes_ == nullptr || !space_.rule().keeps_rows()) {
    ASSIGN_OR_RETURN(target, queue.Allocate(count * space_.row_bytes()));
  }
  RETURN_IF_ERROR(Start(queue, source, first, count, target));
  return target ? Rows(space_, count, target) : Rows(space_, count, source, given_);
}

absl::StatusOr<Rows> Preparer::PreparePage(CommandQueue& queue, const Buffer& source, int64_t first,
                                           int64_t count) {
  const bool needs_change = given_ != space_.type || !space_.rule().keeps_rows();
  if (needs_change || count * space_.row_bytes() < LeastUncopiedBytes(queue.facts())) {
    return Prepare(queue, source, first, count);
  }
  RETURN_IF_ERROR(Start(queue, source, first, count, {}));
  RETURN_IF_ERROR(Check(queue));
  return Rows(space_, count, source);
}

absl::Status Preparer::Start(CommandQueue& queue, const Buffer& source, int64_t first,
                             int64_t count, const Buffer& target) {
  ASSIGN_OR_RETURN(const Buffer findings, queue.Allocate(sizeof(Findings)));
  RETURN_IF_ERROR(ConvertAndTransform(queue, source, count, target, findings));
  first_ = first;
  unread_ = findings;
  return absl::OkStatus();
}

absl::Status Preparer::Convert(CommandQueue& queue, const Buffer& source, int64_t count,
                               const Buffer& target, const Buffer& findings) const {
  const uint64_t elements = count * space_.columns;
  Grid grid = ElementGrid(queue.facts(), CeilDiv(elements, LoadsAtOnce(queue.facts(), given_)));
  if (elements <= kElementsOfLoneGroup) grid.groups = 1;
  if (grid.groups > 1) RETURN_IF_ERROR(queue.Fill(findings, 0));
  const bool must_be_exact = sizes_ != nullptr || space_.has_parameters();
  return queue.Launch(ConvertProgram(queue.facts()), "Convert", grid, source, elements,
                      static_cast<uint32_t>(space_.columns), LargestCoordinate(space_),
                      SizeableCoordinate(space_), uint32_t{sizes_ != nullptr},
                      uint32_t{must_be_exact}, target, findings);
}

absl::Status Preparer::ConvertAndTransform(CommandQueue& queue, const Buffer& source, int64_t count,
                                           const Buffer& target, const Buffer& findings) const {
  const DeviceFacts& facts = queue.facts();
  const auto rows = static_cast<uint32_t>(count);
  const auto d = static_cast<uint32_t>(space_.d);
  const uint64_t elements = count * space_.d;
  switch (space_.rule().transform) {
    case Transform::kNone:
      break;
    case Transform::kUnitLength:
      RETURN_IF_ERROR(Convert(queue, source, count, target, findings));
      return queue.Launch(Program("knn/unit_length.cl").DefineType("REAL", space_.type),
                          "ScaleToUnitLength", TeamGrid(facts, count), target, rows, d, findings);
    case Transform::kWrap: {
      RETURN_IF_ERROR(Convert(queue, source, count, target, findings));
      ASSIGN_OR_RETURN(const Buffer lengths, queue.Upload(*space_.box));
      return queue.Launch(MakeProgram("knn/transform.cl"), "WrapIntoBox", ElementGrid(facts, count),
                          target, rows, d, lengths, LengthStride(space_));
    }
    case Transform::kSphere:
      RETURN_IF_ERROR(Convert(queue, source, count, {}, findings));
      return queue.Launch(MakeProgram("knn/transform.cl"), "PlaceOnSphere",
                          ElementGrid(facts, count), source, rows, uint32_t{space_.degrees},
                          LargestLatitude(space_, given_), kLargestAngle, target, findings);
    case Transform::kBits:
      // Every byte is a good one.
      RETURN_IF_ERROR(queue.Fill(findings, 0));
      return queue.Launch(MakeProgram("knn/transform.cl"), "PackBits", ElementGrid(facts, elements),
                          source, static_cast<uint32_t>(space_.columns), d, elements, target);
  }
  return Convert(queue, source, count, target, findings);
}

void Preparer::RequestFindings(CommandQueue& queue) {
  if (!unread_) return;
  arriving_ = Bytes::Allocate(sizeof(Findings));
  queue.ReadAtFinish(std::exchange(unread_, {}), arriving_);
}

absl::Status Preparer::Check(CommandQueue& queue) {
  RequestFindings(queue);
  if (arriving_.size() == 0) return absl::OkStatus();
  RETURN_IF_ERROR(queue.Finish());
  std::memcpy(&found_, std::exchange(arriving_, {}).data(), sizeof(found_));
  if (sizes_ != nullptr && found_.any_nonzero != 0) sizes_->any_nonzero = true;
  if (sizes_ != nullptr && found_.any_sizeable != 0) sizes_->any_sizeable = true;

  // Each finding is the complement of a row's number, so the largest is the first bad row. Bad
  // values have been replaced by zeros, so "all zeros" is reported only for a row with no other
  // fault.
  const uint32_t fault = std::max(
      {found_.not_finite, found_.too_large, found_.inexact, found_.all_zeros, found_.bad_latitude});
  if (fault == 0) return absl::OkStatus();
  const auto refuse = [&](const auto&... reason) {
    return Invalid(sizes_ != nullptr ? "points" : "queries", ": row ", first_ + ~fault, " ",
                   reason...);
  };
  if (found_.not_finite == fault) {
    return refuse("has a NaN or an infinity; every value must be finite");
  }
  if (found_.bad_latitude == fault) {
    return refuse("has a latitude beyond ", space_.degrees ? "90 degrees" : "pi/2 radians",
                  " in size; a row is (latitude, longitude), in that order",
                  space_.degrees ? "" : ", and options.degrees says that it is in degrees");
  }
  if (found_.too_large == fault && space_.rule().transform == Transform::kSphere) {
    return refuse("has a longitude beyond ", kLargestAngle, " in size");
  }
  if (found_.too_large == fault) {
    return refuse("has a value beyond ", LargestCoordinate(space_),
                  " in size, so a distance could overflow ", NameOf(space_.type), "; ",
                  RemedyForRange(space_));
  }
  if (found_.inexact == fault) {
    return refuse("has an integer that float64 cannot hold exactly; ",
                  "every integer up to 2^53 in size is accepted");
  }
  return refuse("is all zeros in ", NameOf(space_.type),
                ", so it has no direction for the cosine metric");
}

absl::Status Preparer::MakeCoordinates(CommandQueue& queue, const Buffer& source,
                                       SearchTask& task) {
  if (space_.MayHaveResiduals(given_)) {
    RETURN_IF_ERROR(Check(queue));
    task.residuals = found_.any_rounded != 0;
  }
  if (!task.residuals) return AddParameters(queue, task);
  if (space_.has_parameters()) return AddParametersTo(queue, source, given_, task);
  const uint64_t elements = task.queries.count * space_.d;
  ASSIGN_OR_RETURN(task.exact_queries, queue.Allocate(elements * space_.CoordinateBytes(true)));
  return queue.Launch(ConvertProgram(queue.facts()), "SplitValues",
                      ElementGrid(queue.facts(), elements), source, elements, task.exact_queries);
}

}  // namespace clserve::knn
