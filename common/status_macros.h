#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define CLSERVE_CONCAT_INNER(a, b) a##b
#define CLSERVE_CONCAT(a, b) CLSERVE_CONCAT_INNER(a, b)

#define CLSERVE_EXIT_IF_ERROR(exit, ...)                                                 \
  do {                                                                                   \
    if (absl::Status clserve_macro_status = (__VA_ARGS__); !clserve_macro_status.ok()) { \
      exit clserve_macro_status;                                                         \
    }                                                                                    \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration, `exit` a keyword.
#define CLSERVE_ASSIGN_OR_EXIT(exit, result, target, ...) \
  auto result = (__VA_ARGS__);                            \
  if (!result.ok()) {                                     \
    exit std::move(result).status();                      \
  }                                                       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

// Returns the absl::Status of an expression unless it is OK.
#define RETURN_IF_ERROR(...) CLSERVE_EXIT_IF_ERROR(return, __VA_ARGS__)

// Moves the value of an absl::StatusOr into `target`, or returns its error.
#define ASSIGN_OR_RETURN(target, ...) \
  CLSERVE_ASSIGN_OR_EXIT(return, CLSERVE_CONCAT(result_, __COUNTER__), target, __VA_ARGS__)

namespace clserve {

// INVALID_ARGUMENT with the concatenation of `parts` as its message.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace clserve
