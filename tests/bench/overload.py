"""Searches offered at ten times the rate that the server can answer, and beside long ones."""

import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import clserve
from knn_check import check_some

OVERLOAD = 10
# Single queries arrive this many seconds apart, for as long as this many long searches take.
MEAN_PAUSE = 0.003
LONG_SEARCHES = 7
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


def beyond_capacity(bench):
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


def beside_long_searches(bench):
    """One client sends single queries, while another's searches of the same index never pause."""
    n, d, _ = workload(bench)
    m = 1_000_000 if bench.gpu else 20_000
    if not bench.wants(case := f"one query of {n:,} x {d} beside searches of {m:,}"):
        return
    random = np.random.default_rng(0)
    points, queries = (random.standard_normal((rows, d), np.float32) for rows in (n, m))
    client, other = bench.client, clserve.Client(bench.server.address)
    client.create_index(points, "shared")
    resident = other.upload(queries)

    def seconds_of(search):
        start = time.perf_counter()
        search()
        return time.perf_counter() - start

    def long_search():
        return other.knn("shared", resident, k=10, keep=True)

    def short_search():
        return client.knn("shared", queries[:1], k=10)

    long_alone = bench.wall(long_search, warm_up=2)
    short_alone = bench.wall(short_search)
    latencies = []
    with bench.alone(), ThreadPoolExecutor(1) as pool:
        longs = [pool.submit(seconds_of, long_search) for _ in range(LONG_SEARCHES)]
        while not longs[-1].done():
            time.sleep(random.uniform(0, 2 * MEAN_PAUSE))
            latencies.append(seconds_of(short_search))
        busy = [pool.submit(long_search), short_search()]
    check_some(case, points, queries, np.asarray(busy[0].result().indices))
    check_some(case, points, queries[:1], busy[1].indices)
    p50, p99 = 1e3 * np.percentile(latencies, [50, 99])
    note = f"of {len(latencies)}; the median is {p50:.2f} ms, and {1e3 * short_alone:.2f} alone"
    bench.report(f"{case}, 99th percentile", "ms", p99, target=3 if bench.gpu else None, note=note)
    slowed = statistics.median(long.result() for long in longs)
    bench.report(f"{case}, a long one", "ms", 1e3 * slowed, note=f"{1e3 * long_alone:.0f} alone")


def run(bench):
    beyond_capacity(bench)
    beside_long_searches(bench)
