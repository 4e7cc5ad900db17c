#include "server/server.h"

#include <cstdlib>
#include <filesystem>

#include "common/host_limits.h"
#include "server/base/log.h"
#include "server/index/backup.h"
#include "server/joining.h"
#include "server/listening.h"
#include "server/memory_plan.h"
#include "server/readings.h"
#include "server/shm/region_socket.h"
#include "server/upkeep.h"
#include "server/warm_up.h"

namespace clserve {
namespace {

constexpr size_t kMaxBlockingThreads = 128;

absl::StatusOr<std::filesystem::path> DataDirectory(const ServerOptions& options) {
  if (!options.data_dir.empty()) return std::filesystem::path(options.data_dir);
  for (const auto& [variable, below] :
       {std::pair{"XDG_DATA_HOME", "clserve"}, {"HOME", ".local/share/clserve"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && base[0] != '\0') return std::filesystem::path(base) / below;
  }
  return Invalid("neither XDG_DATA_HOME nor HOME is set; give --data-dir");
}

std::string ShmSocketPath(const ServerOptions& options, const IdIssuer& ids) {
  if (!options.shm_socket.empty()) return std::filesystem::absolute(options.shm_socket);
  return absl::StrCat("/tmp/clserve-", ids.server_id(), ".sock");
}

}  // namespace

// Members are in the order in which they depend on each other.
class Server::Parts {
 public:
  Parts(ServerOptions server_options, const MemoryPlan& plan)
      : options(std::move(server_options)),
        host_budget("the share of --host-memory for values and regions", plan.host_value_bytes),
        handles(ids, host_budget,
                {options.default_lease, options.max_lease, options.message_timeout}),
        metrics(Dispatcher::OperationNames()),
        messages(plan.max_message_bytes, plan.known_message_bytes, plan.message_permits, pool) {}

  ~Parts() {
    health.Advance(Health::State::kDraining);
    if (dispatcher != nullptr) dispatcher->WaitForCalls(options.drain_timeout);
    metrics.StopServing();
  }

  absl::Status OpenDevices(std::span<const FoundDevice> found, const MemoryPlan& plan) {
    for (size_t i = 0; i < found.size(); ++i) {
      ASSIGN_OR_RETURN(devices.emplace_back(),
                       Device::Open(found[i], plan.device_bytes[i], options.device, host_budget));
      Log(LogLevel::kInfo, "device",
          {{"id", found[i].id},
           {"name", found[i].name},
           {"budget", FormatBytes(plan.device_bytes[i])}});
    }
    scheduler.emplace(devices, options.max_queue, !options.peers.empty());
    return absl::OkStatus();
  }

  absl::Status OpenStores() {
    ASSIGN_OR_RETURN(const std::filesystem::path directory, DataDirectory(options));
    ASSIGN_OR_RETURN(IndexStore store, IndexStore::Open(directory, options.intercept_storage));
    indexes.emplace(std::move(store), *scheduler, host_budget);
    host_budget.set_reclaimer([this] { return indexes->UnloadForHostMemory(); });
    regions.emplace(ids, host_budget, devices);
    ASSIGN_OR_RETURN(region_socket,
                     RegionSocket::Listen(ShmSocketPath(options, ids), options.shm_group,
                                          ids.server_id(), *regions));
    return absl::OkStatus();
  }

  Account::Limits TokenLimits() const {
    const auto share_of = [this](size_t whole) {
      return std::max<size_t>(static_cast<size_t>(options.token_share * whole), 1);
    };
    return {.calls = share_of(options.max_calls),
            .jobs = share_of(options.max_queue),
            .message_bytes = share_of(messages.budget().limit()),
            .handles = share_of(handles.max_handles()),
            // Values leave a device for the host when others need the room, so all must fit there.
            .value_bytes = share_of(host_budget.limit())};
  }

  absl::Status Listen(Dispatcher::Options listening, const MemoryPlan& plan) {
    address = absl::StrCat(options.listen.substr(0, options.listen.rfind(':') + 1),
                           listening.port.number);
    ASSIGN_OR_RETURN(const std::filesystem::path directory, DataDirectory(options));
    ASSIGN_OR_RETURN(group, JoinGroup(options, address, listening.tls, directory));
    services.emplace(Services{*scheduler, handles, *regions, *indexes, health, host_budget, pool,
                              ids.server_id(), region_socket->path(), messages.max_message_bytes(),
                              group.get()});
    upkeep.emplace(*services, devices, options.device_timeout, plan.host_bytes);
    if (options.token_share < 1) listening.authenticator.LimitEachToken(TokenLimits());
    ASSIGN_OR_RETURN(dispatcher,
                     Dispatcher::Start(std::move(listening), *services, messages, metrics));
    if (!options.metrics_listen.empty()) {
      ASSIGN_OR_RETURN(metrics_port,
                       metrics.Serve(options.metrics_listen, [this] { return Readings(); }));
    }
    return absl::OkStatus();
  }

  absl::Status GetReady() {
    if (options.warm_up) RETURN_IF_ERROR(WarmUp(*scheduler));
    for (const std::string& name : options.preload) RETURN_IF_ERROR(indexes->Load(name).status());
    health.Advance(Health::State::kServing);
    return absl::OkStatus();
  }

  ServerReadings Readings() const { return TakeReadings(*services, *dispatcher, messages); }

  const ServerOptions options;
  const IdIssuer ids;
  Budget host_budget;
  std::vector<std::unique_ptr<Device>> devices;
  std::optional<Scheduler> scheduler;
  std::optional<IndexCatalog> indexes;
  // Unnamed indexes hold leases on a budget of the catalog's.
  HandleTable handles;
  std::optional<RegionTable> regions;
  std::unique_ptr<RegionSocket> region_socket;
  Health health;
  Metrics metrics;
  ThreadPool pool{kMaxBlockingThreads};
  MessageMemory messages;
  std::string address;
  int metrics_port = 0;
  std::unique_ptr<Group> group;
  std::optional<Services> services;
  // It goes on while the dispatcher stops, since some calls wait for it.
  std::optional<Upkeep> upkeep;
  std::unique_ptr<Dispatcher> dispatcher;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Create(const ServerOptions& options) {
  ASSIGN_OR_RETURN(Dispatcher::Options listening, PrepareListening(options));
  ASSIGN_OR_RETURN(const std::vector<FoundDevice> found, SelectDevices(options.devices));
  ASSIGN_OR_RETURN(const MemoryPlan plan, MemoryPlan::Make(options, found, HostMemoryLimit()));
  if (plan.max_message_bytes < options.max_message_bytes) {
    Log(LogLevel::kWarning, "message_limit_lowered",
        {{"limit", FormatBytes(plan.max_message_bytes)}, {"reason", "little host memory"}});
  }
  auto parts = std::make_unique<Parts>(options, plan);
  RETURN_IF_ERROR(parts->OpenDevices(found, plan));
  RETURN_IF_ERROR(parts->OpenStores());
  RETURN_IF_ERROR(parts->Listen(std::move(listening), plan));
  RETURN_IF_ERROR(parts->GetReady());
  Log(LogLevel::kInfo, "serving",
      {{"address", parts->address},
       {"metrics_port", absl::StrCat(parts->metrics_port)},
       {"server_id", parts->ids.server_id()},
       {"version", CLSERVE_VERSION}});
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

absl::Status BackUp(const ServerOptions& options, std::ostream& out) {
  ASSIGN_OR_RETURN(const std::filesystem::path directory, DataDirectory(options));
  if (std::error_code ignored; !std::filesystem::is_directory(directory, ignored)) {
    return Invalid("there is no data directory '", directory.string(), "' to back up");
  }
  ASSIGN_OR_RETURN(const IndexStore store, IndexStore::Open(directory));
  return BackUpIndexes(store, options.backup, [&](const absl::StatusOr<IndexInfo>& saved) {
    if (!saved.ok()) {
      Log(LogLevel::kError, "backup_failed", {{"error", saved.status().message()}});
      return;
    }
    out << saved->name << ": " << saved->points.shape[0] << " rows at generation "
        << saved->generation << '\n';
  });
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() = default;

std::string Server::address() const { return parts_->address; }

ServerReadings Server::Readings() const { return parts_->Readings(); }

absl::Status Server::Failure() const { return parts_->health.failure(); }

}  // namespace clserve
