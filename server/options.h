#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "common/bytes.h"
#include "server/index/storage/object_store.h"
#include "server/opencl/device_options.h"

namespace clserve {

// One field for each flag of clserved; docs/operating/server.md describes them.
struct ServerOptions {
  std::string listen = "127.0.0.1:50051";
  // Empty turns the endpoint off.
  std::string metrics_listen = "127.0.0.1:9464";
  std::string devices;
  DeviceOptions device;
  std::optional<size_t> host_memory;

  std::string data_dir;
  // If this is set, the program backs up the data directory to it and serves nothing.
  std::string backup;
  // For tests only.
  ObjectStore::Interceptor intercept_storage;
  std::vector<std::string> preload;
  std::string shm_socket;
  std::string shm_group;

  // Empty for a server that is in no group.
  std::string peers;
  std::string advertise;
  std::string peer_ca;
  std::string peer_name;

  std::string token_file;
  // With several tokens, how much each may use of the limits that they share.
  double token_share = 0.75;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  bool insecure = false;

  size_t max_message_bytes = 256 * kMiB;
  // Calls in progress, and jobs that wait for one device in each of its lines.
  int max_calls = 1024;
  int max_queue = 128;
  std::chrono::duration<double> default_lease{300};
  std::chrono::duration<double> max_lease{7 * 24 * 3600};
  // How long a client may take over one message, or leave a striped upload without data.
  std::chrono::duration<double> message_timeout{60};
  // How long one command may take before its device counts as hung.
  std::chrono::duration<double> device_timeout{120};
  std::chrono::duration<double> drain_timeout{30};
  // 0 is no limit.
  std::chrono::duration<double> max_connection_age{0};
  // A call that takes this long is logged. 0 logs none for its time.
  std::chrono::duration<double> slow_call{5};
  // Small runs of each operation before the server reports that it is serving.
  bool warm_up = true;
};

}  // namespace clserve
