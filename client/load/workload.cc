#include "client/load/workload.h"

#include <algorithm>

#include "client/load/row_operations.h"
#include "common/status_macros.h"

namespace clserve::load {
namespace {

// Building an index or compiling a kernel may take far longer than a request should.
constexpr Seconds kSetUpTimeout{300};

absl::Status During(absl::string_view step, const absl::Status& status) {
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(step, ": ", status.message()));
}

// Whether the inputs are on the server beforehand.
bool IsResident(const std::string& operation, Data data) {
  return operation == "download" || (data == Data::kResident && operation != "upload");
}

// The way that a timed call moves its data.
Transport TransportFor(const std::string& operation, Data data) {
  if (data == Data::kInline) return Transport::kInline;
  if (data == Data::kStream) return Transport::kStream;
  const bool is_transfer = operation == "upload" || operation == "download";
  return data == Data::kShared && is_transfer ? Transport::kShared : Transport::kAuto;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workload>> Workload::Create(const LoadTestOptions& options,
                                                           size_t workers) {
  std::unique_ptr<Workload> workload(new Workload(options.workload));
  Random random(options.workload.seed);
  std::optional<IndexModel>& model = workload->model_;
  if (NeedsIndexModel(options.workload)) model.emplace(options.workload, random);
  for (const auto& [name, weight] : options.workload.mix) {
    auto operation = model ? MakeRowOperation(name, options.workload, *model, random) : nullptr;
    if (!operation) operation = MakeOperation(name, options.workload, random);
    workload->operations_.push_back(std::move(operation));
  }
  const std::vector<std::string> servers =
      options.servers.empty() ? std::vector{options.client.server} : options.servers;
  const size_t callers = options.connection_per_worker ? workers : servers.size();
  for (size_t caller = 0; caller < callers; ++caller) {
    ClientOptions client_options = options.client;
    client_options.server = servers[caller % servers.size()];
    RETURN_IF_ERROR(workload->AddCaller(client_options, servers.size()));
    for (size_t operation = 0; operation < workload->operations_.size(); ++operation) {
      RETURN_IF_ERROR(During(options.workload.mix[operation].name,
                             workload->Call({caller, operation}, kSetUpTimeout).status()));
    }
  }
  if (options.workload.check > 0) {
    for (const auto& operation : workload->operations_) operation->Solve();
  }
  return workload;
}

Workload::~Workload() {
  for (const Client& client : index_makers_) {
    client.DeleteIndex(options_.index_name, {.timeout = options_.timeout}).IgnoreError();
  }
}

CallOptions Workload::SetUpCall() const {
  return {.timeout = kSetUpTimeout, .device = options_.device};
}

// Callers of one server share what is on it, but each has its own shared memory.
absl::Status Workload::AddCaller(const ClientOptions& client_options, size_t servers) {
  ASSIGN_OR_RETURN(Client client, Client::Create(client_options));
  const Caller* first = callers_.size() < servers ? nullptr : &callers_[callers_.size() % servers];
  Caller caller{std::move(client), first != nullptr ? first->index : Index()};
  for (const auto& operation : operations_) {
    const bool resident = IsResident(options_.mix[caller.inputs.size()].name, options_.data);
    if (first == nullptr && operation->points() != nullptr && caller.index.info.name.empty()) {
      ASSIGN_OR_RETURN(caller.index, MakeIndex(caller.client, *operation->points()));
    }
    if (first != nullptr && resident) {
      caller.inputs.push_back(first->inputs[caller.inputs.size()]);
      continue;
    }
    auto& cases = caller.inputs.emplace_back();
    for (const std::vector<Tensor>& tensors : operation->cases()) {
      std::vector<Input>& inputs = cases.emplace_back();
      for (const Tensor& tensor : tensors) {
        ASSIGN_OR_RETURN(inputs.emplace_back(), Stage(caller.client, tensor, resident));
      }
    }
  }
  callers_.push_back(std::move(caller));
  return absl::OkStatus();
}

absl::StatusOr<Index> Workload::MakeIndex(const Client& client, const Tensor& points) {
  const std::string& name = options_.index_name;
  // Every server must have the one index that the model follows.
  if (model_ && !callers_.empty()) {
    const Freshness made{.min_generation = callers_[0].index.info.generation};
    RETURN_IF_ERROR(During("finding the index in a data directory that the servers share",
                           client.GetIndexAt(name, made, SetUpCall()).status()));
    return Index::Named(name);
  }
  CreateIndexOptions creation{.name = name, .options = options_.index_options};
  if (model_) AddLabels(*model_, creation);
  absl::StatusOr<Index> index = client.CreateIndex(points, creation, SetUpCall());
  // Servers that share a data directory have it from the first. Nobody else's is ever replaced.
  if (absl::IsAlreadyExists(index.status()) && !index_makers_.empty()) return Index::Named(name);
  RETURN_IF_ERROR(During("making the index", index.status()));
  if (!name.empty()) index_makers_.push_back(client);
  return index;
}

absl::StatusOr<Input> Workload::Stage(const Client& client, const Tensor& tensor,
                                      bool resident) const {
  if (resident) return client.Upload(tensor, SetUpCall());
  if (options_.data != Data::kShared) return tensor;
  ASSIGN_OR_RETURN(Tensor shared, client.AllocateShared(tensor.spec));
  std::copy_n(tensor.data.data(), tensor.data.size(), shared.data.data());
  return shared;
}

absl::StatusOr<Answer> Workload::Call(const Choice& choice, Seconds timeout) const {
  const Caller& caller = CallerOf(choice);
  const Operation& operation = *operations_[choice.operation];
  const CallOptions call{
      .timeout = timeout,
      .device = options_.device,
      .keep = options_.keep,
      .transport = TransportFor(options_.mix[choice.operation].name, options_.data)};
  return operation.Call(
      {caller.client, caller.inputs[choice.operation][choice.which_case], caller.index, call});
}

size_t Workload::BytesMoved(const Choice& choice, const Answer& answer) const {
  size_t bytes = answer.further_bytes;
  for (const Input& input : CallerOf(choice).inputs[choice.operation][choice.which_case]) {
    if (const auto* tensor = std::get_if<Tensor>(&input)) bytes += tensor->data.size();
  }
  for (const Output& output : answer.outputs) {
    if (const auto* tensor = std::get_if<Tensor>(&output.value)) bytes += tensor->data.size();
  }
  return bytes;
}

absl::StatusOr<std::string> Workload::FindMistake(const Choice& choice, const Answer& answer,
                                                  Random& random) const {
  std::vector<Tensor> outputs;
  for (const Output& output : answer.outputs) {
    if (const auto* remote = std::get_if<RemoteTensor>(&output.value)) {
      ASSIGN_OR_RETURN(outputs.emplace_back(),
                       CallerOf(choice).client.Download(*remote, {.timeout = options_.timeout}));
    } else {
      outputs.push_back(output.tensor());
    }
  }
  return answer.find_mistake(choice.which_case, outputs, random);
}

}  // namespace clserve::load
