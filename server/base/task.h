// Coroutines, so that a call reads from top to bottom while it holds no thread.
//
// GCC 12 destroys aggregates and lambdas twice if they are made inside a co_await expression:
// give them a name first.
#pragma once

#include <atomic>
#include <coroutine>
#include <optional>
#include <utility>

#include "common/status_macros.h"
#include "server/base/exceptions.h"
#include "server/base/thread_pool.h"

#define CO_RETURN_IF_ERROR(...) CLSERVE_EXIT_IF_ERROR(co_return, __VA_ARGS__)
#define CO_ASSIGN_OR_RETURN(target, ...) \
  CLSERVE_ASSIGN_OR_EXIT(co_return, CLSERVE_CONCAT(result_, __COUNTER__), target, __VA_ARGS__)

namespace clserve {

// A coroutine that starts when awaited, and gives an absl::Status or an absl::StatusOr. An
// exception becomes its error.
template <typename Result = absl::Status>
class [[nodiscard]] Task {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    // The task's end and its caller's suspension may come in either order, and whichever comes
    // second goes on with the caller. Unlike symmetric transfer, that keeps the stack flat even in
    // a build without optimisation.
    struct HandBack : std::suspend_always {
      void await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        if (self.promise().other_has_arrived.exchange(true)) self.promise().caller.resume();
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    HandBack final_suspend() noexcept { return {}; }
    void return_value(Result value) { result.emplace(std::move(value)); }
    void unhandled_exception() { result.emplace(CurrentExceptionStatus()); }

    std::optional<Result> result;
    std::coroutine_handle<> caller;
    std::atomic<bool> other_has_arrived = false;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    handle_.resume();
    return !handle_.promise().other_has_arrived.exchange(true);
  }
  Result await_resume() { return *std::move(handle_.promise().result); }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// A coroutine that starts at once and that nobody awaits.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

// A value that one thread sets once and one coroutine awaits. If the coroutine is already waiting,
// it runs inside Set, and may destroy the signal before Set returns.
template <typename T>
class Signal {
 public:
  void Set(T value) {
    value_ = std::move(value);
    if (other_has_arrived_.exchange(true)) waiter_.resume();
  }
  // Whether Set has been called. This is valid only until the signal is awaited.
  bool is_set() const { return other_has_arrived_; }

  auto operator co_await() {
    struct Awaiter : std::suspend_always {
      bool await_suspend(std::coroutine_handle<> waiter) {
        signal->waiter_ = waiter;
        return !signal->other_has_arrived_.exchange(true);
      }
      T await_resume() { return std::move(signal->value_); }

      Signal* signal;
    };
    Awaiter awaiter;
    awaiter.signal = this;
    return awaiter;
  }

 private:
  T value_{};
  std::coroutine_handle<> waiter_;
  std::atomic<bool> other_has_arrived_ = false;
};

// `co_await ResumeOn(pool)` goes on in a thread that may block. Any other co_await may leave it.
class ResumeOn : public std::suspend_always {
 public:
  explicit ResumeOn(ThreadPool& pool) : pool_(pool) {}
  void await_suspend(std::coroutine_handle<> waiter) const { pool_.Post(waiter); }

 private:
  ThreadPool& pool_;
};

}  // namespace clserve
