"""The numbers of the policy in docs/reference/clients.md. The C++ policy.h has the same ones."""

# Pauses between tries double from the first to the longest, and vary by a quarter either way.
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2.0
# How many refusals by replicas that are not serving cost neither a retry nor a pause.
MAX_TRIES_ELSEWHERE = 16

# gRPC's own pauses before it connects again, of up to two minutes, would outlast a restart by far.
FIRST_RECONNECT_SECONDS = 0.1
LONGEST_RECONNECT_SECONDS = 1.0

# A try misses if another server answers in place of the one that it chose. One miss may mean a
# restart, so the next try chooses anew. Two mean that a proxy hides the servers.
MISSES_THAT_MEAN_PROXY = 2
# For this long afterwards, calls with the transport "auto" send everything inline from the start.
PRESUME_PROXY_SECONDS = 60.0

# Asking the balancer costs a round trip, so its answer is used again for this long, unless it has
# named several replicas lately.
REUSE_PICK_SECONDS = 1.0
SEVERAL_REPLICAS_SECONDS = 10.0
# How often the balancer is asked in the search for the replica of a handle.
DISCOVERY_TRIES = 32
# After this, a replica that nothing uses is forgotten, with its connections.
FORGET_REPLICA_SECONDS = 60.0

# Two renewals in a row may fail before a lease runs out.
RENEWALS_PER_LEASE = 4
# The timeout of each renewal and release.
LEASE_CALL_SECONDS = 2.0

# The socket for shared memory may belong to another program, which need never speak.
GREETING_SECONDS = 5.0
# A server has this long to make a region, and more at this rate for a large one.
REGION_SECONDS = 20.0
REGION_BYTES_PER_SECOND = 128 << 20
# If that socket has never led to its server, or has gone silent, the transport "auto" does without
# shared memory for this long.
AVOID_SOCKET_SECONDS = 30.0

# From this size on, shared memory beats a message.
MIN_SHARED_BYTES = 64 << 10
# From this size on, a stream beats a message, its further round trips included.
MIN_STREAM_BYTES = 2 << 20
# The data in each message of an upload, unless the server's limit asks for less.
CHUNK_BYTES = 1 << 20
# String ids and attributes go in a change's own message up to this size, or a quarter of the
# server's limit, and otherwise in a stream. A stream of batches announces messages of this size.
LABEL_MESSAGE_BYTES = 16 << 20
# An upload of batches can be tried again until it has taken this much from its source.
REPLAY_BYTES = 16 << 20
# While that source is busy, an empty message goes this often, so that the server keeps waiting.
HEARTBEAT_SECONDS = 0.25

# For this long after a change, the client's reads ask for at least its generation. Other replicas
# normally see a change within a second.
OWN_CHANGE_SECONDS = 60.0
# Rows are got by id in batches: first this many, and then as many as make a reply of this size.
FIRST_GET_ROWS = 1024
GET_BYTES = 8 << 20
# A search that is too large for one call goes in batches: one query, then up to this many, and
# then up to this multiple of all before, within this many bytes of queries and results.
FIRST_SEARCH_QUERIES = 1024
SEARCH_BATCH_GROWTH = 4
SEARCH_BATCH_BYTES = 256 << 20
# A radius search of at least this many queries first counts the neighbours of a few. It gives up if
# their median suggests a result of over SAMPLE_MARGIN times the host's memory.
FEWEST_SAMPLED_QUERIES = 8192
SAMPLED_QUERIES = 15
SAMPLE_MARGIN = 4
# How often a read or a search in batches starts again because its generation has been collected.
GENERATION_RESTARTS = 3
