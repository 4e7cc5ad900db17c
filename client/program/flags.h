// The flags, and kinds of flag, that clserve and clserve-load share.
#pragma once

#include <CLI/CLI.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cpp/client.h"
#include "client/program/names.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve {

// An option whose text `parse` turns into a value, or into a message.
template <typename T, typename Parse>
CLI::Option* AddParsed(CLI::App& app, const std::string& flag, const std::string& type, T& value,
                       Parse parse, const std::string& help) {
  const auto assign = [flag, &value, parse](const std::string& text) {
    auto result = parse(text);
    if (!result.ok()) throw CLI::ValidationError(flag, absl::StrCat(result.status().message()));
    value = *std::move(result);
  };
  return app.add_option_function<std::string>(flag, assign, help)->type_name(type);
}

// An option that takes one of `names`, in any letter case and with _ for -.
template <typename Value,
          typename Enum = std::conditional_t<std::is_same_v<Value, MetricChoice>, Metric, Value>>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, Value& value,
                       const std::string& help = "",
                       const std::map<Enum, std::string>& names = kNames<Enum>) {
  const std::string choices =
      absl::StrJoin(names, ", ", [](std::string* out, const auto& entry) { *out += entry.second; });
  const auto parse = [names, choices](const std::string& text) -> absl::StatusOr<Enum> {
    for (const auto& [choice, name] : names) {
      if (absl::EqualsIgnoreCase(absl::StrReplaceAll(text, {{"_", "-"}}), name)) return choice;
    }
    return Invalid(Quoted(text), " is not one of ", choices);
  };
  return AddParsed(app, flag, "NAME", value, parse, help.empty() ? choices : help + ": " + choices)
      ->default_str(names.at(value));
}

// `options` must outlive the parse. What it holds now are the defaults.
inline void AddClientFlags(CLI::App& app, ClientOptions& options) {
  const auto add = [&](const char* flag, const char* variable, auto& value, const char* help) {
    return app.add_option(flag, value, help)->envname(variable)->group("Connection");
  };
  add("--server", "CLSERVE_SERVER", options.server, "HOST:PORT, or any gRPC target")
      ->capture_default_str();
  add("--token", "CLSERVE_TOKEN", options.token,
      "Bearer token; other users can read a flag, so prefer the variable");
  app.add_flag("--tls", options.tls, "Use TLS with the system's root certificates")
      ->envname("CLSERVE_TLS")
      ->group("Connection");
  add("--tls-ca", "CLSERVE_TLS_CA", options.tls_ca, "Use TLS, trusting this PEM file");
  // CLSERVE_TLS_CERT and CLSERVE_TLS_KEY are the server's own.
  add("--tls-cert", "CLSERVE_CLIENT_CERT", options.tls_cert, "PEM certificate for mutual TLS");
  add("--tls-key", "CLSERVE_CLIENT_KEY", options.tls_key, "PEM key of that certificate");
  // The variable is not the server's CLSERVE_INSECURE, which would open a server in the same shell.
  app.add_flag("--insecure", options.insecure, "Send the token without TLS even to another host")
      ->envname("CLSERVE_CLIENT_INSECURE")
      ->group("Connection");
  add("--retries", "CLSERVE_RETRIES", options.retries, "Further tries after UNAVAILABLE")
      ->capture_default_str();
}

}  // namespace clserve
