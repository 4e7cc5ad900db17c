#pragma once

namespace clserve {

// Each kind of call has a limit of its own, so that no kind can crowd out another.
enum class CallKind {
  kWork,
  // Renews or releases handles, which a client must be able to do under any load.
  kLease,
  // A part of another server's search, which must get in however many searches wait for parts.
  kPart,
  // These two need no token, and are answered whatever the server's state.
  kHealthCheck,
  kHealthWatch,
};

inline bool IsHealth(CallKind kind) { return kind >= CallKind::kHealthCheck; }

}  // namespace clserve
