// Runs the command that was asked for, and turns its failure into a line and an exit status.
#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "client/cli/command_line.h"
#include "client/program/text.h"
#include "common/process_tuning.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

absl::Status FlushOutput() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno != 0 ? errno : EIO, "standard output");
}

absl::Status Run(const Invocation& asked) {
  TuneProcessForTraffic();
  ASSIGN_OR_RETURN(Client client, Client::Create(asked.client));
  RETURN_IF_ERROR(asked.command({std::move(client), asked.call, asked.table,
                                 asked.json ? MakeJsonReporter() : MakeTextReporter()}));
  return FlushOutput();
}

std::string Explain(const absl::Status& status, const Invocation& asked) {
  std::string message(status.message());
  if (absl::IsUnavailable(status) && absl::StartsWith(message, "cannot reach ")) {
    // gRPC's own reason is the last of a chain.
    const std::string reason = message.substr(message.rfind(": ") + 2);
    const bool about_tls = absl::StrContains(absl::AsciiStrToUpper(reason), "SSL") ||
                           absl::StrContains(reason, "certificate") || reason == "Socket closed";
    return absl::StrCat("cannot reach ", asked.client.server, " (", reason, "); ",
                        about_tls ? "check that its name and the --tls flags suit the server"
                                  : "start a server with `clserved`, or name one with --server");
  }
  if (absl::IsDeadlineExceeded(status) && asked.call.timeout) {
    return absl::StrCat(asked.client.server, " did not answer within ", asked.call.timeout->count(),
                        " s; --timeout sets that limit");
  }
  if (absl::IsUnauthenticated(status)) return message + "; set CLSERVE_TOKEN or pass --token";
  return message.empty() ? absl::StatusCodeToString(status.code()) : message;
}

int Fail(absl::string_view message, int exit_status = kExitFailure) {
  absl::FPrintF(stderr, "clserve: %s\n", Printable(message));
  return exit_status;
}

int Main(int argc, char** argv) try {
  const absl::StatusOr<Invocation> asked = ParseCommandLine(argc, argv);
  if (!asked.ok()) return Fail(asked.status().message(), kExitUsage);
  // With no command, the help or the version has been printed.
  const absl::Status status = asked->command ? Run(*asked) : FlushOutput();
  return status.ok() ? 0 : Fail(Explain(status, *asked));
} catch (const std::bad_alloc&) {
  return Fail("out of memory");
} catch (const std::exception& error) {
  return Fail(error.what());
}

}  // namespace
}  // namespace clserve::cli

int main(int argc, char** argv) { return clserve::cli::Main(argc, argv); }
