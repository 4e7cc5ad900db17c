// clserved: the process, its signals and its exit status.
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "common/host_limits.h"
#include "common/process_tuning.h"
#include "server/base/heap.h"
#include "server/base/log.h"
#include "server/flags.h"
#include "server/server.h"

namespace clserve {
namespace {

// Long enough for health probes and watchers to see NOT_SERVING.
constexpr std::chrono::seconds kLingerWhenBroken(2);
// Added to the drain timeout before the process gives up on an orderly stop.
constexpr unsigned kStopGraceSeconds = 10;

void TuneProcess(const ServerOptions& options) {
  TuneProcessForTraffic();
  LimitArenasFor(options.host_memory.value_or(HostMemoryLimit()));
  // A closed pipe or a file size limit fails one write, not the server.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

// Runs until SIGTERM, SIGINT or a failure that needs a restart.
int Serve(const ServerOptions& options) {
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  // Threads inherit the mask, so only sigtimedwait sees these.
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  absl::StatusOr<std::unique_ptr<Server>> server = Server::Create(options);
  if (!server.ok()) {
    std::cerr << "clserved: " << server.status().message() << '\n';
    return 1;
  }
  std::cout << "listening on " << (*server)->address() << std::endl;

  const timespec check_period{.tv_sec = 1};
  while (sigtimedwait(&stop_signals, nullptr, &check_period) < 0) {
    if (const absl::Status failure = (*server)->Failure(); !failure.ok()) {
      Log(LogLevel::kError, "server_failed", {{"error", failure.message()}});
      std::this_thread::sleep_for(kLingerWhenBroken);
      // Destructors would wait for whatever has failed.
      std::_Exit(1);
    }
  }
  Log(LogLevel::kInfo, "draining");
  alarm(static_cast<unsigned>(options.drain_timeout.count()) + kStopGraceSeconds);
  server->reset();
  Log(LogLevel::kInfo, "stopped");
  return 0;
}

}  // namespace
}  // namespace clserve

int main(int argc, char** argv) try {
  clserve::ServerOptions options;
  if (const std::optional<int> status = clserve::ParseFlags(argc, argv, options)) return *status;
  clserve::TuneProcess(options);
  if (options.backup.empty()) return clserve::Serve(options);
  const absl::Status saved = clserve::BackUp(options, std::cout);
  if (!saved.ok()) std::cerr << "clserved: " << saved.message() << '\n';
  return saved.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "clserved: " << error.what() << '\n';
  return 1;
}
