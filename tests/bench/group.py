"""Four servers that share one device and one index, beside one server with all of it."""

import numpy as np

import clserve
from groups import Group
from programs import eventually

SERVERS = 4
D = 128
BLOCK_ROWS = 10_000
BATCH = 10_240


def batches(rows):
    random = np.random.default_rng(0)
    block = random.standard_normal((BLOCK_ROWS, D), np.float32)
    for _ in range(rows // BLOCK_ROWS):
        yield block + random.standard_normal(D, np.float32)


def measure(bench, client, queries):
    """Queries a second in a batch, and milliseconds for one."""
    batch = bench.wall(lambda: client.knn("rows", queries, 10))
    return len(queries) / batch, 1e3 * bench.wall(lambda: client.knn("rows", queries[:1], 10))


def run(bench):
    rows = 20_000 if bench.quick else 40_000_000 if bench.gpu else 400_000
    cases = [f"group of {SERVERS}, {rows:,} x {D}, {kind}" for kind in ("batch", "one query")]
    if not bench.wants(*cases):
        return
    queries = np.random.default_rng(1).standard_normal((BATCH if bench.gpu else 480, D), np.float32)
    # A lone server with one device has nothing to spread the index over.
    bench.client.create_index(batches(rows), "rows", options=clserve.IndexOptions(spread=True))
    expected = bench.client.knn("rows", queries, 10)
    alone = measure(bench, bench.client, queries)
    host_bytes = bench.client.server_info().host_budget_bytes
    # The group needs its device's memory.
    bench.server.process.terminate()
    bench.server.process.wait()

    flags = [f"--device-memory={bench.device.budget_bytes // SERVERS}", *bench.server_flags]
    flags += [f"--host-memory={host_bytes // SERVERS}"] * bench.gpu
    with (
        Group(SERVERS, bench.server.data_dir, *flags) as group,
        clserve.Client(group.addresses[0]) as client,
    ):
        eventually(lambda: client.knn("rows", queries[:1], 10).parts == SERVERS, 600)
        found = client.knn("rows", queries, 10)
        assert np.array_equal(found.indices, expected.indices)
        assert np.array_equal(found.distances, expected.distances)
        rate, latency = measure(bench, client, queries)
    bench.report(cases[0], "queries/s", rate, peers={"one server": lambda: alone[0]}, speedup=0.85)
    bench.report(
        cases[1], "ms", latency, peers={"one server": lambda: alone[1]}, target=alone[1] + 1
    )
