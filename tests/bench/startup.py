"""What happens once: the server's start, the first call of each kind, and loading an index.

"Cold" means that the driver's cache of compiled kernels is empty.
"""

import tempfile
import time

import numpy as np

import clserve
from launcher import Server

SERVER_FLAGS = ["--warm-up=false"]


def timed(bench, work):
    with bench.alone():
        start = time.perf_counter()
        result = work()
        return time.perf_counter() - start, result


def first_calls(client):
    """By name; the first is among the kernels of the warm-up."""
    random = np.random.default_rng(0)
    frame = random.integers(0, 256, (1081, 1919), np.uint8)
    halves, shorts, bytes_ = (frame.astype(type) for type in (np.float16, np.int16, np.int8))
    wide, narrow = random.random((20_011, 100)), random.random((100_003, 3), np.float32)
    return {
        "histogram of uint8": lambda: client.histogram(frame),
        "histogram of float16": lambda: client.histogram(halves),
        "multiply of int16 by int8": lambda: client.multiply(shorts, bytes_),
        "slice of int16": lambda: client.slice(shorts, np.s_[::-1, ::3]),
        "k-NN in 100 dimensions of float64": lambda: client.knn(wide, wide[:101], k=7),
        "k-NN in 3 dimensions": lambda: client.knn(narrow, narrow, k=7),
    }


def start_and_first_calls(bench):
    with tempfile.TemporaryDirectory() as cache:
        env = {"POCL_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        for state in "cold", "cached":
            seconds, server = timed(bench, lambda: Server(env=env))
            with server, clserve.Client(server.address) as client:
                bench.report(f"start, {state}", "s", seconds)
                for name, call in first_calls(client).items():
                    first, _ = timed(bench, call)
                    note = f"then {1e3 * bench.wall(call):.3g}"
                    bench.report(f"first {name}, {state}", "ms", 1e3 * first, note=note)


def stored_index(bench):
    """The file is in the page cache when it is loaded."""
    rows = 1_000 if bench.quick else 1_000_000
    points = np.random.default_rng(0).random((rows, 128), np.float32)
    case = f"a named index of {rows:,} x 128"
    seconds = bench.wall(
        lambda: bench.client.create_index(points, name="stored", replace=True).name
    )
    bench.report(f"{case}, stored", "ms", 1e3 * seconds)
    with (
        Server("--data-dir", bench.server.data_dir) as server,
        clserve.Client(server.address) as client,
    ):
        seconds, _ = timed(bench, lambda: client.knn("stored", points[:1], k=10))
        bench.report(f"{case}, loaded for its first search", "ms", 1e3 * seconds)


def run(bench):
    if bench.wants("start", "first"):
        start_and_first_calls(bench)
    if bench.wants("named index"):
        stored_index(bench)
