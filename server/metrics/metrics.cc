#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <fstream>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

using prometheus::MetricType;

constexpr int kStatusCodes = 17;

prometheus::Histogram::BucketBoundaries SecondsBuckets() {
  return {1e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
          0.05, 0.1,  0.25, 0.5,    1,    2.5,  5,      10,   30,   120};
}

struct Families {
  prometheus::Registry& registry;
  prometheus::Family<prometheus::Counter>& requests =
      Counter("clserve_requests_total", "Calls that have ended, by operation and gRPC code.");
  prometheus::Family<prometheus::Counter>& received =
      Counter("clserve_received_bytes_total", "Bytes of request messages.");
  prometheus::Family<prometheus::Counter>& sent =
      Counter("clserve_sent_bytes_total", "Bytes of response messages.");
  prometheus::Family<prometheus::Histogram>& duration =
      Histogram("clserve_request_duration_seconds",
                "Time from a call's arrival to its end, whatever its code.");
  prometheus::Family<prometheus::Histogram>& phases =
      Histogram("clserve_phase_duration_seconds",
                "Time of successful calls in queue, copy_in, compute and copy_out.");
  prometheus::Family<prometheus::Histogram>& batch = Histogram(
      "clserve_batch_size", "For each call, how many calls shared its pass on the device.");

  prometheus::Family<prometheus::Counter>& Counter(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  prometheus::Family<prometheus::Histogram>& Histogram(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }
};

// One operation's series. Looking one up in its family takes a lock, so each is looked up once.
class OperationSeries {
 public:
  OperationSeries(Families& families, const std::string& operation)
      : families_(families),
        labels_{{"operation", operation}},
        received_(families.received.Add(labels_)),
        sent_(families.sent.Add(labels_)),
        duration_(families.duration.Add(labels_, SecondsBuckets())) {
    // A series that starts at zero lets `rate` see its first events.
    for (int code = 0; code < kStatusCodes; ++code) {
      requests_[code] = &families.requests.Add(
          LabelsWith("code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))));
    }
  }

  void Record(const CallRecord& call) {
    requests_[static_cast<int>(call.code)]->Increment();
    received_.Increment(static_cast<double>(call.received_bytes));
    sent_.Increment(static_cast<double>(call.sent_bytes));
    duration_.Observe(call.seconds);
    if (call.execution == nullptr) return;
    std::call_once(ran_on_device_, [this] { AddDeviceSeries(); });
    phases_[0]->Observe(call.execution->queue_seconds);
    phases_[1]->Observe(call.execution->copy_in_seconds);
    phases_[2]->Observe(call.execution->compute_seconds);
    phases_[3]->Observe(call.execution->copy_out_seconds);
    batch_->Observe(call.execution->batch_size);
  }

 private:
  prometheus::Labels LabelsWith(const char* name, std::string value) const {
    prometheus::Labels labels = labels_;
    labels[name] = std::move(value);
    return labels;
  }

  void AddDeviceSeries() {
    constexpr std::array kPhases = {"queue", "copy_in", "compute", "copy_out"};
    for (size_t i = 0; i < kPhases.size(); ++i) {
      phases_[i] = &families_.phases.Add(LabelsWith("phase", kPhases[i]), SecondsBuckets());
    }
    batch_ = &families_.batch.Add(
        labels_, prometheus::Histogram::BucketBoundaries{1, 2, 4, 8, 16, 32, 64, 128});
  }

  Families& families_;
  const prometheus::Labels labels_;
  prometheus::Counter& received_;
  prometheus::Counter& sent_;
  prometheus::Histogram& duration_;
  std::array<prometheus::Counter*, kStatusCodes> requests_{};
  std::once_flag ran_on_device_;
  std::array<prometheus::Histogram*, 4> phases_{};
  prometheus::Histogram* batch_ = nullptr;
};

size_t ResidentBytes() {
  size_t total_pages = 0;
  size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

class ReadingsCollector final : public prometheus::Collectable {
 public:
  explicit ReadingsCollector(std::function<ServerReadings()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const ServerReadings now = read_();
    std::vector<prometheus::MetricFamily> families;
    // A name that ends in _total is a counter.
    const auto add = [&](const std::string& name, const char* help, double value,
                         std::vector<prometheus::ClientMetric::Label> labels = {}) {
      if (families.empty() || families.back().name != name) {
        families.push_back(
            {name, help, name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
      }
      prometheus::ClientMetric& metric = families.back().metric.emplace_back();
      metric.label = std::move(labels);
      metric.counter.value = metric.gauge.value = value;
    };
    const auto add_for_devices = [&](const char* name, const char* help, auto field) {
      for (const ServerReadings::Device& device : now.devices) {
        add(name, help, device.*field, {{"device", device.id}});
      }
    };
    const auto add_for_peers = [&](const char* name, const char* help, auto field) {
      for (const ServerReadings::Peer& peer : now.peers) {
        add(name, help, peer.*field, {{"peer", peer.address}});
      }
    };
    using Device = ServerReadings::Device;
    using Peer = ServerReadings::Peer;
    add("clserve_build_info", "Always 1.", 1, {{"version", CLSERVE_VERSION}});
    add("clserve_serving", "1 while health reports SERVING.", now.serving ? 1 : 0);
    add("clserve_calls_in_progress", "Calls admitted and not yet ended.", now.calls);
    add("clserve_message_memory_bytes", "Memory reserved for messages.", now.message_bytes);
    add("clserve_host_memory_budget_bytes", "Host memory for values and shared regions.",
        now.host_budget_bytes);
    add("clserve_host_memory_used_bytes", "What they hold of it.", now.host_used_bytes);
    add("clserve_handles", "Live handles.", now.handles);
    add("clserve_shared_regions", "Live regions of shared memory.", now.regions);
    add("clserve_indexes_loaded", "Named indexes in memory.", now.loaded_indexes);
    const ServerReadings::Changes& indexes = now.indexes;
    add("clserve_index_changes_total", "Upserts and deletions of rows that were made.",
        indexes.changes);
    add("clserve_index_commits_total", "Groups of such changes that were made together.",
        indexes.commits);
    add("clserve_index_rows_added_total", "Rows that upserts added.", indexes.added_rows);
    add("clserve_index_rows_removed_total", "Rows that were deleted or replaced.",
        indexes.removed_rows);
    add("clserve_index_segments", "Segments of the loaded index that has the most.",
        indexes.most_segments);
    add("clserve_index_dead_rows", "Rows of loaded indexes that are deleted and still take room.",
        indexes.dead_rows);
    add("clserve_compactions_total", "Segments that compaction has made.", indexes.compactions);
    add("clserve_compacted_bytes_total", "Bytes of those segments.", indexes.compacted_bytes);
    add("clserve_compaction_failures_total", "Tries at compaction that failed.",
        indexes.failed_compactions);
    add_for_devices("clserve_queue_depth", "Calls that wait for the device.",
                    &Device::waiting_jobs);
    add_for_devices("clserve_device_memory_budget_bytes", "Device memory the server may use.",
                    &Device::budget_bytes);
    add_for_devices("clserve_device_memory_used_bytes", "What values and calls hold of it.",
                    &Device::used_bytes);
    add_for_devices("clserve_device_busy_seconds_total",
                    "Kernel time; kernels that overlap each count.", &Device::busy_seconds);
    add_for_devices("clserve_compiles_total", "OpenCL programs built.", &Device::compiles);
    add_for_devices("clserve_device_allocations_total", "Buffers allocated from the driver.",
                    &Device::driver_allocations);
    add_for_peers("clserve_peer_up", "1 while that server of the group is given its share.",
                  &Peer::is_up);
    add_for_peers("clserve_peer_parts_total", "Parts of searches that it was asked for.",
                  &Peer::parts);
    add_for_peers("clserve_peer_part_seconds_total", "Time spent waiting for those parts.",
                  &Peer::part_seconds);
    add_for_peers("clserve_peer_moved_parts_total",
                  "Parts that it did not answer, and that other servers then searched.",
                  &Peer::moved_parts);
    add("process_resident_memory_bytes", "Resident memory.", ResidentBytes());
    add("process_cpu_seconds_total", "User and system CPU time.",
        static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
    return families;
  }

 private:
  const std::function<ServerReadings()> read_;
};

}  // namespace

struct Metrics::State {
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Families families{*registry};
  absl::flat_hash_map<std::string, std::unique_ptr<OperationSeries>> operations;
  // The exposer holds its collectables weakly.
  std::shared_ptr<ReadingsCollector> readings;
  std::unique_ptr<prometheus::Exposer> exposer;
};

Metrics::Metrics(const std::vector<std::string>& operations) : state_(std::make_unique<State>()) {
  for (const std::string& operation : operations) {
    state_->operations[operation] = std::make_unique<OperationSeries>(state_->families, operation);
  }
}

Metrics::~Metrics() = default;

void Metrics::Record(const CallRecord& call) {
  state_->operations.at(call.operation)->Record(call);
}

absl::StatusOr<int> Metrics::Serve(const std::string& address,
                                   std::function<ServerReadings()> read) {
  // A connection holds a thread until it has sent its request, so there are many threads, and a
  // connection that is silent for a second is closed.
  const std::vector<std::string> options = {"listening_ports",    address, "num_threads", "32",
                                            "request_timeout_ms", "1000"};
  try {
    state_->exposer = std::make_unique<prometheus::Exposer>(options);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot listen on --metrics-listen ", address));
  }
  state_->readings = std::make_shared<ReadingsCollector>(std::move(read));
  state_->exposer->RegisterCollectable(state_->registry);
  state_->exposer->RegisterCollectable(state_->readings);
  return state_->exposer->GetListeningPorts().front();
}

void Metrics::StopServing() { state_->exposer.reset(); }

}  // namespace clserve
