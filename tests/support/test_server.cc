#include "tests/support/test_server.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/opencl/discovery.h"
#include "server/server.h"

namespace clserve {
namespace {

template <typename T>
T OrAbort(absl::StatusOr<T> result) {
  if (!result.ok()) {
    std::cerr << "cannot start the test server: " << result.status() << '\n';
    std::abort();
  }
  return *std::move(result);
}

// What lasts for the whole test program. It ends before static destructors and drivers do.
class SharedState final : public testing::Environment {
 public:
  void TearDown() override {
    servers.clear();
    std::filesystem::remove_all(scratch);
  }

  const std::filesystem::path scratch =
      std::filesystem::temp_directory_path() / absl::StrCat("clserve-test-", getpid());
  std::map<std::string, std::unique_ptr<TestServer>> servers;
};

SharedState& shared_state =
    *static_cast<SharedState*>(testing::AddGlobalTestEnvironment(new SharedState));

std::string DevicesFromEnvironment() {
  const char* devices = std::getenv("CLSERVE_DEVICES");
  return devices == nullptr ? "" : devices;
}

}  // namespace

ServerOptions TestOptions() {
  static std::atomic<int> servers = 0;
  return {.listen = "127.0.0.1:0",
          .metrics_listen = "",
          .devices = DevicesFromEnvironment(),
          .device = {.poison_buffers = true, .enforce_plans = true},
          .data_dir = shared_state.scratch / std::to_string(servers++),
          .drain_timeout = std::chrono::seconds(10),
          .warm_up = false};
}

TestServer::TestServer(ServerOptions options)  // NOLINT(performance-unnecessary-value-param)
    : server_(OrAbort(Server::Create(options))),
      client_(OrAbort(Client::Create({.server = address()}))) {}

TestServer::~TestServer() = default;

std::string TestServer::address() const { return server_->address(); }

std::vector<KernelVariant> KernelVariants(bool with_tensor_cores) {
  const FoundDevice device = OrAbort(SelectDevices(DevicesFromEnvironment())).front();
  const bool is_cpu = device.kind.type == "cpu";
  const bool is_oclgrind = absl::StrContains(device.name, "Oclgrind");
  std::vector<KernelVariant> variants;
  if (!is_oclgrind) {
    variants.push_back(
        {is_cpu ? "cpu" : "native", {.poison_buffers = true, .enforce_plans = true}});
  }
  variants.push_back({"gpu",
                      {.shape = LaunchShape::kGpu,
                       .poison_buffers = true,
                       .enforce_plans = true,
                       .copy_as_gpu = true}});
  if (with_tensor_cores && is_cpu) {
    variants.push_back({"emulated_tensor_cores",
                        {.shape = LaunchShape::kGpu,
                         .emulate_tensor_cores = true,
                         .poison_buffers = true,
                         .enforce_plans = true}});
  }
  for (KernelVariant& variant : variants) variant.device.driver_is_thread_safe = !is_oclgrind;
  return variants;
}

void PrintTo(const KernelVariant& variant, std::ostream* out) { *out << variant.name; }

const Client& SharedClient(const KernelVariant& variant) {
  std::unique_ptr<TestServer>& server = shared_state.servers[variant.name];
  if (server == nullptr) {
    ServerOptions options = TestOptions();
    options.device = variant.device;
    server = std::make_unique<TestServer>(options);
  }
  return server->client();
}

const Client& SharedClient() { return SharedClient(KernelVariants().front()); }

}  // namespace clserve
