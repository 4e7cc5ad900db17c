// Requests through the handlers of the Compute service, on a real device that refuses every launch:
// parsing, validation, admission, planning up to the first kernel, and whole transfers.
//
// An input is one byte for the method, then its messages with kNextMessage between them.
#include <google/protobuf/descriptor.h>
#include <grpcpp/client_context.h>
#include <unistd.h>

#include <filesystem>
#include <future>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "clserve/v1/compute.pb.h"
#include "proto/chunk.h"
#include "proto/wire.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/transport/field_count.h"
#include "tests/fuzz/messages.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

constexpr char kNextMessage[] = "<next>";
constexpr size_t kMemoryBytes = 4 * kMiB;

// Ids cannot be guessed, so an input names the live ones by stand-ins of the same length.
std::string StandIn(char letter) {
  static const size_t length = IdIssuer().NewId().size();
  return std::string(length, letter);
}

const google::protobuf::ServiceDescriptor& ComputeService() {
  return *v1::RunRequest::descriptor()->file()->service(0);
}

const google::protobuf::MethodDescriptor& MethodOf(char first_byte) {
  return *ComputeService().method(static_cast<uint8_t>(first_byte) %
                                  ComputeService().method_count());
}

std::unique_ptr<Message> NewRequest(const google::protobuf::MethodDescriptor& method) {
  auto& factory = *google::protobuf::MessageFactory::generated_factory();
  return std::unique_ptr<Message>(factory.GetPrototype(method.input_type())->New());
}

class ScriptedCall final : public Call {
 public:
  explicit ScriptedCall(std::vector<std::string> messages) : messages_(std::move(messages)) {}

  const Permissions& permissions() const override { return permissions_; }
  absl::Status Interrupt() const override { return absl::OkStatus(); }
  std::unique_ptr<grpc::ClientContext> NewContextOnBehalf() const override {
    return std::make_unique<grpc::ClientContext>();
  }
  // The server is in no group, so it calls no other.
  grpc::CompletionQueue& completions() const override { std::abort(); }

  Task<> Read(Message& request) override {
    grpc::ByteBuffer buffer = Sliced(messages_[0], kKiB);
    CO_RETURN_IF_ERROR(CheckFieldCount(buffer, *request.GetDescriptor()).status());
    co_return ParseMessage(buffer, request);
  }

  Task<absl::StatusOr<bool>> ReadNext(Message& request, std::vector<Bytes>& data) override {
    data.clear();
    if (next_ == messages_.size()) co_return false;
    grpc::ByteBuffer buffer = Sliced(messages_[next_++], 64);
    CO_ASSIGN_OR_RETURN(data, DecodeChunk(buffer, request));
    co_return true;
  }

  Task<> ConfirmEndOfStream() override { co_return absl::OkStatus(); }
  absl::Status ReserveReply(size_t message_bytes, size_t memory_bytes) override {
    if (std::max(message_bytes, memory_bytes) <= kMemoryBytes) return absl::OkStatus();
    return absl::ResourceExhaustedError("the reply is too large");
  }

  Task<> Write(const Message& response, Bytes /*data*/) override { return Reply(response); }

  Task<> Reply(const Message& response) override {
    const std::unique_ptr<Message> received(response.New());
    Require(received->ParseFromString(response.SerializeAsString()), "a client can read the reply");
    co_return absl::OkStatus();
  }

  void Report(const Execution& /*execution*/) override {}

 private:
  const Permissions permissions_;
  const std::vector<std::string> messages_;
  size_t next_ = 0;
};

// The parts of a server that outlive a call.
struct ServerWithoutKernels {
  ServerWithoutKernels() {
    for (const auto& group :
         {OperationMethods(), IndexMethods(), RowMethods(), TransferMethods(), InfoMethods()}) {
      for (const Method& method : group) methods.emplace(method.path, method);
    }
  }
  ~ServerWithoutKernels() { std::filesystem::remove_all(directory); }

  static std::vector<std::unique_ptr<Device>> OpenDevice(Budget& host_budget) {
    const DeviceOptions options{.inject_fault = [](DriverCall call) {
      return call == DriverCall::kLaunch ? absl::AbortedError("no kernels") : absl::OkStatus();
    }};
    std::vector<std::unique_ptr<Device>> devices;
    devices.push_back(
        Device::Open(SelectDevices("").value()[0], kMemoryBytes, options, host_budget).value());
    return devices;
  }

  const std::filesystem::path directory =
      std::filesystem::temp_directory_path() / absl::StrCat("clserve-fuzz-", getpid());
  const IdIssuer ids;
  Budget host_budget{"the host", kMemoryBytes};
  const std::vector<std::unique_ptr<Device>> devices = OpenDevice(host_budget);
  Scheduler scheduler{devices, 1};
  IndexCatalog indexes{IndexStore::Open(directory).value(), scheduler, host_budget};
  RegionTable regions{ids, host_budget, devices};
  const std::string region = regions.Create(kMemoryBytes / 4).value().id;
  Health health;
  ThreadPool pool{1};
  std::map<std::string, Method> methods;
};

Detached Start(const Method& method, Call& call, Services& services,
               std::promise<absl::Status> ended) {
  // The handler and all that it holds are gone before the caller hears of it.
  const absl::Status status = co_await method.handler(call, services);
  ended.set_value(status);
}

// Makes the call with a tensor and a striped upload already under handles.
void MakeCall(ServerWithoutKernels& server, const Method& method, absl::string_view input) {
  HandleTable handles(server.ids, server.host_budget, {});
  const auto add = [&](HandleTable::Content content) {
    return handles.Add({std::move(content), Duration(3600)}, std::make_shared<Account>()).value();
  };
  const Tensor tensor = Tensor::Of<int16_t>({2, 3}, {1, 2, 3, 4, 5, 6});
  const std::string with_ids = absl::StrReplaceAll(
      input, {{StandIn('T'), add(Value::OnHost(tensor))},
              {StandIn('U'), add(PartialUpload::Create(*server.devices[0], tensor.spec).value())},
              {StandIn('R'), server.region}});
  ScriptedCall call(absl::StrSplit(with_ids, kNextMessage));
  Services services{server.scheduler,   handles,    server.regions, server.indexes, server.health,
                    server.host_budget, server.pool};

  const size_t handles_before = handles.size();
  std::promise<absl::Status> ended;
  std::future<absl::Status> result = ended.get_future();
  Start(method, call, services, std::move(ended));
  const absl::Status status = result.get();
  RequireClearVerdict(status);
  Require(status.ok() || handles.size() <= handles_before, "a call that fails leaves no handle");
}

void FuzzRequest(absl::string_view input) {
  static ServerWithoutKernels server;
  if (input.empty()) return;
  const size_t host_bytes = server.host_budget.used();
  MakeCall(server, server.methods.at(ComputePath(MethodOf(input[0]).name())), input.substr(1));
  Require(server.host_budget.used() == host_bytes && server.devices[0]->counters().used_bytes == 0,
          "all memory comes back");
}

std::string MutateRequest(absl::string_view input, uint32_t seed) {
  if (input.empty()) return {};
  std::vector<std::string> messages = absl::StrSplit(input.substr(1), kNextMessage);
  const std::unique_ptr<Message> request = NewRequest(MethodOf(input[0]));
  if (request->ParseFromString(messages[0])) {
    MutateField(*request, seed);
    messages[0] = request->SerializeAsString();
  }
  return input[0] + absl::StrJoin(messages, kNextMessage);
}

std::string RequestSeed(const std::string& name, const std::vector<std::string>& messages) {
  const google::protobuf::MethodDescriptor& method = *ComputeService().FindMethodByName(name);
  const auto append_wire = [&](std::string* out, const std::string& text) {
    const std::string expanded = absl::StrReplaceAll(
        text, {{"$bytes", "{ tensor { dtype: DATA_TYPE_UINT8 shape: [2, 3] data: 'abcdef' } }"},
               {"$shared", absl::StrCat("{ shared { dtype: DATA_TYPE_FLOAT32 shape: [200, 3] ",
                                        "region: '", StandIn('R'), "' } }")},
               {"$range", absl::StrCat("{ region: '", StandIn('R'), "' offset: 8 size: 4096 }")},
               {"$tensor", absl::StrCat("'", StandIn('T'), "'")},
               {"$upload", absl::StrCat("'", StandIn('U'), "'")}});
    out->append(WireOf(expanded, *NewRequest(method)));
  };
  return static_cast<char>(method.index()) + absl::StrJoin(messages, kNextMessage, append_wire);
}

Seeds RequestSeeds() {
  const std::vector<std::pair<std::string, std::vector<std::string>>> calls = {
      {"Histogram", {"input $bytes integer_bins { count: 4 offset: -1 range: 256 } per_axis: 0"}},
      {"Histogram", {"input $shared real_bins { count: 10 low: 0 high: 1 } per_axis: -1"}},
      {"Histogram", {"input { handle: $tensor } real_bins { count: 7 low: -3 high: 9 }"}},
      {"Histogram", {"input $bytes edges { values: [0, 0.5, 99] } keep: true lease_seconds: 5"}},
      {"Histogram", {"input $shared device: 'cpu, gpu:0'"}},
      {"Multiply", {"a $bytes b { handle: $tensor } scale: 0.25 rounding: 3 output_dtype: 6"}},
      {"Multiply", {"a $shared b $shared delivery { shared $range keep_above_bytes: 64 }"}},
      {"Multiply",
       {"a { tensor { dtype: 2 data: 'a' fraction_bits: 2 } } "
        "b { tensor { dtype: 2 shape: 1 data: 'b' fraction_bits: 2 } } overflow: 2"}},
      {"Multiply", {"a $bytes b $bytes a_zero: 3 b_zero: 255 output_zero: -5 output_dtype: 2"}},
      {"Add", {"a $bytes b { handle: $tensor } overflow: 2 output_dtype: 1"}},
      {"Subtract", {"a $shared b $shared output_dtype: 9"}},
      {"Take", {"table $shared indices $bytes fill: 0.5"}},
      {"Take",
       {"table { handle: $tensor } indices { handle: $tensor } fill: 1e18 fill_remainder: 1"}},
      {"Take", {"table $bytes indices $bytes"}},
      {"Reduce", {"input $shared reduction: 2 axes: [-1, 0]"}},
      {"Reduce", {"input { handle: $tensor } reduction: 3"}},
      {"Histogram", {"input { handle: $tensor } mask $bytes weights $bytes per_axis: 1"}},
      {"Histogram", {"input $shared weights $shared real_bins { count: 3 low: 0 high: 1 }"}},
      {"Histogramdd",
       {"x $bytes y { handle: $tensor } z $bytes mask $bytes weights $bytes bins {} "
        "bins { edges { values: [0, 2, 9] } } bins { real_bins { count: 4 low: 0 high: 9 } }"}},
      {"Run",
       {"steps { subtract { a $bytes b $bytes } } steps { take { table $shared indices { step {} "
        "} } } steps { reduce { input { step { index: 1 } } axes: 2 } } steps { histogramdd { "
        "x { step {} } y { step { index: 2 } } bins {} bins {} } } return_steps: [3, 1]"}},
      {"Slice", {"input $shared begin: [1, 0] end: [9, 0] strides: [2, -1] end_mask: 2"}},
      {"Slice",
       {"input $bytes begin: [0, 0, 1] end: [0, 0, 0] new_axis_mask: 1 ellipsis_mask: 2 "
        "shrink_axis_mask: 4"}},
      {"Knn", {"points $shared queries $bytes k: 2 max_distance: 1 options { algorithm: 2 }"}},
      {"Knn", {"points $bytes queries { handle: $tensor } k: 1 options { metric: 3 }"}},
      {"Knn", {"points $bytes queries $bytes k: 1 options { metric: 7 p: 3 box: [100] }"}},
      {"Knn", {"points $bytes queries $bytes k: 1 options { metric: 9 }"}},
      {"Knn",
       {"points { tensor { dtype: DATA_TYPE_UINT8 shape: [1, 2] data: 'AB' } } queries { tensor { "
        "dtype: DATA_TYPE_UINT8 "
        "shape: [1, 2] data: 'CD' } } k: 1 options { metric: 8 degrees: true }"}},
      {"Knn", {"index: 'stars' queries $bytes k: 1"}},
      {"Run",
       {"steps { slice { input $bytes } } steps { multiply { a { step {} } b $bytes } } "
        "steps { histogram { input { step { index: 1 } } } } steps { knn { k: 1 "
        "points { step {} } queries { step {} } } } return_steps: [2, 0]"}},
      {"CreateIndex",
       {"name: 'stars' points $bytes options { leaf_size: 8 } replace: true "
        "ids { tensor { dtype: 8 shape: 2 data: '0123456789abcdef' } }"}},
      {"DeleteIndex", {"name: 'stars'"}},
      {"ListIndexes", {"page_size: 2 page_token: 'a'"}},
      {"Upload", {"header { dtype: 1 shape: 5 } data: 'ab'", "data: 'cde'"}},
      {"Upload", {"header { dtype: 10 shape: [4, 2] shared $range create_index {} }"}},
      {"Upload", {"header { dtype: 3 shape: 100 striped: true }"}},
      {"Upload", {"stripe { handle: $upload size: 12 } data: '012345'", "data: '6789ab'"}},
      {"Download", {"handle: $tensor offset: 2 size: 4"}},
      {"Download", {"handle: $tensor shared $range"}},
      {"Describe", {"handles: [$tensor, $upload]"}},
      {"Release", {"handles: [$tensor, '@other']"}},
  };
  Seeds seeds;
  for (const auto& [name, messages] : calls) seeds.push_back(RequestSeed(name, messages));
  return seeds;
}

}  // namespace

std::vector<Target> RequestTargets() {
  return {{"request", FuzzRequest, RequestSeeds, MutateRequest}};
}

}  // namespace clserve::fuzz
