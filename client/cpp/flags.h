// The flags with which clserve and clserve-load reach a server. Not part of the library.
#pragma once

#include <CLI/CLI.hpp>

#include "client/cpp/client.h"

namespace clserve {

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
  add("--retries", "CLSERVE_RETRIES", options.retries, "Further tries after UNAVAILABLE")
      ->capture_default_str();
}

}  // namespace clserve
