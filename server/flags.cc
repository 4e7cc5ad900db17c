#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "server/base/log.h"

namespace clserve {
namespace {

// CLI11 knows the units, but takes only whole numbers of them.
std::string SizeInBytes(const std::string& text) {
  const size_t unit_start = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string unit = "1" + text.substr(unit_start);
  double amount = 0;
  if (!absl::SimpleAtod(text.substr(0, unit_start), &amount) ||
      !CLI::AsSizeValue(/*kb_is_1000=*/true)(unit).empty() || amount * std::stod(unit) >= 0x1p63) {
    throw CLI::ValidationError("'" + text + "' is not a size, such as 256MiB or 1.5GB");
  }
  return std::to_string(static_cast<size_t>(amount * std::stod(unit)));
}

// Declares flags that can also come from CLSERVE_* variables and from the config file.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(app) {}

  template <typename T>
  CLI::Option* Add(const std::string& name, T& value, const std::string& help) {
    return WithVariable(app_.add_option("--" + name, value, help)->capture_default_str());
  }

  void AddSwitch(const std::string& name, bool& value, const std::string& help) {
    WithVariable(app_.add_flag("--" + name, value, help));
  }

  template <typename T>
  CLI::Option* AddSize(const std::string& name, T& bytes, const std::string& help) {
    const auto set = [&bytes](const size_t& value) { bytes = value; };
    return WithVariable(app_.add_option_function<size_t>("--" + name, set, help))
        ->transform(SizeInBytes)
        ->type_name("SIZE");
  }

  void AddDuration(const std::string& name, std::chrono::duration<double>& duration,
                   const std::string& help, absl::Duration least = absl::Milliseconds(1)) {
    const auto set = [&duration, name, least](const std::string& text) {
      absl::Duration parsed;
      if ((!absl::ParseDuration(text, &parsed) && !absl::ParseDuration(text + "s", &parsed)) ||
          parsed < least || parsed > absl::Hours(24 * 7)) {
        throw CLI::ValidationError(
            "--" + name, absl::StrCat("'", text, "' is not a time from ",
                                      absl::FormatDuration(least), " to 168h, such as 30s or 5m"));
      }
      duration = std::chrono::duration<double>(absl::ToDoubleSeconds(parsed));
    };
    WithVariable(app_.add_option_function<std::string>("--" + name, set, help))
        ->type_name("TIME")
        ->default_str(absl::FormatDuration(absl::Seconds(duration.count())));
  }

 private:
  static CLI::Option* WithVariable(CLI::Option* option) {
    return option->envname("CLSERVE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(
                                            option->get_single_name(), {{"-", "_"}})));
  }

  CLI::App& app_;
};

void DeclareFlags(CLI::App& app, ServerOptions& options, std::string& log_level) {
  app.set_version_flag("--version", "clserved " CLSERVE_VERSION);
  app.set_config("--config", "", "A TOML or INI file of flags, such as: listen = \"[::1]:50051\"");
  app.allow_config_extras(CLI::config_extras_mode::error);
  Flags flags(app);
  flags.Add("listen", options.listen, "HOST:PORT for gRPC; port 0 takes a free one");
  flags.Add("metrics-listen", options.metrics_listen, "HOST:PORT for /metrics; '' turns it off");
  flags.Add("devices", options.devices,
            "A selector such as gpu:0; by default every GPU, else the CPU");
  flags.AddSize("device-memory", options.device.budget_bytes,
                "The budget of each device, such as 256MiB; by default most of it");
  flags.AddSize("host-memory", options.host_memory,
                "For messages, values, regions and CPU devices; by default 80% of the machine");
  flags.Add("data-dir", options.data_dir, "For named indexes; by default ~/.local/share/clserve");
  flags.Add("backup", options.backup,
            "Write each named index to this folder as one file, and exit");
  flags.Add("preload", options.preload, "Indexes to load before serving")
      ->delimiter(',')
      ->default_str("");
  flags.Add("shm-socket", options.shm_socket,
            "Hands out shared memory; by default a new path in /tmp");
  flags.Add("shm-group", options.shm_group, "A group that may use that socket too");
  flags.Add("peers", options.peers,
            "A target that names a group's servers, such as dns:///NAME:PORT");
  flags.Add("advertise", options.advertise,
            "This server's HOST:PORT among them; by default --listen");
  flags.Add("peer-ca", options.peer_ca,
            "What signed their certificates; by default --tls-client-ca, else --tls-cert");
  flags.Add("peer-name", options.peer_name,
            "The name in their certificates; by default that in --peers");
  flags.Add("token-file", options.token_file, "Lines of TOKEN [read|write [PREFIX]]");
  flags
      .Add("token-share", options.token_share,
           "How much of each limit one token of several may use")
      ->check(CLI::Range(0.001, 1.0));
  flags.Add("tls-cert", options.tls_cert, "The server's certificate chain, in PEM");
  flags.Add("tls-key", options.tls_key, "Its private key");
  flags.Add("tls-client-ca", options.tls_client_ca, "Require client certificates that this signed");
  flags.AddSwitch("insecure", options.insecure,
                  "Listen beyond loopback without TLS and credentials");
  flags
      .AddSize("max-message-bytes", options.max_message_bytes,
               "The largest message; by default 256MiB")
      ->check(CLI::Range(64 * kKiB, 2047 * kMiB).description(""));
  flags.Add("max-calls", options.max_calls, "Calls in progress")->check(CLI::PositiveNumber);
  flags.Add("max-queue", options.max_queue, "Calls that wait in each line of a device")
      ->check(CLI::PositiveNumber);
  flags.AddDuration("default-lease", options.default_lease, "How long an idle handle lives");
  flags.AddDuration("max-lease", options.max_lease, "The longest lease that a caller may ask for");
  flags.AddDuration("message-timeout", options.message_timeout,
                    "For a client to send or take one message");
  flags.AddDuration("device-timeout", options.device_timeout, "A device that takes longer is hung");
  flags.AddDuration("drain-timeout", options.drain_timeout, "For calls in progress after SIGTERM",
                    absl::ZeroDuration());
  flags.AddDuration("max-connection-age", options.max_connection_age,
                    "Make clients reconnect, and so find new replicas; 0 is never",
                    absl::ZeroDuration());
  flags.AddSwitch("warm-up", options.warm_up,
                  "Compile the common kernels first; --warm-up=false skips it");
  flags.AddSwitch("profile", options.device.profile,
                  "Time commands by the GPU's clock: exact, but each takes 8 us longer");
  flags.AddDuration("slow-call", options.slow_call, "Log a call that takes this long; 0 logs none",
                    absl::ZeroDuration());
  flags.Add("log-level", log_level, "debug also logs every call")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
}

// An empty value is most often a shell variable that was never set. Taking it for "none" would
// start a server that asks callers for less than its operator meant.
void RefuseEmptySecuritySettings(const CLI::App& app) {
  for (const char* name :
       {"--config", "--token-file", "--tls-cert", "--tls-key", "--tls-client-ca", "--peer-ca"}) {
    const CLI::Option& option = *app.get_option(name);
    const std::string variable = option.get_envname();
    // CLI11 treats an empty variable as if it were not set.
    const bool empty_variable = option.empty() && std::getenv(variable.c_str()) != nullptr;
    if (empty_variable || (!option.empty() && option.results().back().empty())) {
      throw CLI::ValidationError(absl::StrCat(empty_variable ? variable : name,
                                              " is empty; name a file, or leave the setting out"));
    }
  }
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, ServerOptions& options) {
  CLI::App app("Serves exact k-NN and array operations from this machine's OpenCL devices.");
  std::string log_level = "info";
  DeclareFlags(app, options, log_level);
  try {
    app.parse(argc, argv);
    RefuseEmptySecuritySettings(app);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  const std::map<std::string, LogLevel> levels = {{"debug", LogLevel::kDebug},
                                                  {"info", LogLevel::kInfo},
                                                  {"warning", LogLevel::kWarning},
                                                  {"error", LogLevel::kError}};
  SetLogLevel(levels.at(log_level));
  return std::nullopt;
}

}  // namespace clserve
