#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/status_macros.h"

namespace clserve {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Passes if `result` failed with `code` and a message that contains `text`.
template <typename Result>
testing::AssertionResult FailsWith(const Result& result, absl::StatusCode code,
                                   const std::string& text = "") {
  const absl::Status& status = StatusOf(result);
  if (status.code() == code && status.message().find(text) != absl::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status << "; expected "
                                     << absl::StatusCodeToString(code) << " with '" << text << "'";
}

}  // namespace clserve

#define EXPECT_OK(...) EXPECT_EQ(::clserve::StatusOf(__VA_ARGS__), absl::OkStatus())
#define ASSERT_OK(...) ASSERT_EQ(::clserve::StatusOf(__VA_ARGS__), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define CLSERVE_ASSERT_OK_AND_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                            \
  ASSERT_OK(result);                                      \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK_AND_ASSIGN(target, ...) \
  CLSERVE_ASSERT_OK_AND_ASSIGN(CLSERVE_CONCAT(result_, __COUNTER__), target, __VA_ARGS__)
