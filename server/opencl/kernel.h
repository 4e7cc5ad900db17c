#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "common/data_type.h"
#include "server/opencl/buffer.h"

namespace clserve {

// A file of kernels/ with its macros. Each distinct one is compiled once for each device, so
// define only values from a small closed set, never a request's own numbers.
class Program {
 public:
  // Such as "histogram/count.cl".
  explicit Program(std::string file) : file_(std::move(file)) {}

  Program& Define(absl::string_view name, const absl::AlphaNum& value = 1) {
    absl::StrAppend(&defines_, " -D", name, "=", value);
    return *this;
  }

  // Defines `name` as the OpenCL C type that stores `type` (ushort for float16), with name_BYTES
  // and the flags name_IS_FLOAT, name_IS_HALF and name_IS_SIGNED.
  Program& DefineType(absl::string_view name, DataType type);

  // Lets the program use instructions that only Hopper has, which it must write with SM90A of
  // kernels/prelude.cl.
  Program& ForHopper() {
    is_for_hopper_ = true;
    return Define("NVIDIA_SM90A");
  }

  bool is_for_hopper() const { return is_for_hopper_; }
  const std::string& file() const { return file_; }
  const std::string& defines() const { return defines_; }

 private:
  std::string file_;
  std::string defines_;
  bool is_for_hopper_ = false;
};

// `groups` by `rows` work-groups of `group_size` by 1 work-items. An empty grid runs nothing.
// PoCL compiles a kernel anew for each `group_size`. `rows` is at most 65,535.
struct Grid {
  size_t groups = 1;
  size_t group_size = 1;
  size_t rows = 1;
};

// The argument for a `local` pointer.
struct LocalBytes {
  size_t size = 0;
};

// A view of one argument of a launch.
struct KernelArgument {
  // NOLINTBEGIN(google-explicit-constructor): built from the argument list of CommandQueue::Launch.
  KernelArgument(const Buffer& argument) : buffer(&argument) {}
  KernelArgument(LocalBytes local) : size(local.size) {}
  // A number or a struct, whose size and layout must be those of the kernel's parameter.
  template <typename T>
  KernelArgument(const T& argument) : value(&argument), size(sizeof(T)) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                  !std::is_same_v<T, bool>);
  }
  // NOLINTEND(google-explicit-constructor)

  const Buffer* buffer = nullptr;
  const void* value = nullptr;
  size_t size = 0;
};

}  // namespace clserve
