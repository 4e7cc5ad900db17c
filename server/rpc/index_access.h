// How calls reach indexes.
#pragma once

#include <memory>
#include <string>

#include "clserve/v1/index.pb.h"
#include "server/rpc/services.h"

namespace clserve {

// The index with this name or handle, if the caller may read it. A name is not looked up yet.
absl::StatusOr<std::shared_ptr<ServedIndex>> FindIndexToRead(const std::string& name,
                                                             const Call& call, Services& services);
// The same if the caller may change it. Whoever has a handle may.
absl::StatusOr<std::shared_ptr<ServedIndex>> FindIndexToChange(const std::string& name,
                                                               const Call& call,
                                                               Services& services);
absl::StatusOr<std::shared_ptr<NamedIndex>> FindNamedIndexToChange(const std::string& name,
                                                                   const Call& call,
                                                                   Services& services);

// Describes the index that a call knows as `name`, with the lease if that is a handle.
void EncodeIndex(const IndexInfo& info, const std::string& name, Services& services,
                 v1::Index& message);

absl::StatusOr<Freshness> DecodeFreshness(const v1::Freshness& message);

// FAILED_PRECONDITION for a request that is too old for its outcome to be known.
absl::StatusOr<ChangeTerms> DecodeChangeTerms(const v1::Change& message);

// The key of a request among the outcomes of unnamed indexes. It includes the caller's token, since
// an outcome reveals a handle.
std::string UnnamedRequestKey(const Call& call, Change::Kind kind, const std::string& request_id);

inline Interrupt InterruptOf(const Call& call) {
  return [&call] { return call.Interrupt(); };
}

}  // namespace clserve
