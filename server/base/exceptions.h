#pragma once

#include <exception>
#include <new>

#include "absl/status/status.h"

namespace clserve {

// The status for the exception being handled. Only libraries throw, mostly for want of memory, and
// that must fail one call and not the server.
inline absl::Status CurrentExceptionStatus() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server's host is out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

// Runs `work`, which returns a Status or a StatusOr.
template <typename Work>
auto CatchExceptions(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception&) {
    return CurrentExceptionStatus();
  }
}

}  // namespace clserve
