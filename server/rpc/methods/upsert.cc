// Upsert, from a request or from an upload.
#include "proto/wire.h"
#include "server/index/index_name.h"
#include "server/index/label_rules.h"
#include "server/index/load_jobs.h"
#include "server/ops/knn/known_good.h"
#include "server/ops/knn/validate.h"
#include "server/rpc/index_access.h"
#include "server/rpc/methods/row_intake.h"

namespace clserve {
namespace {

// Rows up to this size become a recent segment, which rides in the log of a named index.
constexpr size_t kMaxRecentBytes = kMiB;
// Packing this much takes less time than moving to another thread does.
constexpr size_t kPackInPlaceBytes = 32 * kKiB;

class RowUpsert final : public RowIntake {
 public:
  // `compared` is as for ServedIndex::CurrentToChange.
  RowUpsert(const std::shared_ptr<const v1::UpsertRequest>& request, bool compared, Call& call,
            Services& services)
      : RowIntake(request, call, services), request_(*request), compared_(compared) {}

  // Adds the points that the request itself has.
  Task<> Run(v1::UpsertResponse& response) {
    CO_ASSIGN_OR_RETURN(ValuePtr points, DecodeValue(request_.points(), "points", services_));
    CO_RETURN_IF_ERROR(co_await Check(points->spec(), /*open_ended=*/false));
    if (!is_made()) {
      CO_RETURN_IF_ERROR(co_await TakeValue(std::move(points), request_.points().has_handle()));
    }
    Encode(response);
    co_return absl::OkStatus();
  }

  // Whether the rows were fitted to an index that has since turned out to be replaced.
  Task<absl::StatusOr<bool>> UsedReplacedIndex() {
    if (origin_ == 0) co_return false;
    const absl::StatusOr<LoadedSnapshotPtr> now =
        co_await index_->CurrentToChange(/*compared=*/true, InterruptOf(call_));
    co_return now.ok() && (*now)->state.origin != origin_;
  }

  Task<> Check(TensorSpec points, bool open_ended) override {
    CO_ASSIGN_OR_RETURN(index_, FindIndexToChange(request_.name(), call_, services_));
    CO_ASSIGN_OR_RETURN(change_.terms, DecodeChangeTerms(request_.change()));
    CO_RETURN_IF_ERROR(services_.scheduler.RoomiestDevice(request_.device()).status());
    const absl::Status checked = co_await CheckRows(std::move(points), open_ended);
    // The outcome of an earlier try is the answer even if the rows no longer suit the index, as
    // after its replacement or deletion. Only a few rows that passed the checks skip the search for
    // one: taking them again costs less than reading the disk, and their commit searches anyway.
    if (checked.ok() && !open_ended && is_small()) co_return checked;
    CO_ASSIGN_OR_RETURN(outcome_, co_await index_->FindOutcome(change_, InterruptOf(call_)));
    co_return is_made() ? absl::OkStatus() : checked;
  }

  bool is_made() const override { return outcome_.has_value(); }
  bool wants_value() const override { return !is_named() || is_small(); }

  Task<> ReplyToUpload() override {
    v1::UploadResponse response;
    Encode(*response.mutable_upsert());
    co_return co_await call_.Reply(response);
  }

  void Encode(v1::UpsertResponse& response) const {
    const RowOutcome outcome = outcome_.value_or(RowOutcome());
    EncodeIndex(outcome.info, request_.name(), services_, *response.mutable_index());
    response.set_replaced_rows(outcome.removed_rows);
    response.set_first_number(outcome.first_number);
  }

 private:
  bool is_small() const { return PackedBytes() <= kMaxRecentBytes; }

  Task<> CheckRows(TensorSpec points, bool open_ended) {
    CO_ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot,
                        co_await index_->CurrentToChange(compared_, InterruptOf(call_)));
    origin_ = change_.origin = snapshot->state.origin;
    const IndexInfo& index = snapshot->info;
    const int64_t d = index.points.shape[1];
    CO_RETURN_IF_ERROR(CheckIndexSpec(points, std::nullopt, index.options));
    if (points.shape[1] != d) {
      co_return Invalid("points has shape ", FormatShape(points.shape), "; its rows must have ", d,
                        " coordinates, as those of the index do");
    }
    const std::vector<std::string> columns(request_.columns().begin(), request_.columns().end());
    CO_RETURN_IF_ERROR(knn::CheckColumns("columns", columns, d));
    if (index.columns.empty() && !columns.empty()) {
      co_return Invalid(
          "the new rows have column names, and the index has none to match them to; make the index "
          "from a frame or table with those columns, or pass a plain array to go by position");
    }
    conversion_ = {points.dtype, index.points.dtype, d};
    CO_ASSIGN_OR_RETURN(conversion_.columns, knn::MatchColumns(index.columns, columns, "new rows"));
    info_ = {.name = index.name,
             .points = {index.points.dtype, std::move(points.shape)},
             .options = index.options};
    CO_RETURN_IF_ERROR(info_.points.Validate("points"));
    attribute_types_ = index.attribute_types;
    co_return co_await TakeLabelsOf(request_, open_ended);
  }

  Task<absl::StatusOr<std::optional<HeldSegment>>> HoldInMemory(ValuePtr points,
                                                                bool is_kept) override {
    if (info_.points.shape[0] == 0) co_return std::nullopt;
    const bool small = is_small();
    if (is_named() && !small) co_return absl::ResourceExhaustedError("these rows need a file");
    if (is_kept || PackedBytes() > kPackInPlaceBytes) co_await ResumeOn(services_.pool);
    CO_ASSIGN_OR_RETURN(PackedRows packed, Pack(points, is_kept));
    CO_ASSIGN_OR_RETURN(HeldSegment rows, SegmentOfPackedRows(std::move(packed), info_));
    if (small) {
      CO_RETURN_IF_ERROR(co_await CheckValues(rows));
      CO_ASSIGN_OR_RETURN(rows.live, LastOfEachId(rows, services_.host_budget));
      co_return rows;
    }
    rows.packed = nullptr;
    CO_ASSIGN_OR_RETURN(rows, co_await LoadLarge(std::move(rows)));
    co_return rows;
  }

  Task<absl::StatusOr<HeldSegment>> HoldFile(MappedRows mapped) override {
    CO_ASSIGN_OR_RETURN(HeldSegment rows, SegmentOfFile(std::move(mapped), info_.options, 0));
    CO_ASSIGN_OR_RETURN(rows, co_await LoadLarge(std::move(rows)));
    if (!is_named()) co_return rows;
    const auto seal = [](SegmentWriter& file, const Interrupt&) { return file.Seal(0); };
    CO_RETURN_IF_ERROR(co_await WriteToFile(seal));
    rows.file = std::make_shared<BackingFile>(
        BackingFile{rows.file->mapping, file_->segment()->layout.checksum});
    change_.file = file_;
    co_return rows;
  }

  // Refuses values that cannot be searched. A device is asked only if the host cannot tell.
  Task<> CheckValues(const HeldSegment& rows) {
    if (knn::AreKnownGood({rows.points->spec(), rows.host_points}, info_.options)) {
      co_return absl::OkStatus();
    }
    co_return co_await RunLoadJob(MakeCheckJob(info_, rows), rows, request_.device());
  }

  // Checks rows that become a segment of their own. They get the numbers that they will have unless
  // another change comes first, so that what a device builds of them is of use afterwards.
  Task<absl::StatusOr<HeldSegment>> LoadLarge(HeldSegment rows) {
    co_await ResumeOn(services_.pool);
    if (const LoadedSnapshotPtr newest = index_->loaded()) {
      CO_ASSIGN_OR_RETURN(rows, FitSegment(std::move(rows), newest->state.next_number,
                                           attribute_types_, info_.options));
    }
    // If the index is being searched, building on a device now spares the next search a wait. If it
    // is not, that would only slow down a bulk load, whose segments compaction soon merges and
    // builds again.
    if (index_->IsBeingSearched()) {
      Job job = MakeLoadJob(info_, rows, /*start_an_index=*/false, services_.scheduler);
      CO_RETURN_IF_ERROR(co_await RunLoadJob(std::move(job), rows, request_.device()));
    } else {
      CO_RETURN_IF_ERROR(co_await CheckValues(rows));
    }
    co_await ResumeOn(services_.pool);
    CO_ASSIGN_OR_RETURN(rows.live, LastOfEachId(rows, services_.host_budget));
    co_return rows;
  }

  Task<> Commit(std::optional<HeldSegment> rows) override {
    change_.rows = std::move(rows);
    CO_ASSIGN_OR_RETURN(outcome_,
                        co_await index_->ChangeRows(std::move(change_), InterruptOf(call_)));
    co_return absl::OkStatus();
  }

  const v1::UpsertRequest& request_;
  const bool compared_;
  std::shared_ptr<ServedIndex> index_;
  uint64_t origin_ = 0;
  RowChange change_;
  std::optional<RowOutcome> outcome_;
};

}  // namespace

Task<> Upsert(Call& call, Services& services) {
  const auto request = std::make_shared<v1::UpsertRequest>();
  CO_RETURN_IF_ERROR(co_await call.Read(*request));
  v1::UpsertResponse response;
  // Unlike the rows of an upload, these can be read a second time. So the first try does not wait
  // for a comparison with the disk, and if the index turns out to have been replaced, a second try
  // follows.
  RowUpsert first(request, /*compared=*/false, call, services);
  if (const absl::Status status = co_await first.Run(response); !status.ok()) {
    CO_ASSIGN_OR_RETURN(const bool used_replaced_index, co_await first.UsedReplacedIndex());
    if (!used_replaced_index) co_return status;
    RowUpsert second(request, /*compared=*/true, call, services);
    CO_RETURN_IF_ERROR(co_await second.Run(response));
  }
  co_return co_await call.Reply(response);
}

std::unique_ptr<RowIntake> MakeUpsert(const std::shared_ptr<const v1::UpsertRequest>& request,
                                      Call& call, Services& services) {
  return std::make_unique<RowUpsert>(request, /*compared=*/true, call, services);
}

}  // namespace clserve
