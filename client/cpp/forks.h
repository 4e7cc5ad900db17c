// A forked child has copies of the library's objects, but none of their threads, and its sockets
// are still its parent's. Using one there would disturb the parent, and destroying one could wait
// for ever. So in a child, calls on inherited objects fail, and the objects are never destroyed.
#pragma once

#include <cstdint>
#include <memory>

namespace clserve::client_internal {

// Remembers the process, and the moment, in which it was made.
class ForkWatch {
 public:
  ForkWatch();

  bool in_child() const;
  // Whether there has been a fork since, on whichever side of it the caller is.
  bool saw_fork() const;

 private:
  uint64_t ancestors_;
  uint64_t forks_;
};

// Like std::make_shared, but a forked child never destroys the object.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeSharedInThisProcess(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [watch = ForkWatch()](const T* object) {
            if (!watch.in_child()) delete object;
          }};
}

}  // namespace clserve::client_internal
