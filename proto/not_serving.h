#pragma once

namespace clserve {

// Ends the message of UNAVAILABLE from a server that is starting, draining or broken, as opposed to
// busy. Clients skip their pause after it, because a balancer may send the next try elsewhere.
inline constexpr char kTryAnotherReplica[] = "; try again, or try another replica";

}  // namespace clserve
