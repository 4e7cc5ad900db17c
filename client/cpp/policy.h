// The numbers of the policy in docs/reference/clients.md. Python's _policy.py has the same ones.
#pragma once

#include <chrono>

#include "common/bytes.h"

namespace clserve::client_internal {

// Pauses between tries double from the first to the longest, and vary by a quarter either way.
inline constexpr std::chrono::milliseconds kFirstPause{100};
inline constexpr std::chrono::milliseconds kLongestPause{2000};
// How many refusals by replicas that are not serving cost neither a retry nor a pause. If one of
// two replicas is not serving, a random balancer sends all these tries to it once in 65,536 calls.
inline constexpr int kMaxTriesElsewhere = 16;

// gRPC's own pauses before it connects again, of up to two minutes, would outlast a restart by far.
inline constexpr std::chrono::milliseconds kFirstReconnectPause{100};
inline constexpr std::chrono::milliseconds kLongestReconnectPause{1000};

// A try misses if another server answers in place of the one that it chose. One miss may mean a
// restart, so the next try chooses anew. Two mean that a proxy hides the servers.
inline constexpr int kMissesThatMeanProxy = 2;
// For this long afterwards, calls with Transport::kAuto send everything inline from the start.
inline constexpr std::chrono::seconds kPresumeProxyTime{60};

// Asking the balancer costs a round trip, so its answer is used again for this long, unless it has
// named several replicas lately.
inline constexpr std::chrono::seconds kReusePickTime{1};
inline constexpr std::chrono::seconds kSeveralReplicasTime{10};
// How often the balancer is asked in the search for the replica of a handle.
inline constexpr int kDiscoveryTries = 32;
// After this, a replica that nothing uses is forgotten, with its connections.
inline constexpr std::chrono::seconds kForgetReplicaTime{60};

// Two renewals in a row may fail before a lease runs out.
inline constexpr int kRenewalsPerLease = 4;
// The timeout of each renewal and release.
inline constexpr std::chrono::seconds kLeaseCallTimeout{2};

// The socket for shared memory may belong to another program, which need never speak.
inline constexpr std::chrono::seconds kGreetingTimeout{5};
// A server has this long to make a region, and more at this rate for a large one.
inline constexpr std::chrono::seconds kRegionTimeout{20};
inline constexpr size_t kRegionBytesPerSecond = 128 * kMiB;
// If that socket has never led to its server, or has gone silent, Transport::kAuto does without
// shared memory for this long.
inline constexpr std::chrono::seconds kAvoidSocketTime{30};

// From this size on, shared memory beats a message.
inline constexpr size_t kMinSharedBytes = 64 * kKiB;
// From this size on, a stream beats a message, its further round trips included.
inline constexpr size_t kMinStreamBytes = 2 * kMiB;
// The data in each message of an upload, unless the server's limit asks for less.
inline constexpr size_t kChunkBytes = kMiB;
// String ids and attributes go in a change's own message up to this size, or a quarter of the
// server's limit, and otherwise in a stream. A stream of batches announces messages of this size.
inline constexpr size_t kLabelMessageBytes = 16 * kMiB;
// An upload of batches can be tried again until it has taken this much from its source.
inline constexpr size_t kReplayBytes = 16 * kMiB;
// While that source is busy, an empty message goes this often, so that the server keeps waiting.
inline constexpr std::chrono::milliseconds kHeartbeatTime{250};

// For this long after a change, the client's reads ask for at least its generation. Other replicas
// normally see a change within a second.
inline constexpr std::chrono::seconds kOwnChangeTime{60};
// Rows are got by id in batches: first this many, and then as many as make a reply of this size.
inline constexpr int64_t kFirstGetRows = 1024;
inline constexpr int64_t kGetBytes = 8 * kMiB;
// A search that is too large for one call goes in batches: one query, then up to this many, and
// then up to this multiple of all before, within this many bytes of queries and results.
inline constexpr int64_t kFirstSearchQueries = 1024;
inline constexpr int kSearchBatchGrowth = 4;
inline constexpr size_t kSearchBatchBytes = 256 * kMiB;
// With `on_batch`, a Knn of this many queries goes in batches of about this time.
inline constexpr int64_t kFewestWatchedQueries = 8192;
inline constexpr std::chrono::duration<double> kWatchedBatchTime{1};
// A radius search of at least this many queries first counts the neighbours of a few. It gives up
// if their median suggests a result of over kSampleMargin times the host's memory.
inline constexpr int64_t kFewestSampledQueries = 8192;
inline constexpr int kSampledQueries = 15;
inline constexpr int kSampleMargin = 4;
// How often a read or a search in batches starts again because its generation has been collected.
inline constexpr int kGenerationRestarts = 3;

}  // namespace clserve::client_internal
