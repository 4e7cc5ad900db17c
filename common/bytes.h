#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"

namespace clserve {

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;

// A range of host memory that keeps its owner alive. Copies share the memory.
class Bytes {
 public:
  Bytes() = default;
  // With a null `owner`, the caller keeps the memory alive.
  Bytes(std::shared_ptr<const void> owner, void* data, size_t size)
      : owner_(std::move(owner)), data_(static_cast<std::byte*>(data)), size_(size) {}

  // Uninitialised, aligned for any element type. Throws std::bad_alloc.
  static Bytes Allocate(size_t size);

  // Takes over a std::string or a std::vector.
  template <typename Container>
  static Bytes Own(Container container) {
    auto owner = std::make_shared<Container>(std::move(container));
    return {owner, owner->data(), owner->size() * sizeof(*owner->data())};
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  std::span<std::byte> span() const { return {data_, size_}; }
  absl::string_view view() const { return {reinterpret_cast<const char*>(data_), size_}; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The range must lie within this one.
  Bytes Sub(size_t offset, size_t size) const { return {owner_, data_ + offset, size}; }

  // The same range, which also keeps `companion` alive, such as the lease that counts its memory.
  // The companion is destroyed after the memory has been let go.
  template <typename T>
  Bytes AlsoOwning(T companion) const {
    return {std::make_shared<std::pair<T, Bytes>>(std::move(companion), *this), data_, size_};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Such as "256 MiB" or "1.5 GiB".
std::string FormatBytes(size_t bytes);

}  // namespace clserve
