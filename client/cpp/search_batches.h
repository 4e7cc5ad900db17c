// Takes a search that is too large for one call in batches of queries, at one generation. The
// result is allocated once and each batch is copied into it. docs/reference/clients.md has the
// policy, which the Python client shares.
#pragma once

#include "client/cpp/row_labels.h"
#include "client/cpp/steps/search.h"

namespace clserve::client_internal {

// An index and a distance, at their widest.
inline constexpr double kNeighbourBytes = 16;

// RESOURCE_EXHAUSTED if this process could not hold `bytes`. `finding` starts the message, as in
// "the results take".
absl::Status CheckFitsThisHost(double bytes, absl::string_view finding);

// Copies `batch` to its place among `total` rows. The first batch allocates `whole`.
void PlaceRows(const Output& batch, int64_t first, int64_t total, Output& whole);

// One try at a whole search. Its first call fixes the generation of all the others.
class SearchBatches {
 public:
  // The bytes that the results of the queries before `end` take.
  using Cost = std::function<double(int64_t end)>;

  SearchBatches(const Client& client, Session& session, Search search, CallOptions call,
                Deadline deadline);

  // Runs `step` on one batch after another, of which there is one at least, and calls
  // `take(first_query, result)` for each. A search may make several such passes.
  template <typename Step, typename Take>
  absl::Status ForEach(Step step, Cost cost, Take take) {
    StartPass(std::move(cost));
    do {
      ASSIGN_OR_RETURN(step.search, NextBatch());
      const auto result = Compute(session_, step, CallWithTimeLeft());
      if (!result.ok()) {
        RETURN_IF_ERROR(ShrinkAfter(result.status()));
        continue;
      }
      const int64_t first = done_;
      RETURN_IF_ERROR(Advance(result->generation, result->execution, result->own_rows));
      whole_.algorithm = result->algorithm;
      RETURN_IF_ERROR(take(first, *result));
    } while (done_ < total_);
    return absl::OkStatus();
  }

  // Runs `step` on one query, apart from the pass that is going on.
  template <typename Step>
  absl::StatusOr<typename Step::Result> Sample(Step step, int64_t query) {
    ASSIGN_OR_RETURN(step.search, BatchAt(query, 1));
    return Compute(session_, step, CallWithTimeLeft());
  }

  // How many queries there are. It is known from the first result on.
  int64_t total() const { return total_; }

  // Sets the fields that the results of all searches have.
  template <typename Result>
  void Describe(Result& result) {
    result.generation = whole_.generation;
    result.algorithm = whole_.algorithm;
    result.execution = whole_.execution;
    result.own_rows = whole_.own_rows;
    if (result.own_rows) result.own_rows->ids = own_ids_.TakeIds();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void StartPass(Cost cost);
  absl::StatusOr<Search> NextBatch();
  absl::StatusOr<Search> BatchAt(int64_t first, int64_t count) const;
  absl::StatusOr<Input> PartOf(const Input& rows, int64_t first, int64_t count) const;
  CallOptions CallWithTimeLeft() const;
  // Halves the batches if the last was refused as too large. Any other failure is returned.
  absl::Status ShrinkAfter(const absl::Status& failure);
  // Records a batch that has succeeded, and sizes the next.
  absl::Status Advance(uint64_t generation, const Execution& execution,
                       const std::optional<OwnRows>& own_rows);
  // The bytes that the next `count` queries take, with their results.
  double BytesOf(int64_t count) const;

  const Client& client_;
  Session& session_;
  Search search_;
  CallOptions call_;
  const Deadline deadline_;
  int64_t total_ = 0;
  // Gathers the fields that Describe gives. Its `counts` is not used.
  CountsResult whole_;
  JoinedLabels own_ids_;
  int passes_ = 0;

  // The state of the present pass. `done_` queries are finished, and the batch has `count_`.
  Cost cost_;
  int64_t done_ = 0;
  int64_t count_ = 0;
  int64_t most_queries_ = 0;
  double most_bytes_ = 0;
  Clock::time_point started_;
};

// Calls `in_batches`, and starts again a few times if the server drops the generation meanwhile.
absl::Status TryInBatches(const Client& client, Session& session, const Search& search,
                          const CallOptions& call, Deadline deadline,
                          const std::function<absl::Status(SearchBatches&)>& in_batches);

// Runs `step` in one call or, if that is refused as too large, as `in_batches(batches, result)`.
// `watched` says that the caller wants to see progress, so the search goes in batches at once.
template <typename Step, typename InBatches, typename Result = typename Step::Result>
absl::StatusOr<Result> RunSearch(const Client& client, Session& session, const Step& step,
                                 const CallOptions& call, InBatches in_batches,
                                 bool watched = false) {
  const Deadline deadline = DeadlineAfter(call.timeout);
  if (!watched) {
    absl::StatusOr<Result> result = Compute(session, step, call);
    if (!absl::IsResourceExhausted(result.status()) || call.keep) return result;
  }
  Result whole;
  const absl::Status status =
      TryInBatches(client, session, step.search, call, deadline, [&](SearchBatches& batches) {
        whole = Result();
        RETURN_IF_ERROR(in_batches(batches, whole));
        batches.Describe(whole);
        return absl::OkStatus();
      });
  // A batch's error would number a bad query within that batch. One call gives its true number.
  if (watched && absl::IsInvalidArgument(status)) {
    return RunSearch(client, session, step, call, in_batches);
  }
  RETURN_IF_ERROR(status);
  if (step.search.searched.points) whole.generation = 0;
  return whole;
}

// The length of an input's first axis, or 0 if it has none.
int64_t RowCount(const Input& input);

}  // namespace clserve::client_internal
