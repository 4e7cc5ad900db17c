#pragma once

#include <xxhash.h>

#include <memory>
#include <new>

#include "common/bytes.h"

namespace clserve {

// The 64-bit XXH3 of bytes that arrive in chunks.
class Checksum {
 public:
  Checksum() {
    if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
  }

  void Add(const Bytes& chunk) { XXH3_64bits_update(state_.get(), chunk.data(), chunk.size()); }
  uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

}  // namespace clserve
