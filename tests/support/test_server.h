#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "server/options.h"

namespace clserve {

class Server;

// Options for a server on free loopback ports, with a data directory of its own, whose new
// buffers are poisoned and whose jobs must keep to their plans. CLSERVE_DEVICES picks its devices,
// as it does for clserved.
ServerOptions TestOptions();

// A real server in this process, and a client of it. Aborts if it cannot start.
class TestServer {
 public:
  explicit TestServer(ServerOptions options = TestOptions());
  ~TestServer();

  Server& server() { return *server_; }
  const Client& client() const { return *client_; }
  std::string address() const;

 private:
  std::unique_ptr<Server> server_;
  std::optional<Client> client_;
};

// The kernels that a test runs.
struct KernelVariant {
  std::string name;
  DeviceOptions device;
};

// The variants worth running on this machine's device. A CPU runs "cpu", "gpu" and, for tests
// that ask, "emulated_tensor_cores"; a GPU runs "native" and "gpu", which has no tensor cores and
// no PTX; Oclgrind runs the GPU shapes only.
std::vector<KernelVariant> KernelVariants(bool with_tensor_cores = false);
void PrintTo(const KernelVariant& variant, std::ostream* out);

// A client of a server that all tests of one variant share, so that kernels compile once.
const Client& SharedClient(const KernelVariant& variant);
// The same for the device as it is.
const Client& SharedClient();

}  // namespace clserve
