// Steps that the handlers of several methods share.
#pragma once

#include <string>
#include <vector>

#include "clserve/v1/value.pb.h"
#include "server/rpc/services.h"

namespace clserve {

// The value that a request gives inline, by handle or in shared memory. It may borrow `message`.
absl::StatusOr<ValuePtr> DecodeValue(const v1::Value& message, absl::string_view field,
                                     Services& services);

// Counts one more job against the caller's token while the lease lives. UNAVAILABLE if the token
// has its share of jobs already.
absl::StatusOr<Budget::Lease> CountJobOf(const Call& call);
// Runs `job` for as long as the call wants it.
Task<> RunForCall(Job& job, Call& call, Services& services);

// The handles that a call makes. They are released again unless its client learns of them.
class NewHandles {
 public:
  NewHandles(const Call& call, Services& services)
      : account_(call.permissions().account), table_(services.handles) {}
  NewHandles(const NewHandles&) = delete;
  NewHandles& operator=(const NewHandles&) = delete;
  ~NewHandles();

  // Counts the bytes of a handle that is yet to be added against the caller's token, so that a call
  // beyond the token's share is refused before it takes the memory.
  absl::Status Expect(size_t bytes);
  absl::StatusOr<std::string> Add(HandleTable::Entry entry);
  // Treats an existing handle as one of these.
  void Adopt(std::string handle) { handles_.push_back(std::move(handle)); }
  // Sends the reply. If that succeeds, the handles belong to the client and are no longer released.
  Task<> Reply(Call& call, const Message& response);

 private:
  const std::shared_ptr<Account>& account_;
  HandleTable& table_;
  // What Expect has reserved, in the order in which the handles will be added.
  std::vector<Budget::Lease> expected_;
  std::vector<std::string> handles_;
};

void EncodeHandleInfo(const std::string& handle, const HandleTable::Entry& entry,
                      v1::HandleInfo& info);

}  // namespace clserve
