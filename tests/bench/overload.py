"""Searches offered at ten times the rate that the server can answer."""

import json
import statistics
import subprocess
import time

import numpy as np

import clserve

OVERLOAD = 10
# Few enough that the load tester can keep the queue full and still send at the rate.
SERVER_FLAGS = ["--max-queue=16"]


def workload(bench):
    """Points, coordinates and queries."""
    return (1_000_000, 128, 8192) if bench.gpu else (50_000, 64, 1000)


def start_load(bench, seconds, **pace):
    n, d, m = workload(bench)
    work = {"op": "knn", "index": "loaded", "points": (n, d), "queries": m, "data": "resident"}
    pace |= {"warm_up": f"{seconds / 2}s", "duration": f"{seconds}s", "timeout": "10s"}
    return subprocess.Popen(
        bench.load_command(**work, **pace, keep=True, retries=0), stdout=subprocess.PIPE
    )


def probe(bench, load):
    """While the queue is full: the seconds that refusals and small calls take."""
    client = clserve.Client(bench.server.address, retries=0)
    _, d, m = workload(bench)
    queries = client.upload(np.ones((m, d), np.float32))
    small = np.zeros(4096, np.uint8)
    refusals, small_calls = [], []
    while load.poll() is None:
        start = time.perf_counter()
        try:
            client.knn("loaded", queries, k=10, timeout=0.05)
        except clserve.UnavailableError:
            refusals.append(time.perf_counter() - start)
            start = time.perf_counter()
            client.histogram(small)
            small_calls.append(time.perf_counter() - start)
        except (clserve.DeadlineExceededError, clserve.NotFoundError):
            pass
        time.sleep(0.05)
    return refusals, small_calls


def run(bench):
    if not bench.wants(case := f"at {OVERLOAD} times capacity"):
        return
    seconds = 1.5 if bench.gpu else 8
    with bench.alone():
        capacity = json.load(start_load(bench, seconds, concurrency=4).stdout)["throughput"]
        load = start_load(bench, seconds, concurrency=64, rate=OVERLOAD * capacity)
        refusals, small_calls = probe(bench, load)
        report = json.load(load.stdout)
    note = f"of {capacity:.0f} calls/s; refused: {report['errors_by_code']}"
    bench.report(
        f"{case}, throughput kept", "%", 100 * report["throughput"] / capacity, target=90, note=note
    )
    bench.report(f"{case}, a refusal, Python", "ms", 1e3 * statistics.median(refusals))
    bench.report(f"{case}, a 4 KiB histogram, Python", "ms", 1e3 * statistics.median(small_calls))
