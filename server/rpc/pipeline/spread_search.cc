#include "server/rpc/pipeline/spread_search.h"

#include "server/base/log.h"
#include "server/base/refusal.h"
#include "server/base/when_all.h"
#include "server/cluster/ranges.h"
#include "server/ops/knn/spread/device_shares.h"

namespace clserve {
namespace {

// Work on a larger result would hold up the thread that polls the network or feeds a device.
constexpr size_t kMaxBytesMergedInPlace = 64 * kKiB;

// Whether a part's failure fails the whole search, in place of moving its share to other servers.
// It does if any server would fail in the same way, or if the server is only busy: moving that
// share would make the others load it, and slow them all.
bool EndsTheSearch(const absl::Status& failure) {
  return absl::IsInvalidArgument(failure) || absl::IsResourceExhausted(failure) ||
         absl::IsDeadlineExceeded(failure) || failure.GetPayload(kBusyPayload).has_value();
}

}  // namespace

Task<absl::StatusOr<Tensor>> ToHost(ValuePtr value, Services& services) {
  const TensorSpec& spec = value->spec();
  const auto place = value->NearestTo(services.scheduler.queues().front()->device());
  if (const Bytes* data = std::get_if<Bytes>(&place)) co_return Tensor{spec, *data};
  co_await ResumeOn(services.pool);
  CO_ASSIGN_OR_RETURN(const Tensor copy, AllocateTensor(spec, services.host_budget));
  CO_RETURN_IF_ERROR(services.scheduler.ReadValue(*value, 0, copy.data));
  co_return copy;
}

Task<absl::StatusOr<PartResult>> SpreadSearch::OnDevices(const RowShare& share) {
  Parts parts;
  std::vector<RowShare> shares = knn::DealToDevices(share, devices_);
  for (size_t i = 0; i < devices_.size(); ++i) {
    parts.push_back(OnDevice(*devices_[i], std::move(shares[i])));
  }
  return Join(std::move(parts));
}

Task<absl::StatusOr<PartResult>> SpreadSearch::OnDevice(const Device& device, RowShare share) {
  const Division::Part part = division_.PartOf(std::move(share));
  Job job;
  job.device_selector = device.facts().id;
  job.interrupt = [this] { return Interrupt(); };
  JobStep& step = job.steps.emplace_back();
  step.operation = part.operation;
  for (const Tensor& input : inputs_) step.inputs.emplace_back(Value::Borrowing(input));
  const std::vector<TensorSpec> specs = part.operation->OutputSpecs();
  size_t bytes = 0;
  for (const int output : part.outputs) {
    JobResult& result = job.results.emplace_back();
    result.source.output = output;
    // A list's length is not known yet, so it is kept. Jobs without any can be run together.
    if (specs[output].shape == Shape(1, 0)) continue;
    CO_ASSIGN_OR_RETURN(result.target, services_.host_budget.Allocate(specs[output].bytes()));
    bytes += specs[output].bytes();
  }

  Signal<absl::Status> ended;
  services_.scheduler.Submit(job, [&ended](absl::Status status) { ended.Set(std::move(status)); });
  const absl::Status ran = co_await ended;
  if (absl::IsUnavailable(ran) && services_.health.CheckServing().ok()) {
    co_return Busy("a device that has a share of the index is busy");
  }
  CO_RETURN_IF_ERROR(ran);

  if (bytes > kMaxBytesMergedInPlace || job.results.back().kept) co_await ResumeOn(services_.pool);
  std::vector<Tensor> outputs(job.results.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const JobResult& result = job.results[i];
    if (result.target) {
      outputs[i].spec = specs[result.source.output];
      outputs[i].data = *result.target;
    } else {
      CO_ASSIGN_OR_RETURN(outputs[i], co_await ToHost(result.kept, services_));
    }
  }
  co_return division_.ResultOf(std::move(outputs), std::any_cast<KnnReport>(step.details));
}

Task<absl::StatusOr<PartResult>> SpreadSearch::InGroup(group::PartRequest request,
                                                       std::vector<Bytes> chunks) {
  request_ = std::move(request);
  chunks_ = std::move(chunks);
  return OnServers(AllRanges(division_.snapshot()), services_.group->members());
}

Task<absl::StatusOr<PartResult>> SpreadSearch::OnServers(const RowShare& share,
                                                         Group::Members servers) {
  std::vector<GroupMember> members;
  for (const auto& [address, peer] : servers) members.push_back({address, !peer || peer->is_up()});
  // This server holds the generation, so it can always answer for all.
  if (std::ranges::none_of(members, &GroupMember::is_up)) return OnDevices(share);
  std::vector<RowShare> shares = DealRanges(share, division_.snapshot().info.name, members);
  Parts parts;
  std::optional<RowShare> own;
  for (size_t i = 0; i < shares.size(); ++i) {
    if (shares[i].ranges.empty()) continue;
    if (const std::shared_ptr<Peer>& peer = servers.at(members[i].address)) {
      parts.push_back(OnPeer(peer, std::move(shares[i]), servers));
    } else {
      own = std::move(shares[i]);
    }
  }
  if (own) parts.push_back(OnThisServer(*std::move(own)));
  return Join(std::move(parts));
}

Task<absl::StatusOr<PartResult>> SpreadSearch::OnThisServer(RowShare share) {
  // A short job runs on the thread that submits it, and this thread may have chunks yet to send.
  if (!chunks_.empty()) co_await ResumeOn(services_.pool);
  Task<absl::StatusOr<PartResult>> parts = OnDevices(share);
  co_return co_await parts;
}

Task<absl::StatusOr<PartResult>> SpreadSearch::OnPeer(std::shared_ptr<Peer> peer, RowShare share,
                                                      Group::Members servers) {
  group::PartRequest request = request_;
  request.set_range_width(share.range_width);
  request.mutable_ranges()->Assign(share.ranges.begin(), share.ranges.end());
  CO_ASSIGN_OR_RETURN(grpc::ClientContext * context, NewContext());
  const absl::StatusOr<PartResult> result = co_await peer->SearchPart(
      call_.completions(), *context, request, chunks_, services_.host_budget);
  const absl::Status status = result.ok() ? division_.Check(*result) : result.status();
  if (status.ok()) co_return result;
  CO_RETURN_IF_ERROR(Interrupt());
  if (EndsTheSearch(status)) co_return status;

  // One that is down has been logged once, and one that has just started lacks older generations.
  const bool is_expected = !peer->is_up() || absl::IsAborted(status) || absl::IsCancelled(status);
  Log(is_expected ? LogLevel::kDebug : LogLevel::kWarning, "share_moved",
      {{"from", peer->address()}, {"error", status.message()}});
  ++peer->counters().moved_parts;
  // Later searches deal a down server's ranges among these same servers, so they load only once.
  servers.erase(peer->address());
  std::erase_if(servers, [](const auto& other) { return other.second && !other.second->is_up(); });
  co_await ResumeOn(services_.pool);
  Task<absl::StatusOr<PartResult>> others = OnServers(share, std::move(servers));
  co_return co_await others;
}

Task<absl::StatusOr<PartResult>> SpreadSearch::Join(Parts parts) {
  Parts watched;
  for (auto& part : parts) watched.push_back(StopAllOnFailure(std::move(part)));
  auto all = WhenAll(std::move(watched));
  CO_ASSIGN_OR_RETURN(const std::vector<absl::StatusOr<PartResult>> ended, co_await all);
  CO_RETURN_IF_ERROR(Interrupt());
  std::vector<PartResult> results;
  size_t bytes = 0;
  for (const absl::StatusOr<PartResult>& result : ended) {
    CO_RETURN_IF_ERROR(result.status());
    bytes += results.emplace_back(*result).bytes();
  }
  if (bytes > kMaxBytesMergedInPlace) co_await ResumeOn(services_.pool);
  co_return MergeParts(results, services_.host_budget);
}

Task<absl::StatusOr<PartResult>> SpreadSearch::StopAllOnFailure(
    Task<absl::StatusOr<PartResult>> part) {
  absl::StatusOr<PartResult> result = co_await part;
  if (!result.ok()) {
    const MutexLock lock(mutex_);
    failure_.Update(result.status());
    for (const auto& context : contexts_) context->TryCancel();
  }
  co_return result;
}

absl::Status SpreadSearch::Interrupt() const {
  RETURN_IF_ERROR(call_.Interrupt());
  const MutexLock lock(mutex_);
  return failure_;
}

absl::StatusOr<grpc::ClientContext*> SpreadSearch::NewContext() {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(failure_);
  return contexts_.emplace_back(call_.NewContextOnBehalf()).get();
}

}  // namespace clserve
