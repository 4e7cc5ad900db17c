#pragma once

#include <cstddef>
#include <memory>

namespace clserve {

class Device;

// A lease on device memory. Copies share it, and so does every queued command that uses it; the
// last to go returns it to the pool. A new buffer holds what its last user left.
// Kernels may touch the bytes up to the next multiple of 16, and at least 16.
class Buffer {
 public:
  struct Block;

  // Null; as a kernel argument, a null pointer.
  Buffer() = default;
  Buffer(std::shared_ptr<Block> block, size_t size) : block_(std::move(block)), size_(size) {}

  explicit operator bool() const { return block_ != nullptr; }
  size_t size() const { return size_; }
  Device& device() const;
  const std::shared_ptr<Block>& block() const { return block_; }

 private:
  std::shared_ptr<Block> block_;
  size_t size_ = 0;
};

}  // namespace clserve
