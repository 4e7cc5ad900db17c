// The small languages: device selectors, token files, filters, slices and the other arguments.
#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/arguments.h"
#include "reference/slice.h"
#include "server/labels/condition.h"
#include "server/opencl/device_selector.h"
#include "server/ops/slice/slice.h"
#include "server/rpc/transport/authenticator.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

void FuzzDeviceSelector(absl::string_view input) {
  const absl::StatusOr<DeviceSelector> selector = DeviceSelector::Parse(input);
  RequireClearVerdict(selector.status());
  if (!selector.ok()) return;
  Require(DeviceSelector::Parse(selector->ToString()) == selector, "a selector's text parses back");
  const std::array<DeviceKind, 4> devices = {
      {{"nvidia", "gpu"}, {"pocl", "cpu"}, {"nvidia", "gpu"}, {"opencl", "accelerator"}}};
  const std::vector<size_t> selected = selector->Select(devices);
  Require(std::is_sorted(selected.begin(), selected.end(), std::less_equal<>()),
          "devices are selected once each, in order");
}

Seeds DeviceSelectorSeeds() {
  const std::string many = absl::StrJoin(std::vector<std::string>(64, "acc"), ",");
  return {many,
          "gpu",
          "cuda:gpu:0, CPU",
          "*:*:1",
          "level_zero::2,hip:acc",
          "opencl:accelerator,host,3"};
}

void FuzzTokenFile(absl::string_view input) {
  const absl::StatusOr<Authenticator> parsed = Authenticator::Parse(input);
  RequireClearVerdict(parsed.status());
  if (!parsed.ok()) {
    Require(!absl::StrContains(parsed.status().message(), "s3cret"), "no message has a token");
    return;
  }
  Require(!parsed->Authenticate("").ok() && !parsed->Authenticate("Bearer ").ok(),
          "a caller without a token is refused");
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(input, "\xef\xbb\xbf"), '\n')) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty()) continue;
    const absl::StatusOr<const Permissions*> found = parsed->Authenticate("Bearer " + words[0]);
    Require(found.ok() == (words[0][0] != '#'), "each token is accepted, and no comment");
    if (!found.ok()) continue;
    Require((*found)->may_write == (words.size() == 1 || words[1] == "write") &&
                (*found)->prefix == (words.size() == 3 ? words[2] : ""),
            "a token has the permissions of its own line");
  }
}

Seeds TokenFileSeeds() {
  return {"s3cret\n", "\xef\xbb\xbf# team\r\ns3cret-a read\r\n\r\ns3cret-b\twrite team.\r\n"};
}

std::string SliceText(const SliceOptions& slice) {
  std::vector<std::string> entries;
  for (size_t i = 0; i < slice.begin.size(); ++i) {
    const auto in = [i](uint64_t mask) { return ((mask >> i) & 1) != 0; };
    const std::string begin = in(slice.begin_mask) ? "" : absl::StrCat(slice.begin[i]);
    const std::string end = in(slice.end_mask) ? "" : absl::StrCat(slice.end[i]);
    entries.push_back(in(slice.ellipsis_mask)   ? "..."
                      : in(slice.new_axis_mask) ? "None"
                      : in(slice.shrink_axis_mask)
                          ? begin
                          : absl::StrCat(begin, ":", end, ":", slice.strides[i]));
  }
  return absl::StrJoin(entries, ",");
}

void FuzzSlice(absl::string_view input) {
  const absl::StatusOr<SliceOptions> slice = cli::ParseSlice(input);
  RequireClearVerdict(slice.status());
  if (!slice.ok()) return;
  const absl::StatusOr<SliceOptions> again = cli::ParseSlice(SliceText(*slice));
  Require(again.ok() && SliceText(*again) == SliceText(*slice), "a slice's text parses back");

  const Tensor tensor = Tensor::Of<uint8_t>({2, 1, 5, 3}, std::vector<uint8_t>(30));
  const absl::StatusOr<OperationPtr> operation = MakeSlice(tensor.spec, *slice);
  RequireClearVerdict(operation.status());
  if (!operation.ok()) return;
  Require((*operation)->OutputSpecs()[0] == reference::Slice(tensor, *slice).spec,
          "the server and the reference agree on the shape");
}

Seeds SliceSeeds() {
  return {"1:, ::-1, ..., 0", "[None, -1, \u2026, np.newaxis,]", "+1:None:2, :, 4:-9:-2",
          "-99999999999999999999::9223372036854775807, ::-9223372036854775808"};
}

void FuzzArguments(absl::string_view input) {
  const std::string text(input.begin(), input.end());
  for (const absl::Status& status :
       {cli::ParseFraction(text).status(), cli::ParseRange(text).status(),
        cli::ParseIntegerBins(text).status(), cli::ParseTimeout(text).status(),
        cli::ParseDelimiter(text).status(), cli::ParseMissing(text).status(),
        cli::ParseEdges(text).status()}) {
    RequireClearVerdict(status);
  }
}

Seeds ArgumentSeeds() { return {"1/255", "-1e3: inf", "4,-32768,65536", "2.5s", "tab", "nan"}; }

// Attributes of every type, named by its first letter, of which the last row has none.
RowLabels SampleLabels() {
  using List = std::vector<std::string>;
  const auto series = [](SeriesType type, const std::vector<Cell>& cells) {
    SeriesBuilder builder(type);
    for (const Cell& cell : cells) builder.Add(cell);
    builder.AddMissing();
    return std::move(builder).Build();
  };
  return {.rows = 3,
          .attributes = {{"i", series(SeriesType::kInt64, {INT64_MIN, int64_t{2}})},
                         {"f", series(SeriesType::kFloat64, {0.5, std::nan("")})},
                         {"b", series(SeriesType::kBool, {true, false})},
                         {"s", series(SeriesType::kString, {std::string(), std::string("a")})},
                         {"l", series(SeriesType::kStringList, {List{}, List{"a", "b"}})}}};
}

void FuzzWhere(absl::string_view input) {
  Budget budget("the host", kMiB);
  const Labels labels(SampleLabels());
  AttributeTypes types;
  for (const auto& [name, series] : labels.attributes) types[name] = series.type;
  const absl::StatusOr<Condition> condition = ParseCondition(input, types);
  RequireClearVerdict(condition.status());
  // The negation may be too deep, or follow a byte order mark.
  const absl::StatusOr<Condition> opposite =
      ParseCondition(absl::StrCat(R"({"$nor": [)", input, "]}"), types);
  if (!condition.ok() || !opposite.ok()) return;
  const RowSet rows = RowsMeeting(*condition, labels, budget, absl::OkStatus).value();
  const RowSet others = RowsMeeting(*opposite, labels, budget, absl::OkStatus).value();
  Require(rows.Or(others).is_all() && rows.And(others).count() == 0, "$nor is the complement");
  Require(!IsEmpty(*condition) || rows.is_all(), "an empty condition keeps every row");
}

Seeds WhereSeeds() {
  return {R"({"i": {"$gte": -2.5, "$lt": 18446744073709551615}, "s": {"$in": ["a", null]}})",
          R"({"$or": [{"f": {"$numberDouble": "NaN"}}, {"b": {"$ne": true}}, {"x": 1}]})",
          R"({"$and": [{"l": ["a", "b"]}, {"l": {"$not": {"$gt": "a"}, "$exists": true}}]})",
          R"({"$not": {"f": {"$nin": [0.5, 1e300, 3]}}})"};
}

}  // namespace

std::vector<Target> TextTargets() {
  return {{"arguments", FuzzArguments, ArgumentSeeds},
          {"device_selector", FuzzDeviceSelector, DeviceSelectorSeeds},
          {"slice", FuzzSlice, SliceSeeds},
          {"token_file", FuzzTokenFile, TokenFileSeeds},
          {"where", FuzzWhere, WhereSeeds}};
}

}  // namespace clserve::fuzz
