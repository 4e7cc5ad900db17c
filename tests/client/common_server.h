#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "tests/support/test_server.h"

namespace clserve {

// Stops its server before static destructors and drivers end.
struct CommonServerOwner final : testing::Environment {
  void TearDown() override { server.reset(); }

  std::optional<TestServer> server;
};

inline auto& common_server_owner =
    *static_cast<CommonServerOwner*>(testing::AddGlobalTestEnvironment(new CommonServerOwner));

// For the tests of a program that need a server's address, and no server to themselves.
inline const TestServer& CommonServer() {
  std::optional<TestServer>& server = common_server_owner.server;
  return server ? *server : server.emplace();
}

}  // namespace clserve
