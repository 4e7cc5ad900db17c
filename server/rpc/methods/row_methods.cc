// DeleteRows, GetRows and ScanRows, and the table of all the methods on rows.
#include "absl/container/flat_hash_map.h"
#include "proto/wire.h"
#include "server/labels/row_filter.h"
#include "server/rpc/ids.h"
#include "server/rpc/index_access.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/methods/row_intake.h"
#include "server/rpc/plain_numbers.h"

namespace clserve {
namespace {

// With its framing, well under the 4 MiB that a stock client accepts.
constexpr size_t kScanMessageBytes = 2 * kMiB;

// A row of a snapshot. A null segment stands for an id that no row has.
struct RowPlace {
  const HeldSegment* segment = nullptr;
  int64_t row = 0;
};

// Upper bounds on what some rows take on the wire, and in memory while their message is built and
// sent.
struct RowsSize {
  void Add(const RowPlace& place, const IndexInfo& index, bool plain_numbers) {
    // A number, or the framing of a string, with the mark for a missing value.
    constexpr size_t kValueBytes = 10;
    const size_t values = index.attribute_types.size() + 1;
    const size_t element_bytes = plain_numbers ? kPlainNumberBytes : SizeOf(index.points.dtype);
    wire += index.points.shape[1] * element_bytes + values * kValueBytes;
    strings += values;
    if (place.segment == nullptr) return;
    const auto add_text = [&](const Series& series) {
      if (series.string_count() == 0) return;
      AnyStringOf(series, place.row, [&](absl::string_view text) {
        wire += text.size() + kValueBytes;
        ++strings;
        return false;
      });
    };
    const Labels& labels = *place.segment->labels;
    if (labels.ids) add_text(*labels.ids);
    for (const auto& [name, series] : labels.attributes) add_text(series);
  }
  size_t memory() const {
    constexpr size_t kStringObjectBytes = 64;
    return 3 * wire + strings * kStringObjectBytes;
  }

  size_t wire = 0;
  size_t strings = 0;
};

absl::Status EncodePoints(std::span<const RowPlace> places, const IndexInfo& index,
                          const Scheduler& scheduler, v1::Tensor& message) {
  const TensorSpec spec = {index.points.dtype, {std::ssize(places), index.points.shape[1]}};
  EncodeSpec(spec, message);
  std::string& data = *message.mutable_data();
  data.resize(spec.bytes());
  absl::flat_hash_map<const HeldSegment*, std::vector<RowToCopy>> by_segment;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i].segment != nullptr) by_segment[places[i].segment].push_back({places[i].row, i});
  }
  for (auto& [segment, rows] : by_segment) {
    RETURN_IF_ERROR(GatherPoints(*segment, std::move(rows), data.data(), scheduler));
  }
  return absl::OkStatus();
}

void EncodeIds(std::span<const RowPlace> places, const IndexInfo& index, v1::Series& message) {
  SeriesBuilder ids(index.has_string_ids ? SeriesType::kString : SeriesType::kInt64);
  for (const auto& [segment, row] : places) {
    const Labels& labels = *segment->labels;
    labels.ids ? ids.AddRowOf(*labels.ids, row) : ids.AddInt64(labels.NumberAt(row));
  }
  EncodeSeries(std::move(ids).Build(), message);
}

// Encodes the points and the attributes of the rows, but not their ids.
absl::Status EncodeRows(std::span<const RowPlace> places, const LoadedSnapshot& snapshot,
                        const Scheduler& scheduler, bool plain_numbers, v1::Rows& message) {
  RETURN_IF_ERROR(EncodePoints(places, snapshot.info, scheduler, *message.mutable_points()));
  if (plain_numbers) ChangeToPlainNumbers(*message.mutable_points());
  for (const auto& [name, type] : snapshot.info.attribute_types) {
    SeriesBuilder values(type);
    const HeldSegment* last_segment = nullptr;
    const Series* series = nullptr;
    for (const auto& [segment, row] : places) {
      if (std::exchange(last_segment, segment) != segment) {
        series = nullptr;
        if (segment != nullptr && segment->labels->attributes.contains(name)) {
          series = &segment->labels->attributes.at(name);
        }
      }
      series == nullptr ? values.AddMissing() : values.AddRowOf(*series, row);
    }
    EncodeSeries(std::move(values).Build(), (*message.mutable_attributes())[name]);
  }
  return snapshot.CheckFiles();
}

template <typename Request>
Task<absl::StatusOr<LoadedSnapshotPtr>> SnapshotToRead(const Request& request, Call& call,
                                                       Services& services) {
  CO_ASSIGN_OR_RETURN(const auto index, FindIndexToRead(request.name(), call, services));
  CO_ASSIGN_OR_RETURN(const Freshness freshness, DecodeFreshness(request.freshness()));
  co_return co_await index->Current(freshness, ServedIndex::Use::kRows, InterruptOf(call));
}

Task<> DeleteRows(Call& call, Services& services) {
  v1::DeleteRowsRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  CO_ASSIGN_OR_RETURN(const auto index, FindIndexToChange(request.name(), call, services));
  if (request.has_ids() == !request.where().empty()) {
    co_return Invalid("give either ids or where, to say which rows to delete");
  }
  RowChange change;
  change.kind = RowChange::Kind::kDelete;
  CO_ASSIGN_OR_RETURN(change.terms, DecodeChangeTerms(request.change()));
  CO_ASSIGN_OR_RETURN(change.ids, co_await DecodeIds(request.ids(), "ids", services));
  change.where = std::move(*request.mutable_where());
  CO_ASSIGN_OR_RETURN(const RowOutcome outcome,
                      co_await index->ChangeRows(std::move(change), InterruptOf(call)));
  v1::DeleteRowsResponse response;
  EncodeIndex(outcome.info, request.name(), services, *response.mutable_index());
  response.set_deleted_rows(outcome.removed_rows);
  co_return co_await call.Reply(response);
}

Task<> GetRows(Call& call, Services& services) {
  v1::GetRowsRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  CO_ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot,
                      co_await SnapshotToRead(request, call, services));
  CO_ASSIGN_OR_RETURN(const Series ids, co_await DecodeIds(request.ids(), "ids", services));
  CO_RETURN_IF_ERROR(CheckWantedIds(ids, snapshot->info, "ids"));
  // Too many ids are refused before any is looked up.
  RowsSize size;
  size.Add({}, snapshot->info, request.plain_numbers());
  CO_RETURN_IF_ERROR(call.ReserveReply(ids.rows * size.wire, ids.rows * size.memory()));

  co_await ResumeOn(services.pool);
  std::vector<RowPlace> places(ids.rows);
  for (const HeldSegment& segment : snapshot->state.segments) {
    const std::vector<int64_t> rows =
        segment.labels->LastRowOfEachId(ids, segment.live, services.host_budget);
    for (int64_t i = 0; i < ids.rows; ++i) {
      if (rows[i] >= 0) places[i] = {&segment, rows[i]};
    }
  }
  v1::GetRowsResponse response;
  size = {};
  for (const RowPlace& place : places) {
    size.Add(place, snapshot->info, request.plain_numbers());
    response.add_found(place.segment != nullptr);
  }
  CO_RETURN_IF_ERROR(call.ReserveReply(size.wire, size.memory()));
  CO_RETURN_IF_ERROR(EncodeRows(places, *snapshot, services.scheduler, request.plain_numbers(),
                                *response.mutable_rows()));
  response.set_generation(snapshot->info.generation);
  co_return co_await call.Reply(response);
}

// Sends the rows of a scan, in messages of limited size.
class RowScan {
 public:
  RowScan(const v1::ScanRowsRequest& request, LoadedSnapshotPtr snapshot, Call& call,
          Services& services)
      : snapshot_(std::move(snapshot)),
        plain_numbers_(request.plain_numbers()),
        call_(call),
        services_(services) {
    EncodeIndex(snapshot_->info, request.name(), services, *response_.mutable_index());
  }

  // Runs on the thread pool, and ends there.
  Task<> Add(const HeldSegment& segment, RowSet rows) {
    constexpr int64_t kRowsAtOnce = 4096;
    std::vector<int64_t> some;
    for (int64_t first = 0; first < rows.size(); first += kRowsAtOnce) {
      some.clear();
      rows.ForEach(first, std::min(kRowsAtOnce, rows.size() - first),
                   [&](int64_t row) { some.push_back(row); });
      for (const int64_t row : some) {
        const RowPlace place = {&segment, row};
        RowsSize larger = size_;
        larger.Add(place, snapshot_->info, plain_numbers_);
        if (larger.wire > kScanMessageBytes && !places_.empty()) {
          CO_RETURN_IF_ERROR(co_await Send());
          co_await ResumeOn(services_.pool);
          larger = {};
          larger.Add(place, snapshot_->info, plain_numbers_);
        }
        places_.push_back(place);
        size_ = larger;
      }
    }
    co_return absl::OkStatus();
  }

  // Sends the rows that have been added since the last message.
  Task<> Send() {
    CO_RETURN_IF_ERROR(call_.ReserveReply(size_.wire, size_.memory()));
    v1::Rows& rows = *response_.mutable_rows();
    EncodeIds(places_, snapshot_->info, *rows.mutable_ids());
    CO_RETURN_IF_ERROR(EncodeRows(places_, *snapshot_, services_.scheduler, plain_numbers_, rows));
    CO_RETURN_IF_ERROR(co_await call_.Write(response_, Bytes()));
    response_.Clear();
    places_.clear();
    size_ = {};
    co_return call_.Interrupt();
  }

 private:
  const LoadedSnapshotPtr snapshot_;
  const bool plain_numbers_;
  Call& call_;
  Services& services_;
  v1::ScanRowsResponse response_;
  std::vector<RowPlace> places_;
  RowsSize size_;
};

Task<> ScanRows(Call& call, Services& services) {
  v1::ScanRowsRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  CO_ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot,
                      co_await SnapshotToRead(request, call, services));
  co_await ResumeOn(services.pool);
  Condition condition;
  if (!request.where().empty()) {
    CO_ASSIGN_OR_RETURN(condition, ParseCondition(request.where(), snapshot->info.attribute_types));
  }
  const Interrupt interrupt = InterruptOf(call);
  RowScan scan(request, snapshot, call, services);
  for (const HeldSegment& segment : snapshot->state.segments) {
    CO_ASSIGN_OR_RETURN(const RowSet meeting,
                        RowsMeeting(condition, *segment.labels, services.host_budget, interrupt));
    CO_RETURN_IF_ERROR(co_await scan.Add(segment, meeting.And(segment.live)));
  }
  co_return co_await scan.Send();
}

}  // namespace

std::vector<Method> RowMethods() {
  return {
      {ComputePath("Upsert"), Upsert},
      {ComputePath("DeleteRows"), DeleteRows},
      {ComputePath("GetRows"), GetRows},
      {ComputePath("ScanRows"), ScanRows},
  };
}

}  // namespace clserve
