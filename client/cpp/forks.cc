#include "client/cpp/forks.h"

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace clserve::client_internal {
namespace {

// `ancestors` grows only in a child, and `forks` just before any fork. Reading them is cheaper than
// the system call of getpid, which every small call would otherwise pay.
std::atomic<uint64_t> ancestors = 0;
std::atomic<uint64_t> forks = 0;

}  // namespace

ForkWatch::ForkWatch() : ancestors_(ancestors), forks_(forks) {
  static std::once_flag counting;
  std::call_once(counting, [] { pthread_atfork([] { ++forks; }, nullptr, [] { ++ancestors; }); });
}

bool ForkWatch::in_child() const { return ancestors != ancestors_; }

bool ForkWatch::saw_fork() const { return forks != forks_; }

}  // namespace clserve::client_internal
