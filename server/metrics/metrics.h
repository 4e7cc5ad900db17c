#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/execution.h"

namespace clserve {

struct CallRecord {
  // From the server's own table of methods: no label may come from a client.
  absl::string_view operation;
  absl::StatusCode code = absl::StatusCode::kOk;
  double seconds = 0;
  size_t received_bytes = 0;
  size_t sent_bytes = 0;
  // Null unless the call ran on a device.
  const Execution* execution = nullptr;
};

// What is read at each scrape, not counted as it happens.
struct ServerReadings {
  struct Device {
    std::string id;
    size_t budget_bytes = 0;
    size_t used_bytes = 0;
    size_t waiting_jobs = 0;
    int64_t compiles = 0;
    int64_t driver_allocations = 0;
    double busy_seconds = 0;
  };

  std::vector<Device> devices;
  bool serving = false;
  size_t calls = 0;
  size_t message_bytes = 0;
  size_t host_budget_bytes = 0;
  size_t host_used_bytes = 0;
  size_t handles = 0;
  size_t regions = 0;
  size_t loaded_indexes = 0;

  // Totals over the changes to indexes' rows. metrics.cc describes each one where it is exported.
  struct Changes {
    int64_t changes = 0;
    int64_t commits = 0;
    int64_t added_rows = 0;
    int64_t removed_rows = 0;
    int64_t compactions = 0;
    int64_t failed_compactions = 0;
    int64_t compacted_bytes = 0;
    size_t most_segments = 0;
    int64_t dead_rows = 0;
  } indexes = {};

  // Another server of the group, and the parts of searches that this one has asked it for.
  struct Peer {
    std::string address;
    bool is_up = false;
    int64_t parts = 0;
    double part_seconds = 0;
    int64_t moved_parts = 0;
  };
  std::vector<Peer> peers = {};
};

// The server's Prometheus metrics. Thread-safe.
class Metrics {
 public:
  // `operations` are all the labels that Record will see.
  explicit Metrics(const std::vector<std::string>& operations);
  ~Metrics();

  void Record(const CallRecord& call);

  // Serves /metrics on `address` until StopServing, and returns the port.
  absl::StatusOr<int> Serve(const std::string& address, std::function<ServerReadings()> read);
  void StopServing();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace clserve
