#include "client/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "client/cli/array_flags.h"
#include "client/cli/command_builder.h"
#include "client/cli/formats/arguments.h"
#include "client/cli/index_flags.h"
#include "client/cli/search_flags.h"
#include "client/cli/server_commands.h"
#include "client/program/flags.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr Seconds kHealthTimeout{5};
// Ctrl-C leaves a command's uploads on the server until this runs out.
constexpr Seconds kLease{30};

// Shows a flag with its value and its default alone; CLI11 would add all that it excludes.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    std::string text = option->get_type_size() != 0 ? " " + option->get_type_name() : "";
    if (!option->get_default_str().empty()) text += "=" + option->get_default_str();
    return text;
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    const std::string& variable = option->get_envname();
    return option->get_description() + (variable.empty() ? "" : " [$" + variable + "]");
  }
};

class CommandLine : public CommandBuilder {
 public:
  CommandLine() {
    app_.name("clserve")->description(
        "Runs exact k-NN, histograms and arithmetic on arrays on a clserve server.");
    invocation_.call.lease = kLease;
    app_.fallthrough()->require_subcommand(0, 1);
    app_.formatter(std::make_shared<HelpFormatter>())->get_formatter()->column_width(32);
    app_.set_version_flag("--version", "clserve " CLSERVE_VERSION);
    AddJsonFlag(app_);
    AddClientFlags(app_, invocation_.client);
    app_.add_option("--device", invocation_.call.device,
                    "Run on a device that matches, such as gpu:0")
        ->type_name("SELECTOR")
        ->group("Connection");
    AddParsed(app_, "--timeout", "SECONDS", invocation_.call.timeout, ParseTimeout,
              "The longest that a call may take")
        ->group("Connection");
    AddChoice(app_, "--transport", invocation_.call.transport)->group("Connection");
    app_.footer(R"(Examples:
  clserve histogram photo.png
  clserve multiply photo.png vignette.png --scale 1/255 -o shaded.png
  clserve slice photo.png '10:110, ::-1' -o mirrored.png
  clserve knn --points points.csv --queries queries.csv -k 5 --json
  clserve cross-match detections.csv stars.csv --radius 2arcsec

Reads .npy, PNG, JPEG, TIFF, CSV, TSV, FITS, HDF5, and .fvecs, .fbin and their relatives, also in
gzip; - is standard input.
Writes .npy, .png, .jpg, .tiff, .csv and .tsv. Each command has a --help of its own.)");
    AddArrayCommands(*this);
    AddSearchCommands(*this);
    AddIndexCommands(*this);
    AddServerCommands();
  }

  absl::StatusOr<Invocation> Parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return Invocation();
    } catch (const CLI::ParseError& error) {
      std::string command = "clserve";
      for (const CLI::App* app = &app_; !app->get_subcommands().empty();) {
        app = app->get_subcommands().front();
        command += " " + app->get_name();
      }
      return Invalid(error.what(), "; see `", command, " --help`");
    }
    if (invocation_.command) return invocation_;
    std::fputs(app_.help().c_str(), stderr);
    return Invalid("name a command");
  }

 private:
  void AddServerCommands() {
    AddCommand(app_, "devices", "List the server's devices",
               [](CommandBuilder& builder, CLI::App& app) {
                 builder.SetAction(app, "\n  clserve devices", RunDevices);
               });
    AddCommand(app_, "health", "Exit with 0 only if the server is serving",
               [this](CommandBuilder& /*builder*/, CLI::App& app) { DeclareHealth(app); });
  }

  void DeclareHealth(CLI::App& app) {
    SetAction(app, "\n  clserve health\n  clserve health liveness --timeout 2", RunHealth,
              invocation_.client.server, health_service_);
    app.add_option("service,--service", health_service_,
                   "liveness also passes during start and drain");
    // A probe wants a prompt answer. Flags and variables are applied after this.
    invocation_.client.retries = 0;
    invocation_.call.timeout = kHealthTimeout;
  }

  std::string health_service_;
};

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(int argc, char** argv) {
  return CommandLine().Parse(argc, argv);
}

}  // namespace clserve::cli
