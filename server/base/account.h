#pragma once

#include <cstdint>

#include "server/base/budget.h"

namespace clserve {

// What the callers that share a token hold at present, of each thing that other callers need too.
// It only counts: the same things are also reserved from the server's own budgets. Thread-safe.
struct Account {
  // By default nothing is limited.
  struct Limits {
    size_t calls = SIZE_MAX;
    size_t jobs = SIZE_MAX;
    size_t message_bytes = SIZE_MAX;
    size_t handles = SIZE_MAX;
    size_t value_bytes = SIZE_MAX;
  };

  Account() : Account(Limits()) {}
  explicit Account(const Limits& limits)
      : calls("calls", limits.calls),
        jobs("jobs", limits.jobs),
        message_bytes("messages", limits.message_bytes),
        handles("handles", limits.handles),
        value_bytes("this token's share of the memory for values (--token-share)",
                    limits.value_bytes) {}

  // Calls in progress, and those of them that wait for a device or run on one.
  Budget calls;
  Budget jobs;
  Budget message_bytes;
  Budget handles;
  // What its handles hold, and what its calls in progress are about to leave in handles.
  Budget value_bytes;
};

}  // namespace clserve
