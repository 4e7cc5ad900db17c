#pragma once

#include <atomic>
#include <map>
#include <string>

#include "common/mutex.h"
#include "server/opencl/cl.h"
#include "server/opencl/kernel.h"

namespace clserve {

// A device's compiled programs. Thread-safe; callers wait only for the program they ask for.
class ProgramCache {
 public:
  // `options` go to every build.
  ProgramCache(cl::Context context, std::string options)
      : context_(std::move(context)), options_(std::move(options)) {}

  absl::StatusOr<cl::Program> Get(const Program& program);

  int64_t compiles() const { return compiles_; }

 private:
  struct Entry {
    Mutex building;
    cl::Program built ABSL_GUARDED_BY(building);
  };

  absl::StatusOr<cl::Program> Build(const Program& program);

  const cl::Context context_;
  const std::string options_;
  Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> compiles_ = 0;
};

}  // namespace clserve
