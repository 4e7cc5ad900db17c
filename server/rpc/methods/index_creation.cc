// CreateIndex, from a request or from an upload.
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "proto/wire.h"
#include "server/index/load_jobs.h"
#include "server/rpc/index_access.h"
#include "server/rpc/methods/row_intake.h"

namespace clserve {
namespace {

absl::Status CheckReplacing(const IndexInfo& old, bool replace, const IndexOptions& options) {
  if (!replace) {
    return absl::AlreadyExistsError(
        absl::StrCat("the index '", old.name, "' already exists; set replace to replace it"));
  }
  constexpr Metric kDefault = MetricChoice();
  if (options.metric.given()) return absl::OkStatus();
  if (old.options.metric == kDefault) {
    if (old.options.box.empty() || !options.box.empty()) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("the index '", old.name,
                     "' has a periodic box, and its replacement would have none; set options.box, "
                     "or set the metric if you mean that"));
  }
  const auto name_of = [](Metric metric) {
    return absl::AsciiStrToLower(
        absl::StripPrefix(v1::Metric_Name(static_cast<v1::Metric>(metric)), "METRIC_"));
  };
  return absl::FailedPreconditionError(
      absl::StrCat("the index '", old.name, "' has the metric ", name_of(old.options.metric),
                   ", and with options.metric unset its replacement would be ", name_of(kDefault),
                   "; set the metric that you mean"));
}

class IndexCreation final : public RowIntake {
 public:
  IndexCreation(const std::shared_ptr<const v1::CreateIndexRequest>& request, Call& call,
                Services& services)
      : RowIntake(request, call, services), request_(*request), handles_(call, services) {}

  Task<> Check(TensorSpec points, bool open_ended) override {
    info_.points = std::move(points);
    CO_RETURN_IF_ERROR(CheckRequest());
    CO_RETURN_IF_ERROR(co_await TakeLabelsOf(request_, open_ended));
    conversion_ = {info_.points.dtype, info_.points.dtype, info_.points.shape[1]};
    CO_RETURN_IF_ERROR(co_await FindEarlierTry());
    if (is_named() || is_made()) co_return absl::OkStatus();
    CO_ASSIGN_OR_RETURN(expected_,
                        call_.permissions().account->value_bytes.Reserve(info_.points.bytes()));
    co_return absl::OkStatus();
  }

  bool is_made() const override { return created_.has_value(); }

  Task<> ReplyToUpload() override {
    v1::UploadResponse response;
    co_return co_await Reply(response, *response.mutable_index());
  }

  Task<> ReplyToRequest() {
    v1::CreateIndexResponse response;
    EncodeExecution(execution_, *response.mutable_execution());
    co_return co_await Reply(response, *response.mutable_index());
  }

 private:
  absl::Status CheckRequest() {
    info_.name = request_.name();
    if (is_named()) {
      ASSIGN_OR_RETURN(named_, FindNamedIndexToChange(info_.name, call_, services_));
    }
    ASSIGN_OR_RETURN(info_.options, DecodeIndexOptions(request_.options()));
    ASSIGN_OR_RETURN(lease_, services_.handles.LeaseFor(request_.lease_seconds()));
    ASSIGN_OR_RETURN(change_.terms, DecodeChangeTerms(request_.change()));
    change_.terms.check_old = [replace = request_.replace(),
                               options = info_.options](const IndexInfo& old) {
      return CheckReplacing(old, replace, options);
    };
    RETURN_IF_ERROR(services_.scheduler.RoomiestDevice(request_.device()).status());
    info_.columns.assign(request_.columns().begin(), request_.columns().end());
    return CheckColumnSizes(info_.columns);
  }

  std::string OutcomeKey() const {
    return UnnamedRequestKey(call_, change_.kind, change_.terms.request_id);
  }

  Task<> FindEarlierTry() {
    if (is_named()) {
      CO_ASSIGN_OR_RETURN(created_, co_await named_->DryRun(change_, InterruptOf(call_)));
      co_return absl::OkStatus();
    }
    CO_RETURN_IF_ERROR(change_.terms.CheckGeneration(0));
    if (change_.terms.request_id.empty()) co_return absl::OkStatus();
    const auto earlier = services_.indexes.context().unnamed_outcomes.Find(OutcomeKey());
    if (!earlier) co_return absl::OkStatus();
    // A handle that has expired since is of no use to the caller, so it gets a new one.
    if (const auto index = services_.handles.FindIndex(earlier->handle); index.ok()) {
      created_ = (*index)->info();
      created_->name = earlier->handle;
    }
    co_return absl::OkStatus();
  }

  // An unnamed index shares points that are kept, and keeps any others on a device or the host.
  Task<absl::StatusOr<std::optional<HeldSegment>>> HoldInMemory(ValuePtr points,
                                                                bool is_kept) override {
    if (is_named()) co_return absl::ResourceExhaustedError("a named index needs a file");
    if (info_.points.shape[0] == 0) co_return std::nullopt;
    co_await ResumeOn(services_.pool);
    CO_ASSIGN_OR_RETURN(Device* const device,
                        services_.scheduler.RoomiestDevice(request_.device()));
    if (!is_kept) {
      CO_ASSIGN_OR_RETURN(const Device::QueueLoan queue, device->BorrowQueue());
      CO_ASSIGN_OR_RETURN(points, points->Keep(*queue));
    }
    CO_ASSIGN_OR_RETURN(const PackedRows packed, Pack(nullptr, is_kept));
    CO_ASSIGN_OR_RETURN(RowLabels labels, UnpackLabels(packed.labels, packed.rows, packed.data));
    labels.host_bytes = packed.counted_bytes;
    CO_ASSIGN_OR_RETURN(HeldSegment rows, SegmentOfValue(points, std::move(labels), info_.options));
    CO_RETURN_IF_ERROR(co_await LoadWhole(rows));
    co_return rows;
  }

  Task<> LoadWhole(const HeldSegment& rows) {
    return RunLoadJob(MakeLoadJob(info_, rows, /*start_an_index=*/true, services_.scheduler), rows,
                      request_.device());
  }

  Task<absl::StatusOr<HeldSegment>> HoldFile(MappedRows mapped) override {
    CO_ASSIGN_OR_RETURN(HeldSegment rows, SegmentOfFile(std::move(mapped), info_.options, 0));
    CO_RETURN_IF_ERROR(co_await LoadWhole(rows));
    co_return rows;
  }

  Task<> Commit(std::optional<HeldSegment> rows) override {
    if (is_named()) {
      change_.file = std::move(file_);
      CO_ASSIGN_OR_RETURN(
          created_, co_await named_->CommitWhole(change_, std::move(rows), InterruptOf(call_)));
      co_return absl::OkStatus();
    }
    IndexInfo info = file_ == nullptr ? info_ : file_->segment()->layout.info;
    info.generation = 1;
    expected_.ShrinkTo(0);
    CO_ASSIGN_OR_RETURN(
        const std::shared_ptr<UnnamedIndex> index,
        UnnamedIndex::Create(IndexState::Whole(std::move(info), std::move(rows)),
                             call_.permissions().account, services_.indexes.context()));
    IndexInfo made = DescribeWithResidences(*index->loaded());
    CO_ASSIGN_OR_RETURN(made.name, handles_.Add({index, lease_}));
    created_ = std::move(made);
    co_return absl::OkStatus();
  }

  // Fills in `index`, which is part of `response`, and sends that.
  Task<> Reply(const Message& response, v1::Index& index) {
    const IndexInfo made = created_.value_or(IndexInfo());
    EncodeIndexInfo(made, index);
    if (!is_named()) index.set_lease_seconds(lease_.count());
    if (!is_named() && !change_.terms.request_id.empty()) {
      services_.indexes.context().unnamed_outcomes.Record(OutcomeKey(), {.handle = made.name});
    }
    co_return co_await handles_.Reply(call_, response);
  }

  const v1::CreateIndexRequest& request_;
  NewHandles handles_;
  // Null for an unnamed index.
  std::shared_ptr<NamedIndex> named_;
  Duration lease_{};
  Change change_;
  // Counts an unnamed index against its token in advance, so that one beyond the token's share is
  // refused before it takes the memory.
  Budget::Lease expected_;
  // The index, once this call or an earlier try has created it.
  std::optional<IndexInfo> created_;
};

}  // namespace

Task<> CreateIndex(Call& call, Services& services) {
  const auto request = std::make_shared<v1::CreateIndexRequest>();
  CO_RETURN_IF_ERROR(co_await call.Read(*request));
  CO_ASSIGN_OR_RETURN(ValuePtr points, DecodeValue(request->points(), "points", services));
  IndexCreation creation(request, call, services);
  CO_RETURN_IF_ERROR(co_await creation.Check(points->spec(), /*open_ended=*/false));
  if (!creation.is_made()) {
    CO_RETURN_IF_ERROR(
        co_await creation.TakeValue(std::move(points), request->points().has_handle()));
  }
  co_return co_await creation.ReplyToRequest();
}

std::unique_ptr<RowIntake> MakeIndexCreation(
    const std::shared_ptr<const v1::CreateIndexRequest>& request, Call& call, Services& services) {
  return std::make_unique<IndexCreation>(request, call, services);
}

}  // namespace clserve
