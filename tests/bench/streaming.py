"""Values twice as large as the device's budget, which cannot stay on it."""

from functools import partial

import numpy as np

import clserve

SERVER_FLAGS = ["--device-memory=1GiB", "--profile"]
D = 128


def report(bench, case, size, work):
    seconds = bench.wall(work)
    times = bench.client.last_execution
    parts = (
        f"{1e3 * times.copy_in_seconds:.0f} of copies, {1e3 * times.compute_seconds:.0f} of kernels"
    )
    bench.report(case, "GB/s", size / seconds / 1e9, note=f"{1e3 * seconds:.0f} ms: {parts}")


def run(bench):
    if not bench.wants("streamed histogram", "streamed points", "streamed index"):
        return
    client, random = bench.client, np.random.default_rng(0)
    block = random.standard_normal((1 << 16, D), np.float32)
    offsets = random.standard_normal((1 if bench.quick else 64, 1, D), np.float32)
    points = (block + offsets).reshape(-1, D)
    values = client.upload(points)
    assert client.histogram(values, bins=2, range=(-99, 99)).counts[0] == np.sum(points < 0)
    report(
        bench,
        "streamed histogram",
        points.nbytes,
        lambda: client.histogram(values, bins=256, range=(-8, 8)),
    )
    # An index keeps its screens on the device, and a search of the value itself keeps nothing.
    options = clserve.IndexOptions(algorithm="brute_force")
    for kind in "points", "index":
        searched = client.create_index(values, options=options) if kind == "index" else values
        for m in (1, 10_000) if bench.gpu else (1,):
            rows = random.integers(0, len(points), m)
            search = partial(client.knn, searched, points[rows], k=10)
            assert np.array_equal(search().indices[:, 0], rows)
            report(bench, f"streamed {kind}, {m:,} queries", points.nbytes, search)
