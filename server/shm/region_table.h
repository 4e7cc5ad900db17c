#pragma once

#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "common/file_descriptor.h"
#include "common/mutex.h"
#include "server/base/id_issuer.h"
#include "server/opencl/device.h"

namespace clserve {

// Regions of memory shared with clients on this host. Thread-safe.
class RegionTable {
 public:
  struct Created {
    std::string id;
    // A memfd whose size is sealed, so that a client cannot cut the server's mapping short.
    FileDescriptor file;
  };

  RegionTable(const IdIssuer& ids, Budget& host_budget,
              std::span<const std::unique_ptr<Device>> devices)
      : ids_(ids), host_budget_(host_budget), devices_(devices) {}

  // Zeroed, counted against the host budget and pinned for the devices. Blocks.
  absl::StatusOr<Created> Create(size_t bytes);
  // Calls that are using the region keep it until they end.
  void Remove(absl::string_view id);

  // A checked range. Errors start with `field`.
  absl::StatusOr<Bytes> Find(absl::string_view id, uint64_t offset, uint64_t size,
                             absl::string_view field) const;
  size_t size() const;

 private:
  const IdIssuer& ids_;
  Budget& host_budget_;
  const std::span<const std::unique_ptr<Device>> devices_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, Bytes> regions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
