#include "server/ops/knn/search.h"

#include "server/opencl/device.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/knn.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/merge.h"
#include "server/ops/knn/query_page.h"
#include "server/ops/knn/segments/pooled_partitions.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/sums.h"
#include "server/ops/primitives/host_tensor.h"
#include "server/values/value_builder.h"

namespace clserve::knn {
namespace {

// A search shorter than this saves waits: it starts before its queries are checked, and goes on to
// the next source before it knows that the results of the last are final.
constexpr double kShortSeconds = 0.04;

// One call of SearchSegments.
class PagedSearch {
 public:
  PagedSearch(CommandQueue& queue, std::span<const SegmentPtr> segments, const Scope& scope,
              const SearchSpec& spec, const SearchPlan& plan, Value& queries,
              const ValueBuilder& indices, const ValueBuilder& distances)
      : queue_(queue),
        segments_(segments),
        scope_(scope),
        spec_(spec),
        plan_(plan),
        queries_(queries),
        indices_(indices),
        distances_(distances),
        merger_(queue, spec.k, DataType::kInt64),
        preparer_(Preparer::ForQueries(spec.space, queries.spec().dtype)) {}

  absl::Status Run() {
    if (plan_.page_queries < query_count() && plan_.placement.streamed_rows() > 0) {
      // To stream the points only once, every query's best so far must wait in host memory. Without
      // room for that, the points are streamed again for each page.
      const absl::StatusOr<Bytes> parking =
          queue_.device().host_budget().Allocate(query_count() * ParkedBytesPerQuery());
      if (parking.ok()) return RunSourceBySource(*parking);
    }
    return ForEachPage([&](const Page& page) {
      Ranking best;
      bool is_reported = false;
      const auto search = [&](const auto& source) {
        is_reported = source.ends_snapshot;
        return SearchSource(source, page, best, page.is_short);
      };
      RETURN_IF_ERROR(ForEachSource(queue_, plan_.placement, scope_,
                                    {page.task.queries.count, spec_.k}, search, search));
      return is_reported ? absl::OkStatus() : ReportBest(page, best);
    });
  }

  const KnnReport& report() const { return report_; }

 private:
  // Consecutive queries, as a task that has no results yet.
  struct Page {
    int64_t first;
    SearchTask task;
    // Whether waits matter beside the work.
    bool is_short;
  };

  // The search of one source for a page, and the merge of its results.
  struct SourceTask {
    SearchTask task;
    RowNumbering numbering = {};
    // The best before this source, and with it.
    Ranking earlier;
    Ranking merged;
    // Whether the search fills `merged` itself.
    bool is_reported = false;
  };

  int64_t query_count() const { return queries_.spec().shape[0]; }

  absl::Status ForEachPage(absl::FunctionRef<absl::Status(const Page&)> visit) {
    for (int64_t first = 0; first < query_count(); first += plan_.page_queries) {
      if (first > 0) RETURN_IF_ERROR(queue_.EndTile());
      ASSIGN_OR_RETURN(const Page page,
                       PreparePage(first, std::min(plan_.page_queries, query_count() - first)));
      RETURN_IF_ERROR(visit(page));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<SearchTask> TaskOfQueries(int64_t first, int64_t count) {
    if (count == query_count()) {
      ASSIGN_OR_RETURN(std::optional<SearchTask> few,
                       TaskOfFewGoodQueries(queue_, spec_, queries_));
      if (few) return *std::move(few);
    }
    ASSIGN_OR_RETURN(Buffer given, QueriesOnDevice(queue_, queries_, first, count));
    return PrepareQueries(queue_, preparer_, spec_, std::move(given), first, count);
  }

  absl::StatusOr<Page> PreparePage(int64_t first, int64_t count) {
    ASSIGN_OR_RETURN(SearchTask task, TaskOfQueries(first, count));
    task.is_filtered = scope_.is_filtered;
    task.rescanned = &report_.rescanned_queries;
    const bool is_short =
        SearchSeconds(queue_.facts(), segments_, count, spec_.k, spec_.share) <= kShortSeconds;
    if (!is_short) RETURN_IF_ERROR(preparer_.Check(queue_));
    return Page{first, std::move(task), is_short};
  }

  // Makes room for the `k` nearest among a source's `points`, and for their merge with `best`.
  absl::StatusOr<SourceTask> SetUp(const Page& page, const Ranking& best, int64_t k, int64_t points,
                                   bool ends_snapshot) const {
    SearchTask task = page.task;
    task.k = k;
    task.limits = best.limits;
    RETURN_IF_ERROR(task.AllocateResults(queue_));
    ASSIGN_OR_RETURN(Ranking merged, NewRanking(page, ends_snapshot));
    merged.points = best.points + points;
    return SourceTask{.task = std::move(task), .earlier = best, .merged = std::move(merged)};
  }

  // Merges the source's neighbours of a page into `best`. If it `may_go_ahead`, it also does so for
  // as many of the next sources as it can before it waits, which keeps the device busy. Their
  // limits are sound even if this source's results are not final, since those are real neighbours.
  absl::Status SearchSource(const Source& source, const Page& page, Ranking& best,
                            bool may_go_ahead) {
    const int64_t points = source.eligible_count();
    ASSIGN_OR_RETURN(SourceTask own,
                     SetUp(page, best, std::min(spec_.k, points), points, source.ends_snapshot));
    own.task.eligible = source.eligible;
    own.task.earlier_points = best.points;
    own.numbering = source.numbering;
    const bool is_alone = !best.values && source.ends_snapshot && own.task.k == spec_.k;
    const FinalResults final_results{own.merged, own.numbering, spec_.DeviceReport()};
    ASSIGN_OR_RETURN(const QueuedSearch queued,
                     source.searcher.Begin(queue_, source.points, own.task,
                                           is_alone ? &final_results : nullptr));
    own.is_reported = queued.is_reported;
    if (queued.algorithm == Algorithm::kKdTree) report_.algorithm = queued.algorithm;

    // Everything that follows the search is queued before the one wait for it.
    best = own.merged;
    const size_t place = unsettled_.size();
    unsettled_.push_back(own);
    RETURN_IF_ERROR(MergeUnsettled(page, place));
    preparer_.RequestFindings(queue_);
    bool goes_ahead = may_go_ahead && queued.complete && source.visit_next;
    while (goes_ahead && HasRoomToGoAhead(page)) {
      ASSIGN_OR_RETURN(goes_ahead, source.visit_next());
    }
    ASSIGN_OR_RETURN(const bool results_changed, queued.Complete());
    if (results_changed) RETURN_IF_ERROR(MergeUnsettled(page, place));
    if (place > 0) return absl::OkStatus();
    unsettled_.clear();
    return preparer_.Check(queue_);
  }

  absl::Status SearchSource(const PooledPartitions& source, const Page& page, Ranking& best,
                            bool /*may_go_ahead*/) {
    ASSIGN_OR_RETURN(SourceTask own, SetUp(page, best, spec_.k, source.least_eligible_count(),
                                           source.ends_snapshot));
    ASSIGN_OR_RETURN(own.numbering, source.Search(own.task, best));
    best = own.merged;
    RETURN_IF_ERROR(Merge(page, own));
    return preparer_.Check(queue_);
  }

  absl::Status MergeUnsettled(const Page& page, size_t first) const {
    for (const SourceTask& source : std::span(unsettled_).subspan(first)) {
      RETURN_IF_ERROR(Merge(page, source));
    }
    return absl::OkStatus();
  }

  // The plan has room for the results of one source at a time.
  bool HasRoomToGoAhead(const Page& page) const {
    // A partition whose rows are gathered may be several sources.
    constexpr size_t kSourcesInPartition = 8;
    const size_t each = 2 * page.task.queries.count * ParkedBytesPerQuery();
    const size_t bytes = each * (unsettled_.size() + kSourcesInPartition);
    return bytes <= PageBytes(queue_.facts()) && queue_.TryHold(&unsettled_, bytes);
  }

  // Fills the outputs from `best`, which may be empty, when the last source has not done so.
  absl::Status ReportBest(const Page& page, const Ranking& best) {
    SearchTask task = page.task;
    task.k = 0;
    ASSIGN_OR_RETURN(const Ranking results, NewRanking(page, /*is_last=*/true));
    RETURN_IF_ERROR(Merge(page, {.task = task, .earlier = best, .merged = results}));
    return preparer_.Check(queue_);
  }

  // The last ranking of a page is written straight into the outputs, if they are on the device.
  absl::StatusOr<Ranking> NewRanking(const Page& page, bool is_last) const {
    Ranking ranking;
    if (is_last) {
      ranking = {distances_.buffer(), indices_.buffer()};
      if (ranking.values) ranking.values_offset = page.first * spec_.k;
      if (ranking.indices) ranking.indices_offset = page.first * spec_.k;
    }
    RETURN_IF_ERROR(merger_.Allocate(page.task.queries, is_last, ranking));
    return ranking;
  }

  // Fills the source's `merged`. If that is the page's last ranking, which has no limits, this also
  // turns the sums into distances and fills the outputs.
  absl::Status Merge(const Page& page, const SourceTask& source) const {
    const auto& [task, numbering, earlier, merged, is_reported] = source;
    if (merged.limits) return merger_.Merge(earlier, task, numbering, merged);
    if (!is_reported) {
      RETURN_IF_ERROR(merger_.Merge(earlier, task, numbering, merged, spec_.DeviceReport()));
    }
    RETURN_IF_ERROR(CopyIfOnHost(indices_, page, merged.indices));
    return CopyIfOnHost(distances_, page, merged.values);
  }

  // An output on the device already has its `part`, since NewRanking pointed the merge at it.
  absl::Status CopyIfOnHost(const ValueBuilder& output, const Page& page,
                            const Buffer& part) const {
    if (output.buffer()) return absl::OkStatus();
    const size_t offset = page.first * spec_.k * SizeOf(output.spec().dtype);
    return output.Write(queue_, offset, part, part.size());
  }

  // Streams the points once, so that each piece's tree or screen serves every page. Between
  // sources, a page's best so far waits in `parking`.
  absl::Status RunSourceBySource(const Bytes& parking) {
    bool any_parked = false;
    bool is_reported = false;
    const auto resume_each_page =
        [&](absl::FunctionRef<absl::Status(const Page&, Ranking&)> go_on) {
          return ForEachPage([&](const Page& page) -> absl::Status {
            const Bytes parked = parking.Sub(page.first * ParkedBytesPerQuery(),
                                             page.task.queries.count * ParkedBytesPerQuery());
            Ranking best;
            if (any_parked) {
              ASSIGN_OR_RETURN(best, NewRanking(page, /*is_last=*/false));
              RETURN_IF_ERROR(Unpark(parked, best));
            }
            RETURN_IF_ERROR(go_on(page, best));
            return is_reported ? absl::OkStatus() : Park(best, parked);
          });
        };
    const auto search = [&](const auto& source) {
      is_reported = source.ends_snapshot;
      absl::Status status = resume_each_page([&](const Page& page, Ranking& best) {
        return SearchSource(source, page, best, /*may_go_ahead=*/false);
      });
      any_parked = true;
      return status;
    };
    RETURN_IF_ERROR(
        ForEachSource(queue_, plan_.placement, scope_, {query_count(), spec_.k}, search, search));
    if (std::exchange(is_reported, true)) return absl::OkStatus();
    return resume_each_page(
        [&](const Page& page, Ranking& best) { return ReportBest(page, best); });
  }

  size_t ParkedBytesPerQuery() const {
    return spec_.k * (sizeof(int64_t) + spec_.space.real_bytes()) + spec_.space.real_bytes();
  }

  absl::Status Park(const Ranking& best, const Bytes& parked) {
    size_t offset = 0;
    for (const Buffer& part : {best.indices, best.values, best.limits}) {
      RETURN_IF_ERROR(queue_.Read(part, 0, parked.Sub(offset, part.size())));
      offset += part.size();
    }
    return queue_.Finish();
  }

  absl::Status Unpark(const Bytes& parked, const Ranking& best) {
    size_t offset = 0;
    for (const Buffer& part : {best.indices, best.values, best.limits}) {
      RETURN_IF_ERROR(queue_.Write(parked.Sub(offset, part.size()), part));
      offset += part.size();
    }
    return absl::OkStatus();
  }

  CommandQueue& queue_;
  const std::span<const SegmentPtr> segments_;
  const Scope& scope_;
  const SearchSpec& spec_;
  const SearchPlan& plan_;
  Value& queries_;
  const ValueBuilder& indices_;
  const ValueBuilder& distances_;
  const Merger merger_;
  Preparer preparer_;
  KnnReport report_;
  // The merges since the last time that all results were known to be final.
  std::vector<SourceTask> unsettled_;
};

}  // namespace

double SearchSeconds(const DeviceFacts& facts, std::span<const SegmentPtr> segments,
                     int64_t queries, int64_t k, const RowShare& share) {
  double seconds = 0;
  for (const SegmentPtr& segment : segments) {
    const SegmentSpec& spec = segment->spec();
    int64_t count = 0;
    for (const RowRun& run : share.RunsOf(segment->labels())) count += run.count;
    const int64_t ready = std::min(count, segment->SearchableRowsOn(facts));
    const auto missing_bytes =
        static_cast<double>((count - ready) * spec.space.given_row_bytes(spec.given));
    seconds += segment->SecondsToSearch(facts, ready, queries, k, /*built=*/true) +
               segment->SecondsToSearch(facts, count - ready, queries, k, /*built=*/false) +
               missing_bytes * HostCostsOf(facts).streamed_byte;
  }
  return seconds;
}

absl::StatusOr<Outcome> SearchSegments(CommandQueue& queue, std::span<const SegmentPtr> segments,
                                       const Scope& scope, const SearchSpec& spec, Value& queries) {
  const int64_t count = queries.spec().shape[0];
  ASSIGN_OR_RETURN(const SearchPlan plan, SearchPlan::Make(queue.facts(), segments, spec, count));
  const std::vector<TensorSpec> results = spec.ResultSpecs(count);
  const size_t on_device = plan.results_on_device ? SIZE_MAX : 0;
  ASSIGN_OR_RETURN(const ValueBuilder indices, ValueBuilder::Create(queue, results[0], on_device));
  ASSIGN_OR_RETURN(const ValueBuilder distances,
                   ValueBuilder::Create(queue, results[1], on_device));

  PagedSearch search(queue, segments, scope, spec, plan, queries, indices, distances);
  RETURN_IF_ERROR(search.Run());

  Outcome outcome{.details = search.report()};
  ASSIGN_OR_RETURN(outcome.outputs.emplace_back(), indices.Build(queue));
  ASSIGN_OR_RETURN(outcome.outputs.emplace_back(), distances.Build(queue));
  if (spec.measures == Measures::kDistancesAndSums) {
    ASSIGN_OR_RETURN(const Tensor sums, ReadToHost(queue, *outcome.outputs[1]));
    ASSIGN_OR_RETURN(Tensor reported, DistancesOf(spec.space, sums, queue.device().host_budget()));
    outcome.outputs.insert(outcome.outputs.begin() + 1, Value::OnHost(std::move(reported)));
  }
  return outcome;
}

}  // namespace clserve::knn
