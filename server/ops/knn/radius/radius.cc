// A radius search first counts each query's pairs, so that it knows the size of its result before
// it makes any of it. Then it fills the lists, a page at a time: from a log that the counting kept,
// if that has every pair, or else by searching again.

#include "server/ops/knn/radius/radius.h"

#include <cmath>

#include "common/parallel.h"
#include "common/rows.h"
#include "server/opencl/device.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/radius/pair_search.h"
#include "server/ops/knn/radius/sort_lists.h"
#include "server/ops/primitives/host_tensor.h"
#include "server/values/value_builder.h"

namespace clserve::knn {
namespace {

// Counting starts with this many queries and grows by this factor, so that a radius which holds far
// too much is refused after little work.
constexpr int64_t kFirstPageQueries = 1024;
constexpr int64_t kPageGrowth = 8;
// The log has room for this many pairs for each query, and some more.
constexpr int64_t kLoggedPerQuery = 512;
constexpr int64_t kLeastLogged = 1 << 16;

absl::Status CheckRadius(const Space& space, double radius, const auto&... name) {
  if (!std::isnan(radius) && (radius >= 0 || !space.rule().is_distance())) return absl::OkStatus();
  return Invalid(name..., " is ", radius, "; it must be ",
                 space.rule().is_distance() ? "0 or more" : "a number");
}

// A copy of float32 or float64 `radii` in host memory.
absl::StatusOr<Tensor> ReadAsFloat64(CommandQueue& queue, Value& radii) {
  ASSIGN_OR_RETURN(Tensor given, ReadToHost(queue, radii));
  if (given.spec.dtype == DataType::kFloat64) return given;
  ASSIGN_OR_RETURN(Tensor wide, AllocateTensor({DataType::kFloat64, given.spec.shape},
                                               queue.device().host_budget()));
  std::ranges::copy(given.As<float>(), wide.As<double>().begin());
  return wide;
}

class RadiusSearch final : public PairOperation {
 public:
  RadiusSearch(const Corpus& corpus, SearchSpec spec, const TensorSpec& queries, RadiusTerms terms)
      : PairOperation(corpus, std::move(spec), queries), terms_(std::move(terms)) {}

  int64_t queries() const { return queries_; }

  std::vector<TensorSpec> OutputSpecs() const override {
    std::vector<TensorSpec> specs = {{DataType::kInt64, {queries_ + (terms_.counts_only ? 0 : 1)}}};
    if (corpus_.own_positions()) specs.push_back(corpus_.own_positions()->spec);
    if (terms_.counts_only) return specs;
    specs.push_back({DataType::kInt64, {0}});
    if (terms_.with_distances) specs.push_back({spec_.space.type, {0}});
    if (terms_.with_positions) specs.push_back({DataType::kInt64, {0}});
    return specs;
  }

  std::vector<OutputRole> OutputRoles() const override {
    std::vector<OutputRole> roles = {OutputRole::kCounts};
    if (corpus_.own_positions()) roles.push_back(OutputRole::kOwnIndices);
    if (terms_.counts_only) return roles;
    roles.push_back(OutputRole::kIndices);
    if (terms_.with_distances) roles.push_back(SearchOperation::OutputRoles().back());
    if (terms_.with_positions) roles.push_back(OutputRole::kPositions);
    return roles;
  }

  SearchOperationPtr Part(RowShare share) const override {
    RadiusTerms terms = terms_;
    terms.with_positions = true;
    // The sums, which the merge needs, must not count against the size of the result.
    if (!std::exchange(terms.with_distances, true) && terms.max_list_bytes < SIZE_MAX / 2) {
      terms.max_list_bytes *= 2;
    }
    return std::make_shared<RadiusSearch>(corpus_, SpecOfPart(std::move(share)), QueriesSpec(),
                                          std::move(terms));
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device,
                                        std::span<const PlannedInput> /*inputs*/,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    ASSIGN_OR_RETURN(MemoryNeed need, PlanPages(device.facts()));
    // The offsets, the radii and the own rows' indices. The lists' size is checked once it is
    // known.
    need.host_bytes += 3 * (queries_ + 1) * sizeof(int64_t);
    if (terms_.counts_only) return need;
    // The log with its counter, and a page's entries with its last offset and its check.
    const int64_t entries = PageEntries(device.facts());
    need.device_bytes += LogCapacity(device.facts()) * sizeof(LoggedPair) + sizeof(uint32_t) +
                         entries * EntryBytes() + SortingBytes(entries) + 2 * sizeof(int64_t);
    return need;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(PairSearch search, PairSearch::Start(*this, queue, inputs));
    Budget& budget = queue.device().host_budget();
    ASSIGN_OR_RETURN(const Tensor offsets,
                     AllocateTensor({DataType::kInt64, {queries_ + 1}}, budget));
    State state{queue, search, offsets.data, offsets.As<int64_t>()};
    RETURN_IF_ERROR(SetLimits(state));
    RETURN_IF_ERROR(Count(state));
    RETURN_IF_ERROR(search.CheckPoints());

    Outcome outcome{{Value::OnHost(offsets)}};
    if (corpus_.own_positions()) {
      ASSIGN_OR_RETURN(
          outcome.outputs.emplace_back(),
          IndicesOf(queue, search.snapshot(), Value::OnHost(*corpus_.own_positions())));
    }
    if (terms_.counts_only) {
      outcome.outputs[0] = Value::OnHost(RowsOf(offsets, 1, queries_));
    } else {
      RETURN_IF_ERROR(MakeLists(state, outcome.outputs));
    }
    outcome.details = search.report();
    return outcome;
  }

 private:
  // What the stages of one run share.
  struct State {
    CommandQueue& queue;
    PairSearch& search;
    // 0, and then where each query's list ends or, if there are to be no lists, its count.
    Bytes offset_bytes;
    std::span<int64_t> offsets;
    // What the sinks of all pages start from. It has the limit if all queries share one, and the
    // log for as long as that may hold every pair.
    Sink sink = {};
    // Each query's limit as float64, unless they share one.
    std::optional<Tensor> limits = {};
  };

  // A tally, an offset and a limit.
  size_t OwnBytesPerQuery() const override {
    return 2 * sizeof(uint64_t) + spec_.space.real_bytes();
  }

  // What one entry of a list takes on the device: a Neighbour, a position and a distance.
  size_t EntryBytes() const {
    return spec_.space.neighbour_bytes() + sizeof(int64_t) + spec_.space.real_bytes();
  }
  // What one entry takes in the reply.
  size_t ResultBytes() const {
    return sizeof(int64_t) + (terms_.with_distances ? spec_.space.real_bytes() : 0);
  }
  int64_t MostPairs() const {
    return CheckedMultiply(queries_, corpus_.spec().count).value_or(INT64_MAX);
  }
  int64_t PageEntries(const DeviceFacts& facts) const {
    return std::min<int64_t>(
        {static_cast<int64_t>(PageBytes(facts) / EntryBytes()), MostPairs(), INT32_MAX});
  }
  int64_t LogCapacity(const DeviceFacts& facts) const {
    if (terms_.counts_only || queries_ > UINT32_MAX) return 0;
    const auto room = static_cast<int64_t>(ScratchBytes(facts) / 4 / sizeof(LoggedPair));
    return std::min({kLeastLogged + kLoggedPerQuery * queries_, room, MostPairs()});
  }

  absl::Status SetLimits(State& state) const {
    const Space& space = spec_.space;
    if (terms_.radius) {
      ASSIGN_OR_RETURN(state.sink.bin_limits,
                       UploadLimits(state.queue, space, {LimitOfRadius(space, *terms_.radius)}));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(state.limits, ReadAsFloat64(state.queue, *state.search.other_inputs()[0]));
    const std::span<double> values = state.limits->As<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      RETURN_IF_ERROR(CheckRadius(space, values[i], "radii[", i, "]"));
    }
    // Finding a limit takes about as long as reading this much memory.
    constexpr size_t kBytesPerLimit = 256;
    ForEachRun(values.size(), values.size() * kBytesPerLimit, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) values[i] = LimitOfRadius(space, values[i]);
    });
    return absl::OkStatus();
  }

  // The sink for `count` queries from `first` on. The caller adds its tallies.
  absl::StatusOr<Sink> SinkOf(const State& state, int64_t first, int64_t count) const {
    Sink sink = state.sink;
    sink.numbers.first_logged_query = static_cast<uint32_t>(first);
    if (!state.limits) return sink;
    const std::span<const double> limits = state.limits->As<double>().subspan(first, count);
    ASSIGN_OR_RETURN(sink.query_limits,
                     UploadLimits(state.queue, spec_.space, {limits.begin(), limits.end()}));
    return sink;
  }

  // Counts each query's pairs into the offsets, and refuses a result that is too large.
  absl::Status Count(State& state) const {
    CommandQueue& queue = state.queue;
    if (const int64_t capacity = LogCapacity(queue.facts()); capacity > 0) {
      state.sink.numbers.log_capacity = static_cast<uint32_t>(capacity);
      ASSIGN_OR_RETURN(state.sink.log, queue.Allocate(capacity * sizeof(LoggedPair)));
      ASSIGN_OR_RETURN(state.sink.logged, queue.Upload(std::vector<uint32_t>{0}));
    }
    state.offsets[0] = 0;
    int64_t total = 0;
    int64_t page = terms_.counts_only ? queries_ : kFirstPageQueries;
    for (int64_t first = 0, count = 0; first < queries_; first += count) {
      if (first > 0) RETURN_IF_ERROR(queue.EndTile());
      page = std::min(page, state.search.page_queries());
      count = std::min(std::exchange(page, page * kPageGrowth), queries_ - first);
      ASSIGN_OR_RETURN(Sink sink, SinkOf(state, first, count));
      ASSIGN_OR_RETURN(sink.tallies, queue.Allocate(count * sizeof(int64_t)));
      RETURN_IF_ERROR(queue.Fill(sink.tallies, 0));
      RETURN_IF_ERROR(state.search.Find(first, count, sink));
      const std::span<int64_t> counts = state.offsets.subspan(first + 1, count);
      RETURN_IF_ERROR(
          queue.Read(sink.tallies, 0,
                     state.offset_bytes.Sub((first + 1) * sizeof(int64_t), counts.size_bytes())));
      RETURN_IF_ERROR(queue.Finish());
      if (terms_.counts_only) continue;
      int64_t longest = 0;
      for (int64_t& number : counts) {
        longest = std::max(longest, number);
        number = total += number;
      }
      RETURN_IF_ERROR(CheckSize(queue.facts(), total, first + count, longest));
      // A tree does not log its pairs.
      const bool used_tree = state.search.report().algorithm == Algorithm::kKdTree;
      if (used_tree || total > state.sink.numbers.log_capacity) state.sink.log = {};
    }
    return absl::OkStatus();
  }

  // Refuses lists that are too large. The first `queries` have `pairs` in all, and the `longest`
  // list must fit a page.
  absl::Status CheckSize(const DeviceFacts& facts, int64_t pairs, int64_t queries,
                         int64_t longest) const {
    if (longest > PageEntries(facts)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("one query has ", longest, " points within its radius, and ", facts.id,
                       " has room for a list of ", PageEntries(facts), "; raise --device-memory"));
    }
    if (pairs * ResultBytes() <= terms_.max_list_bytes) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("the first ", queries, " of ", queries_, " queries have ", pairs,
                     " points within their radius, which take ", FormatBytes(pairs * ResultBytes()),
                     ", and this call's result may take ", FormatBytes(terms_.max_list_bytes),
                     "; ask for fewer queries at a time, or only for the counts"));
  }

  absl::Status MakeLists(State& state, std::vector<ValuePtr>& outputs) const {
    CommandQueue& queue = state.queue;
    const std::span<const int64_t> offsets = state.offsets;
    const int64_t total = offsets.back();
    const size_t limit =
        ClaimRoomForResults(queue, state.search.snapshot(), total, ResultBytes()) ? SIZE_MAX : 0;
    ASSIGN_OR_RETURN(const ValueBuilder positions,
                     ValueBuilder::Create(queue, {DataType::kInt64, {total}}, limit));
    ASSIGN_OR_RETURN(const ValueBuilder distances,
                     ValueBuilder::Create(
                         queue, {spec_.space.type, {terms_.with_distances ? total : 0}}, limit));

    for (int64_t first = 0, count = 0; offsets[first] < total; first += count) {
      if (first > 0) RETURN_IF_ERROR(queue.EndTile());
      const auto ends = offsets.subspan(first + 1);
      const int64_t fitting =
          std::ranges::upper_bound(ends, offsets[first] + PageEntries(queue.facts())) -
          ends.begin();
      count = std::min(fitting, state.search.page_queries());
      if (offsets[first + count] == offsets[first]) continue;
      ASSIGN_OR_RETURN(const ListPage page, FillLists(state, first, count));
      if (terms_.sorted) RETURN_IF_ERROR(SortLists(queue, ListsProgram(), page));
      RETURN_IF_ERROR(WriteOutputs(queue, page, positions, distances));
    }

    ASSIGN_OR_RETURN(const ValuePtr found, positions.Build(queue));
    ASSIGN_OR_RETURN(outputs.emplace_back(), IndicesOf(queue, state.search.snapshot(), found));
    if (terms_.with_distances) {
      ASSIGN_OR_RETURN(outputs.emplace_back(), distances.Build(queue));
    }
    if (terms_.with_positions) outputs.push_back(found);
    return absl::OkStatus();
  }

  // The lists of `count` queries from `first` on, each in any order.
  absl::StatusOr<ListPage> FillLists(State& state, int64_t first, int64_t count) const {
    CommandQueue& queue = state.queue;
    ListPage page{state.offsets.subspan(first, count + 1)};
    const Bytes offsets =
        state.offset_bytes.Sub(first * sizeof(int64_t), page.offsets.size_bytes());
    ASSIGN_OR_RETURN(page.offsets_on_device, queue.Allocate(offsets.size()));
    RETURN_IF_ERROR(queue.Write(offsets, page.offsets_on_device));
    ASSIGN_OR_RETURN(page.entries, queue.Allocate(page.length() * spec_.space.neighbour_bytes()));
    // Each query's tally goes from where its list starts to where it ends.
    ASSIGN_OR_RETURN(Sink sink, SinkOf(state, first, count));
    ASSIGN_OR_RETURN(sink.tallies, queue.Allocate(count * sizeof(int64_t)));
    RETURN_IF_ERROR(
        queue.Copy(page.offsets_on_device, 0, sink.tallies, 0, count * sizeof(int64_t)));
    if (sink.log) {
      const auto logged = static_cast<uint32_t>(state.offsets.back());
      RETURN_IF_ERROR(queue.Launch(ListsProgram(), "ReplayLog", ElementGrid(queue.facts(), logged),
                                   sink.log, logged, static_cast<uint32_t>(first),
                                   static_cast<uint32_t>(count), page.offsets_on_device,
                                   sink.tallies, page.entries));
      return page;
    }
    sink.entries = page.entries;
    sink.numbers.first_entry = page.offsets.front();
    sink.numbers.entry_capacity = static_cast<uint32_t>(page.length());
    RETURN_IF_ERROR(state.search.Find(first, count, sink));
    RETURN_IF_ERROR(CheckEnds(queue, page, sink.tallies));
    return page;
  }

  // Fails unless the second search found as many pairs as the first counted. A client may have
  // changed its shared memory in between.
  absl::Status CheckEnds(CommandQueue& queue, const ListPage& page, const Buffer& ends) const {
    ASSIGN_OR_RETURN(const Buffer flag, queue.Upload(std::vector<uint32_t>{0}));
    RETURN_IF_ERROR(queue.Launch(ListsProgram(), "CompareEnds",
                                 ElementGrid(queue.facts(), page.queries()), page.offsets_on_device,
                                 ends, static_cast<uint32_t>(page.queries()), flag));
    ASSIGN_OR_RETURN(const std::vector<uint32_t> differs, queue.Fetch<uint32_t>(flag, 1));
    if (differs[0] == 0) return absl::OkStatus();
    return absl::FailedPreconditionError("the points or the queries changed during the call");
  }

  absl::Status WriteOutputs(CommandQueue& queue, const ListPage& page,
                            const ValueBuilder& positions, const ValueBuilder& distances) const {
    const uint64_t first = page.offsets.front();
    const uint64_t count = page.length();
    // Results go straight into an output that is on the device.
    const auto place = [&](const ValueBuilder& output) -> absl::StatusOr<Buffer> {
      if (output.spec().elements() == 0) return Buffer();
      return output.buffer() ? output.buffer()
                             : queue.Allocate(count * SizeOf(output.spec().dtype));
    };
    const auto copy = [&](const ValueBuilder& output, const Buffer& part) {
      const size_t bytes = SizeOf(output.spec().dtype);
      if (!part || output.buffer()) return absl::OkStatus();
      return output.Write(queue, first * bytes, part, count * bytes);
    };
    ASSIGN_OR_RETURN(const Buffer of_positions, place(positions));
    ASSIGN_OR_RETURN(const Buffer of_distances, place(distances));
    RETURN_IF_ERROR(queue.Launch(ListsProgram(), "ReportEntries", ElementGrid(queue.facts(), count),
                                 page.entries, count, static_cast<uint32_t>(spec_.DeviceReport()),
                                 of_positions, positions.buffer() ? first : 0, of_distances,
                                 distances.buffer() ? first : 0));
    RETURN_IF_ERROR(copy(positions, of_positions));
    return copy(distances, of_distances);
  }

  Program ListsProgram() const {
    return spec_.space.Reporting(spec_.space.MakeProgram("knn/radius/lists.cl"));
  }

  const RadiusTerms terms_;
};

}  // namespace
}  // namespace clserve::knn

namespace clserve {

absl::StatusOr<OperationPtr> MakeRadius(const knn::Corpus& corpus, const TensorSpec& queries,
                                        const std::optional<TensorSpec>& radii, RadiusTerms terms) {
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::PairOperation::Check(corpus, queries, terms.query_columns));
  if (terms.radius.has_value() == radii.has_value()) {
    return Invalid(radii ? "radius and radii are both set" : "neither radius nor radii is set",
                   "; give one of them");
  }
  if (terms.radius) RETURN_IF_ERROR(knn::CheckRadius(spec.space, *terms.radius, "radius"));
  const auto search =
      std::make_shared<knn::RadiusSearch>(corpus, std::move(spec), queries, std::move(terms));
  const Shape wanted = {search->queries()};
  if (radii && (radii->shape != wanted ||
                (radii->dtype != DataType::kFloat32 && radii->dtype != DataType::kFloat64))) {
    return Invalid("radii is ", radii->ToString(), "; it must be float32 or float64 ",
                   FormatShape(wanted), ", one for each query");
  }
  return search;
}

}  // namespace clserve
