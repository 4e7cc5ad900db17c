#include "server/rpc/methods/index_creation.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "proto/wire.h"
#include "server/index/index_name.h"
#include "server/rpc/index_access.h"

namespace clserve {
namespace {

absl::Status CheckReplacing(const IndexInfo& old, bool replace, bool metric_is_set) {
  if (!replace) {
    return absl::AlreadyExistsError(
        absl::StrCat("the index '", old.name, "' already exists; set replace to replace it"));
  }
  constexpr Metric kDefault = MetricChoice();
  if (metric_is_set || old.options.metric == kDefault) return absl::OkStatus();
  const auto name_of = [](Metric metric) {
    return absl::AsciiStrToLower(
        absl::StripPrefix(v1::Metric_Name(static_cast<v1::Metric>(metric)), "METRIC_"));
  };
  return absl::FailedPreconditionError(
      absl::StrCat("the index '", old.name, "' has the metric ", name_of(old.options.metric),
                   ", and with options.metric unset its replacement would be ", name_of(kDefault),
                   "; set the metric that you mean"));
}

// Passes the bytes of a value to `use`, chunk by chunk, from wherever they are.
absl::Status ForEachChunk(Value& value, const Scheduler& scheduler,
                          absl::FunctionRef<absl::Status(const Bytes&)> use) {
  constexpr size_t kChunkBytes = 4 * kMiB;
  const size_t size = value.spec().bytes();
  const Bytes buffer = Bytes::Allocate(std::min(size, kChunkBytes));
  for (size_t done = 0; done < size; done += buffer.size()) {
    const Bytes chunk = buffer.Sub(0, std::min(buffer.size(), size - done));
    RETURN_IF_ERROR(scheduler.ReadValue(value, done, chunk));
    RETURN_IF_ERROR(use(chunk));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status IndexCreation::CheckRequest(bool open_ended) {
  const v1::CreateIndexRequest& request = *request_;
  info_.name = request.name();
  if (!info_.name.empty()) {
    ASSIGN_OR_RETURN(named_, FindIndexToChange(info_.name, call_, services_));
  }
  ASSIGN_OR_RETURN(info_.options, DecodeIndexOptions(request.options()));
  ASSIGN_OR_RETURN(lease_, services_.handles.LeaseFor(request.lease_seconds()));
  ASSIGN_OR_RETURN(change_.terms, DecodeChangeTerms(request.change()));
  change_.terms.check_old = [replace = request.replace(),
                             metric_is_set = request.options().metric() !=
                                             v1::METRIC_UNSPECIFIED](const IndexInfo& old) {
    return CheckReplacing(old, replace, metric_is_set);
  };
  RETURN_IF_ERROR(services_.scheduler.RoomiestDevice(request.device()).status());
  info_.columns.assign(request.columns().begin(), request.columns().end());
  RETURN_IF_ERROR(CheckColumnSizes(info_.columns));

  std::optional<TensorSpec> ids;
  if (request.has_ids()) {
    ASSIGN_OR_RETURN(ids_, DecodeValue(request.ids(), "ids", services_));
    ids = ids_->spec();
    info_.has_ids = true;
    // Ids that are given in advance say how many rows must come.
    if (open_ended && ids->rank() == 1) info_.points.shape[0] = ids->shape[0];
    RETURN_IF_ERROR(info_.points.Validate("points"));
  }
  return CheckIndexSpec(info_.points, ids, info_.options, info_.columns);
}

Task<> IndexCreation::Check(TensorSpec points, bool open_ended) {
  info_.points = std::move(points);
  CO_RETURN_IF_ERROR(CheckRequest(open_ended));
  CO_RETURN_IF_ERROR(co_await FindEarlierTry());
  co_return is_named() || is_made() ? absl::OkStatus() : handles_.Expect(info_.points.bytes());
}

Task<> IndexCreation::FindEarlierTry() {
  if (is_named()) {
    CO_ASSIGN_OR_RETURN(made_, co_await named_->Foresee(change_, InterruptOf(call_)));
    co_return absl::OkStatus();
  }
  CO_RETURN_IF_ERROR(change_.terms.CheckGeneration(0));
  if (change_.terms.request_id.empty()) co_return absl::OkStatus();
  const std::optional<std::string> handle = services_.indexes.unnamed_outcomes().Find(
      UnnamedRequestKey(call_, change_.kind, change_.terms.request_id));
  if (!handle) co_return absl::OkStatus();
  // A handle that has expired since is of no use to the caller, so it gets a new one.
  if (const auto index = services_.handles.FindIndex(*handle); index.ok()) {
    made_ = (*index)->info();
    made_->name = *handle;
  }
  co_return absl::OkStatus();
}

Task<> IndexCreation::MakeFromValue(ValuePtr points, bool is_kept) {
  if (!is_named()) {
    absl::StatusOr<LoadedSnapshotPtr> snapshot = co_await LoadInMemory(points, is_kept);
    if (snapshot.ok()) co_return co_await Publish(*std::move(snapshot));
    if (!absl::IsResourceExhausted(snapshot.status())) co_return snapshot.status();
  }
  CO_RETURN_IF_ERROR(co_await StartFile());
  // The load may need the room that the points take, so the copying is the last to hold them.
  const auto copy = [held = std::make_shared<ValuePtr>(std::move(points)),
                     &scheduler = services_.scheduler](SegmentWriter& file,
                                                       const Interrupt& interrupt) {
    const ValuePtr value = std::move(*held);
    return ForEachChunk(*value, scheduler, [&](const Bytes& chunk) {
      return file.AppendPoints({&chunk, 1}, interrupt);
    });
  };
  CO_RETURN_IF_ERROR(co_await Write(copy));
  co_return co_await MakeFromFile();
}

Task<absl::StatusOr<LoadedSnapshotPtr>> IndexCreation::LoadInMemory(ValuePtr points, bool is_kept) {
  if (!is_kept || ids_ != nullptr) co_await ResumeOn(services_.pool);
  CO_ASSIGN_OR_RETURN(Device* const device, services_.scheduler.RoomiestDevice(request_->device()));
  if (!is_kept) {
    CO_ASSIGN_OR_RETURN(const Device::QueueLoan queue, device->BorrowQueue());
    CO_ASSIGN_OR_RETURN(points, points->Keep(*queue));
  }
  RowLabels labels{points->spec().shape[0]};
  if (ids_ != nullptr) {
    labels.host_bytes = ids_->spec().bytes();
    CO_ASSIGN_OR_RETURN(const Bytes ids, device->host_budget().Allocate(labels.host_bytes));
    CO_RETURN_IF_ERROR(services_.scheduler.ReadValue(*ids_, 0, ids));
    labels.ids = Series{.rows = labels.rows, .values = ids};
  }
  IndexInfo info = info_;
  info.generation = 1;
  CO_ASSIGN_OR_RETURN(LoadedSnapshotPtr snapshot,
                      MakeWholeSnapshot(std::move(info), std::move(points), std::move(labels)));
  CO_RETURN_IF_ERROR(co_await Load(snapshot));
  co_return snapshot;
}

Task<> IndexCreation::StartFile() {
  absl::StatusOr<std::shared_ptr<SegmentWriter>> file =
      co_await services_.indexes.NewFile(info_, InterruptOf(call_));
  CO_RETURN_IF_ERROR(AboutIndex(info_.name, file.status()));
  change_.file = *std::move(file);
  co_return absl::OkStatus();
}

Task<> IndexCreation::Write(std::function<absl::Status(SegmentWriter&, const Interrupt&)> write) {
  // Values may borrow the request.
  const auto work = [write = std::move(write), file = change_.file, request = request_](
                        const Interrupt& interrupt) { return write(*file, interrupt); };
  const absl::Status status =
      co_await services_.indexes.workers().Run(DiskWorkers::Kind::kWrite, work, InterruptOf(call_));
  co_return AboutIndex(info_.name, status);
}

Task<> IndexCreation::Append(std::vector<Bytes> points, Bytes ids) {
  if (ids.size() > 0 && ids_ != nullptr) {
    co_return Invalid("ids and header.create_index.ids are both set; give one of them");
  }
  const auto append = [points = std::move(points), ids = std::move(ids)](
                          SegmentWriter& file, const Interrupt& interrupt) {
    RETURN_IF_ERROR(file.AppendPoints(points, interrupt));
    return file.AppendIds(ids);
  };
  co_return co_await Write(append);
}

Task<> IndexCreation::MakeFromFile() {
  const auto rows = std::make_shared<MappedRows>();
  const auto finish = [rows, ids = ids_, &scheduler = services_.scheduler](
                          SegmentWriter& file, const Interrupt&) -> absl::Status {
    RETURN_IF_ERROR(file.EndPoints());
    if (ids != nullptr) {
      RETURN_IF_ERROR(
          ForEachChunk(*ids, scheduler, [&](const Bytes& chunk) { return file.AppendIds(chunk); }));
    }
    ASSIGN_OR_RETURN(*rows, file.Finish());
    return absl::OkStatus();
  };
  CO_RETURN_IF_ERROR(co_await Write(finish));
  IndexInfo info = change_.file->segment()->layout.info;
  // A named index gets its generation from the commit.
  info.generation = 1;
  CO_ASSIGN_OR_RETURN(LoadedSnapshotPtr snapshot,
                      MakeWholeSnapshot(std::move(info), std::move(*rows)));
  CO_RETURN_IF_ERROR(co_await Load(snapshot));
  co_return co_await Publish(std::move(snapshot));
}

Task<> IndexCreation::Load(LoadedSnapshotPtr snapshot) {
  Job job = MakeLoadJob(snapshot, /*start_an_index=*/true);
  job.device_selector = request_->device();
  const absl::Status loaded = co_await RunForCall(job, call_, services_);
  CO_RETURN_IF_ERROR(snapshot->CheckFiles());
  CO_RETURN_IF_ERROR(loaded);
  execution_ = job.execution;
  co_return absl::OkStatus();
}

Task<> IndexCreation::Publish(LoadedSnapshotPtr snapshot) {
  if (is_named()) {
    CO_ASSIGN_OR_RETURN(made_, co_await named_->Commit(std::move(change_), std::move(snapshot),
                                                       InterruptOf(call_)));
    co_return absl::OkStatus();
  }
  IndexInfo info = DescribeWithResidences(*snapshot);
  const HandleTable::Entry entry{std::make_shared<UnnamedIndex>(std::move(snapshot)), lease_};
  CO_ASSIGN_OR_RETURN(info.name, handles_.Add(entry));
  made_ = std::move(info);
  co_return absl::OkStatus();
}

Task<> IndexCreation::Reply(const Message& response, v1::Index& index) {
  const IndexInfo made = made_.value_or(IndexInfo());
  EncodeIndexInfo(made, index);
  if (!is_named()) index.set_lease_seconds(lease_.count());
  if (!is_named() && !change_.terms.request_id.empty()) {
    services_.indexes.unnamed_outcomes().Record(
        UnnamedRequestKey(call_, change_.kind, change_.terms.request_id), made.name);
  }
  co_return co_await handles_.Reply(call_, response);
}

}  // namespace clserve
