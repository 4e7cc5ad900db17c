// A radius search first counts each query's pairs, so that it knows the size of its result before
// it makes any of it. make_lists.h then fills the lists.

#include "server/ops/knn/radius/radius.h"

#include <cmath>

#include "common/parallel.h"
#include "server/opencl/device.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/radius/make_lists.h"
#include "server/ops/knn/radius/sort_lists.h"
#include "server/ops/primitives/host_tensor.h"
#include "server/values/value_builder.h"

namespace clserve::knn {
namespace {

// Counting starts with this many queries and grows by a factor, so that a radius which holds far
// too much is refused after little work. The larger factor is for a result that promises to fit.
constexpr int64_t kFirstPageQueries = 1024;
constexpr int64_t kCautiousGrowth = 8;
constexpr int64_t kBoldGrowth = 64;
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
    // The offsets, two copies of a page of them, the radii and the own rows' indices. The lists'
    // size is checked once it is known.
    need.host_bytes += 5 * (queries_ + 1) * sizeof(int64_t);
    need.device_bytes += OffsetBytesOnDevice(device.facts());
    if (terms_.counts_only) return need;
    // The log with its counter, and a page's entries with its last offset and its check.
    const int64_t entries = PageEntries(device.facts());
    need.device_bytes += LogCapacity(device.facts()) * sizeof(LoggedPair) + sizeof(uint32_t) +
                         entries * EntryBytes() + SortingBytes(entries) +
                         AccumulatingBytes(queries_) + 2 * sizeof(int64_t) +
                         kNotingGroup * NoteBytesPerQuery(device.facts(), spec_.space);
    return need;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(PairSearch search, PairSearch::Start(*this, queue, inputs));
    CountedPairs counted{queue, search};
    RETURN_IF_ERROR(SetLimits(counted));
    RETURN_IF_ERROR(Count(counted));
    RETURN_IF_ERROR(search.CheckPoints());

    Outcome outcome{{counted.offsets}};
    if (corpus_.own_positions()) {
      ASSIGN_OR_RETURN(
          outcome.outputs.emplace_back(),
          IndicesOf(queue, search.snapshot(), Value::OnHost(*corpus_.own_positions())));
    }
    if (!terms_.counts_only) {
      counted.has_room_on_device =
          ClaimRoomForResults(queue, search.snapshot(), counted.pairs, ResultBytes());
      RETURN_IF_ERROR(
          MakeLists(counted, spec_, terms_, PageEntries(queue.facts()), outcome.outputs));
    }
    outcome.details = search.report();
    return outcome;
  }

 private:
  // A tally, an offset, a limit and the notes of a walk.
  size_t OwnBytesPerQuery(const DeviceFacts& facts) const override {
    return 2 * sizeof(uint64_t) + spec_.space.real_bytes() +
           (terms_.counts_only ? 0 : NoteBytesPerQuery(facts, spec_.space));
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
  // The offsets stay on the device unless they would take much of it.
  size_t OffsetBytesOnDevice(const DeviceFacts& facts) const {
    const size_t bytes = (queries_ + 1) * sizeof(int64_t);
    return bytes <= PageBytes(facts) / 8 ? bytes : 0;
  }
  int64_t LogCapacity(const DeviceFacts& facts) const {
    if (terms_.counts_only || queries_ > UINT32_MAX) return 0;
    const auto room = static_cast<int64_t>(ScratchBytes(facts) / 4 / sizeof(LoggedPair));
    return std::min({kLeastLogged + kLoggedPerQuery * queries_, room, MostPairs()});
  }

  absl::Status SetLimits(CountedPairs& counted) const {
    const Space& space = spec_.space;
    if (terms_.radius) {
      ASSIGN_OR_RETURN(counted.sink.bin_limits,
                       UploadLimits(counted.queue, space, {LimitOfRadius(space, *terms_.radius)}));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(counted.limits,
                     ReadAsFloat64(counted.queue, *counted.search.other_inputs()[0]));
    const std::span<double> values = counted.limits->As<double>();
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

  // Counts each query's pairs into the offsets, and refuses a result that is too large.
  absl::Status Count(CountedPairs& counted) const {
    CommandQueue& queue = counted.queue;
    if (const int64_t capacity = LogCapacity(queue.facts()); capacity > 0) {
      counted.sink.numbers.log_capacity = static_cast<uint32_t>(capacity);
      ASSIGN_OR_RETURN(counted.sink.log, queue.Allocate(capacity * sizeof(LoggedPair)));
      ASSIGN_OR_RETURN(counted.sink.logged, queue.Upload(std::vector<uint32_t>{0}));
    }
    ASSIGN_OR_RETURN(
        const ValueBuilder offsets,
        ValueBuilder::Create(queue, OutputSpecs()[0], OffsetBytesOnDevice(queue.facts())));
    const int64_t zeros = terms_.counts_only ? 0 : 1;
    RETURN_IF_ERROR(offsets.Write(queue, 0, Bytes::Own(std::vector<int64_t>(zeros))));
    int64_t allowed = terms_.counts_only ? queries_ : kFirstPageQueries;
    for (int64_t first = 0, count = 0; first < queries_; first += count) {
      if (first > 0) RETURN_IF_ERROR(queue.EndTile());
      // A page takes the rest too, rather than leave a smaller one.
      const int64_t rest = queries_ - first;
      count = std::min(rest < 2 * allowed ? rest : allowed, counted.search.page_queries());
      ASSIGN_OR_RETURN(Sink sink, counted.SinkOf(spec_.space, first, count));
      ASSIGN_OR_RETURN(sink.tallies, queue.Allocate(count * sizeof(int64_t)));
      RETURN_IF_ERROR(queue.Fill(sink.tallies, 0));
      RETURN_IF_ERROR(terms_.counts_only ? counted.search.Find(first, count, sink)
                                         : AddPage(counted, {first, count, counted.pairs}, sink));
      const double promised_bytes =
          static_cast<double>(counted.pairs * ResultBytes()) * queries_ / (first + count);
      allowed = count * (promised_bytes <= terms_.max_list_bytes ? kBoldGrowth : kCautiousGrowth);
      RETURN_IF_ERROR(offsets.Write(queue, (zeros + first) * sizeof(int64_t), sink.tallies,
                                    count * sizeof(int64_t)));
    }
    ASSIGN_OR_RETURN(counted.offsets, offsets.Build(queue));
    return absl::OkStatus();
  }

  // A place to keep the notes of a walk of `page`, if there is spare room for them, and else null.
  // All of them together take at most a page's room, so that they leave some for the result.
  WalkNotes* ClaimNotes(CountedPairs& counted, const ListPage& page) const {
    const DeviceFacts& facts = counted.queue.facts();
    const size_t each = NoteBytesPerQuery(facts, spec_.space);
    // A search of several sources gives up its claims after each one.
    if (each == 0 || !counted.search.is_one_source() ||
        (page.first_query + page.queries) * each > PageBytes(facts)) {
      return nullptr;
    }
    WalkNotes* notes = &counted.notes.emplace_back();
    return counted.queue.TryClaim(notes, (page.queries + kNotingGroup) * each) ? notes : nullptr;
  }

  // Counts the next page, and turns the sink's tallies into its offsets. It joins the page before
  // if both fit.
  absl::Status AddPage(CountedPairs& counted, ListPage page, const Sink& sink) const {
    const DeviceFacts& facts = counted.queue.facts();
    WalkNotes* notes = ClaimNotes(counted, page);
    RETURN_IF_ERROR(counted.search.Find(page.first_query, page.queries, sink, notes));
    if (notes != nullptr && notes->tree != nullptr) page.notes = notes;
    RETURN_IF_ERROR(AccumulateCounts(counted.queue, sink.tallies, page));
    counted.pairs += page.length;
    RETURN_IF_ERROR(CheckSize(facts, counted.pairs, page.first_query + page.queries, page.longest));
    // A tree does not log its pairs.
    const bool used_tree = counted.search.report().algorithm == Algorithm::kKdTree;
    if (used_tree || counted.pairs > counted.sink.numbers.log_capacity) counted.sink.log = {};

    ListPage* last = counted.pages.empty() ? nullptr : &counted.pages.back();
    if (last == nullptr || last->notes != nullptr || page.notes != nullptr ||
        last->queries + page.queries > counted.search.page_queries() ||
        last->length + page.length > PageEntries(facts)) {
      counted.pages.push_back(std::move(page));
      return absl::OkStatus();
    }
    last->queries += page.queries;
    last->length += page.length;
    last->longest = std::max(last->longest, page.longest);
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
