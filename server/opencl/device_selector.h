#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace clserve {

// What a selector can say of a device.
struct DeviceKind {
  // "nvidia", "amd", "intel", "pocl", or "opencl" for any other platform.
  std::string backend;
  // "gpu", "cpu" or "accelerator".
  std::string type;

  bool operator==(const DeviceKind&) const = default;
};

// A comma-separated list of backend:type:number, as in SYCL. Any field may be left out or be "*".
class DeviceSelector {
 public:
  static absl::StatusOr<DeviceSelector> Parse(absl::string_view text);
  // The selector that picks devices[position] alone.
  static DeviceSelector Naming(std::span<const DeviceKind> devices, size_t position);

  // The positions of the devices that match any entry, in increasing order.
  std::vector<size_t> Select(std::span<const DeviceKind> devices) const;

  // A form that parses back.
  std::string ToString() const;

  bool operator==(const DeviceSelector&) const = default;

 private:
  struct Entry {
    static absl::StatusOr<Entry> Parse(absl::string_view text);
    bool Admits(const DeviceKind& device) const;
    bool operator==(const Entry&) const = default;

    DeviceKind kind = {"opencl", "*"};
    // Counts the devices that `kind` admits.
    std::optional<uint32_t> number;
  };

  std::vector<Entry> entries_;
};

}  // namespace clserve
