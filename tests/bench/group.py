"""Four servers that share one device and one index, beside one server with all of it.

The index is a file in the temporary folder, which for a GPU takes 20 GB. Both sides must find the
same neighbours with the same bits, and those of some queries are checked in float64.
"""

import time
from functools import partial

import numpy as np

import clserve
from groups import Group
from knn_check import Shortlists
from knn_size import CHECKED_QUERIES, K, Points
from programs import eventually

SERVER_FLAGS = ["--warm-up=false"]
SERVERS = 4
SPREAD = clserve.IndexOptions(spread=True)
# The first searches of each kind compile kernels, and learn how many rows pass the screens.
WARM_UP_SEARCHES = 3
# With one row for each server, a search shows what the calls between them cost.
TINY = np.eye(SERVERS, dtype=np.float32)


def measure(bench, client, queries):
    """Queries a second in a batch, milliseconds for one, and those for one in the tiny index."""
    batch = bench.wall(lambda: client.knn("rows", queries, K), warm_up=WARM_UP_SEARCHES)
    one = bench.wall(lambda: client.knn("rows", queries[:1], K), warm_up=WARM_UP_SEARCHES, runs=50)
    tiny = bench.wall(lambda: client.knn("tiny", TINY[:1], 1), warm_up=WARM_UP_SEARCHES, runs=50)
    return len(queries) / batch, 1e3 * one, 1e3 * tiny


def flags_of_a_member(bench):
    """Those of the command line, and an equal part of the lone server's memory."""
    budgets = {"--device-memory": bench.device.budget_bytes}
    if bench.gpu:
        budgets["--host-memory"] = bench.client.server_info().host_budget_bytes
    given = {flag.partition("=")[0] for flag in bench.server_flags}
    parts = [f"{flag}={size // SERVERS}" for flag, size in budgets.items() if flag not in given]
    return [*bench.server_flags, *parts]


def run(bench):
    # Each of these sizes has 20 ranges.
    points = Points(20_000 if bench.quick else 40_000_000 if bench.gpu else 1_250_000)
    cases = [f"group of {SERVERS}, {points}, {kind}" for kind in ("batch", "one query")]
    cases.append(f"group of {SERVERS}, one row each, one query")
    if not bench.wants(*cases):
        return
    start = time.perf_counter()

    def progress(what):
        print(f"{time.perf_counter() - start:.0f} s: {what}", flush=True)

    rows, queries = points.view(), points.queries(10_240 if bench.gpu else 480)
    # A lone server with one device has nothing to spread the index over.
    bench.client.create_index(rows, "rows", options=SPREAD)
    bench.client.create_index(TINY, "tiny", options=SPREAD)
    progress("the index is written")
    expected = [np.array(part) for part in bench.client.knn("rows", queries, K)]
    checked = expected[0][:CHECKED_QUERIES]
    Shortlists(rows, queries[:CHECKED_QUERIES], checked).check(cases[0], checked)
    lone = measure(bench, bench.client, queries)
    progress(f"one server: {lone[0]:,.0f} queries/s, {lone[1]:.2f} ms for one")
    flags = flags_of_a_member(bench)
    # The group needs its device's memory. Stopping it by `stop` would remove the index too.
    bench.server.process.terminate()
    bench.server.process.wait()

    with (
        Group(SERVERS, bench.server.data_dir, *flags) as group,
        clserve.Client(group.addresses[0]) as client,
    ):
        # A search of the rows before all are up would make some load ranges that are not theirs.
        eventually(lambda: client.knn("tiny", TINY, 1).parts == SERVERS)
        found = client.knn("rows", queries, K)
        progress("the group has answered")
        assert found.parts == SERVERS
        assert all(map(np.array_equal, found, expected))
        ours = measure(bench, client, queries)
        # Later searches take other plans than the first.
        assert all(map(np.array_equal, client.knn("rows", queries, K), expected))
    units, targets = ("queries/s", "ms", "ms"), (0.85 * lone[0], lone[1] + 1, lone[2] + 1)
    for case, unit, figure, alone, target in zip(cases, units, ours, lone, targets, strict=True):
        bench.report(case, unit, figure, peers={"one server": partial(float, alone)}, target=target)
