"""What happens once: the server's start, the first call of each kind, and loading an index.

"Cold" means that the driver's cache of compiled kernels is empty. The figures of starts and first
calls are medians over several servers.
"""

import os
import statistics
import sys
import tempfile
import time

import numpy as np

import clserve
from harness import format_figure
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


def one_life(bench, cache):
    """The seconds that a new server takes to start, and for each first call, by name."""
    env = {"POCL_CACHE_DIR": cache, "POCL_KERNEL_CACHE": "1"}
    env |= {"CUDA_CACHE_PATH": cache, "CUDA_CACHE_DISABLE": "0"}
    start, server = timed(bench, lambda: Server(*bench.server_flags, env=env))
    with server, clserve.Client(server.address) as client:
        calls = first_calls(client).items()
        return {"start": start} | {f"first {name}": timed(bench, call)[0] for name, call in calls}


def start_and_first_calls(bench):
    cold_starts, cached_starts_after_each = (1, 1) if bench.quick else (3, 3)
    lives = {"cold": [], "cached": []}
    for _ in range(cold_starts):
        with tempfile.TemporaryDirectory() as cache:
            lives["cold"].append(one_life(bench, cache))
            if not os.listdir(cache):
                print("start: skipped, as the driver keeps its cache elsewhere", file=sys.stderr)
                return
            lives["cached"] += [one_life(bench, cache) for _ in range(cached_starts_after_each)]
    for state, measured in lives.items():
        for name in measured[0]:
            unit, scale = ("s", 1) if name == "start" else ("ms", 1e3)
            figures = [scale * life[name] for life in measured]
            note = f"from {format_figure(min(figures))} to {format_figure(max(figures))}"
            bench.report(f"{name}, {state}", unit, statistics.median(figures), note=note)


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
