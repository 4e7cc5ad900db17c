#include "client/cpp/search_batches.h"

#include <cstring>
#include <numeric>

#include "client/cpp/policy.h"
#include "client/cpp/transfer.h"
#include "common/host_limits.h"
#include "common/rows.h"

namespace clserve::client_internal {
namespace {

TensorSpec SpecOf(const Input& input) {
  if (const auto* tensor = std::get_if<Tensor>(&input)) return tensor->spec;
  if (const auto* remote = std::get_if<RemoteTensor>(&input)) return remote->spec;
  return {};
}

// Makes a temporary index of the points, so that they are sent and prepared only once.
absl::StatusOr<Search> WithIndex(const Client& client, Search search, const CallOptions& call) {
  const CreateIndexOptions creation{.options = search.searched.options,
                                    .columns = std::exchange(search.point_columns, {})};
  ASSIGN_OR_RETURN(Index index, client.CreateIndex(*search.searched.points, creation, call));
  search.searched = {std::move(index), std::move(search.searched.selection)};
  return search;
}

}  // namespace

int64_t RowCount(const Input& input) {
  const TensorSpec spec = SpecOf(input);
  return spec.shape.empty() ? 0 : spec.shape[0];
}

absl::Status CheckFitsThisHost(double bytes, absl::string_view finding) {
  static const size_t memory = HostMemoryLimit();
  if (bytes <= static_cast<double>(memory)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(finding, " ", FormatBytes(static_cast<size_t>(std::min(bytes, 0x1p63))),
                   ", and this host has ", FormatBytes(memory),
                   "; ask for fewer queries or neighbours at a time"));
}

void PlaceRows(const Output& batch, int64_t first, int64_t total, Output& whole) {
  const Tensor& rows = batch.tensor();
  if (whole.tensor().spec.shape.empty()) {
    TensorSpec spec = rows.spec;
    spec.shape[0] = total;
    whole.value = Tensor::Allocate(std::move(spec));
  }
  if (rows.data.size() == 0) return;
  std::memcpy(RowsOf(whole.tensor(), first, rows.spec.shape[0]).data.data(), rows.data.data(),
              rows.data.size());
}

SearchBatches::SearchBatches(const Client& client, Session& session, Search search,
                             CallOptions call, Deadline deadline)
    : client_(client),
      session_(session),
      search_(std::move(search)),
      call_(std::move(call)),
      deadline_(deadline),
      // Own rows are taken to be one until the server says how many there are.
      total_(search_.queries ? RowCount(*search_.queries) : 1) {
  if (call_.on_batch) call_.on_progress = nullptr;
}

void SearchBatches::StartPass(Cost cost) {
  cost_ = std::move(cost);
  done_ = 0;
  // The first query goes alone. If the server refuses even that, smaller batches cannot help.
  most_queries_ = 1;
  ++passes_;
  if (call_.on_batch && search_.queries) call_.on_batch(0, total_);
}

double SearchBatches::BytesOf(int64_t count) const {
  const double query_bytes =
      search_.queries ? static_cast<double>(SpecOf(*search_.queries).bytes()) / total_ : 0;
  return count * query_bytes + cost_(done_ + count) - cost_(done_);
}

absl::StatusOr<Search> SearchBatches::NextBatch() {
  // The most queries that stay within the limit of bytes, or else one.
  int64_t fitting = std::min<int64_t>(1, total_);
  for (int64_t too_many = std::min(most_queries_, total_ - done_) + 1; fitting + 1 < too_many;) {
    const int64_t middle = std::midpoint(fitting, too_many);
    (BytesOf(middle) <= most_bytes_ ? fitting : too_many) = middle;
  }
  count_ = fitting;
  started_ = Clock::now();
  return BatchAt(done_, count_);
}

absl::StatusOr<Search> SearchBatches::BatchAt(int64_t first, int64_t count) const {
  Search batch = search_;
  batch.first_own_row = first;
  batch.own_row_count = count;
  for (std::optional<Input>* rows : {&batch.queries, &batch.radii}) {
    if (*rows) {
      ASSIGN_OR_RETURN(*rows, PartOf(**rows, first, count));
    }
  }
  return batch;
}

absl::StatusOr<Input> SearchBatches::PartOf(const Input& rows, int64_t first, int64_t count) const {
  // An input with too few rows is sent whole, so that the server says what is wrong with it.
  if (SpecOf(rows).rank() == 0 || RowCount(rows) < first + count) return rows;
  if (const auto* tensor = std::get_if<Tensor>(&rows)) {
    RETURN_IF_ERROR(CheckTensor(*tensor, "queries"));
    return RowsOf(*tensor, first, count);
  }
  CallOptions call = CallWithTimeLeft();
  call.keep = true;
  const SliceOptions range{.begin = {first}, .end = {first + count}, .strides = {1}};
  ASSIGN_OR_RETURN(const TensorResult sliced, client_.Slice(rows, range, call));
  return sliced.output.remote();
}

CallOptions SearchBatches::CallWithTimeLeft() const { return WithDeadline(deadline_, call_); }

absl::Status SearchBatches::ShrinkAfter(const absl::Status& failure) {
  if (absl::IsInvalidArgument(failure) && done_ > 0) {
    return Invalid("in the batch that starts at query ", done_, ": ", failure.message());
  }
  if (!absl::IsResourceExhausted(failure) || count_ < 2) return failure;
  most_bytes_ = BytesOf(count_) / 2;
  return absl::OkStatus();
}

absl::Status SearchBatches::Advance(uint64_t generation, const Execution& execution,
                                    const std::optional<OwnRows>& own_rows) {
  if (own_rows) total_ = own_rows->total;
  if (search_.radii && RowCount(*search_.radii) != total_) {
    return Invalid("radii is ", SpecOf(*search_.radii).ToString(),
                   "; it must have one for each of ", total_, " queries");
  }
  if (own_rows && passes_ == 1) {
    if (!whole_.own_rows) whole_.own_rows = OwnRows{.total = total_};
    PlaceRows(own_rows->indices, done_, total_, whole_.own_rows->indices);
    own_ids_.Add(own_rows->ids);
  }
  whole_.generation = generation;
  if (generation != 0) search_.searched.selection.freshness = {.at_generation = generation};
  whole_.execution.device = execution.device;
  for (const auto phase : {&Execution::queue_seconds, &Execution::copy_in_seconds,
                           &Execution::compute_seconds, &Execution::copy_out_seconds}) {
    whole_.execution.*phase += execution.*phase;
  }

  if (done_ == 0 && total_ > 0)
    most_bytes_ = std::min<double>(BytesOf(total_) / 2, kSearchBatchBytes);
  done_ += count_;
  double most = static_cast<double>(done_) * kSearchBatchGrowth;
  if (call_.on_batch) {
    most = std::min(most, count_ * (kWatchedBatchTime / (Clock::now() - started_)));
    call_.on_batch(std::min(done_, total_), total_);
  }
  most_queries_ = std::max(static_cast<int64_t>(most), kFirstSearchQueries);
  return absl::OkStatus();
}

absl::Status TryInBatches(const Client& client, Session& session, const Search& search,
                          const CallOptions& call, Deadline deadline,
                          const std::function<absl::Status(SearchBatches&)>& in_batches) {
  const auto try_once = [&](const Search& tried) {
    SearchBatches batches(client, session, tried, call, deadline);
    return in_batches(batches);
  };
  if (search.searched.points && call.transport != Transport::kInline) {
    const absl::StatusOr<Search> indexed = WithIndex(client, search, WithDeadline(deadline, call));
    absl::Status status = indexed.ok() ? try_once(*indexed) : indexed.status();
    // If there is no room for the index, or a proxy hides its server, the search does without one.
    const bool lacks_room = absl::IsResourceExhausted(indexed.status());
    if (!lacks_room && !absl::IsFailedPrecondition(status)) return status;
  }
  const bool may_restart = search.searched.selection.freshness.at_generation == 0;
  for (int restarts = 0;; ++restarts) {
    absl::Status status = try_once(search);
    if (!absl::IsAborted(status) || !may_restart || restarts == kGenerationRestarts) return status;
  }
}

}  // namespace clserve::client_internal
