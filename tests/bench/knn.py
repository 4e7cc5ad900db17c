"""Exact k-NN by brute force, timed around the whole call, with the index on the device
and the queries in shared memory.

One case at a time varies n, d, k, the batch, the data, the metric or the type. The peers are
PyTorch on a GPU, and Faiss and scikit-learn on a CPU; they too keep their points between calls.
"""

import gzip
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import clserve
from launcher import BIN

# By Zalando Research, under the MIT licence.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BLOCK_ROWS = 1 << 14


@dataclass(frozen=True)
class Case:
    n: int
    d: int
    m: int
    k: int = 10
    kind: str = "normal"
    metric: str = "euclidean"
    dtype: str = "float32"
    # Queries a second.
    target: float | None = None
    # A ratio to the best peer.
    speedup: float | None = None

    def __str__(self):
        usual = Case(self.n, self.d, self.m)
        traits = ["kind", "metric", "dtype"]
        unusual = [getattr(self, t) for t in traits if getattr(self, t) != getattr(usual, t)]
        return " ".join([f"brute force {self.n:,} x {self.d}, m={self.m:,} k={self.k:,}", *unusual])


def sweeps(base, *, n, d, k, m):
    """Fewer queries keep the slow cases short."""
    return [
        *(replace(base, m=value) for value in m),
        *(replace(base, k=value, m=min(base.m, base.m * 200 // value)) for value in k),
        *(replace(base, metric=metric) for metric in ["cosine", "inner_product"]),
        *(replace(base, kind=kind) for kind in KINDS if kind not in ("normal", "duplicated")),
        replace(base, kind="duplicated", m=base.m // 10),
        replace(base, dtype="float64"),
        *(replace(base, n=value) for value in n),
        *(replace(base, d=value) for value in d),
    ]


def cases_for(bench):
    if bench.quick:
        return sweeps(Case(3000, 16, 20), n=[100], d=[3], k=[300], m=[1])
    if not bench.gpu:
        base = Case(102_400, 128, 960)
        others = sweeps(
            base, n=[10_000, 1_000_000], d=[3, 17, 768], k=[1, 100, 2049], m=[1, 16, 128]
        )
        return [replace(base, speedup=2), *others]
    base = Case(1_000_000, 128, 10_240)
    return [
        replace(base, target=1.1e6),
        replace(base, k=100, target=0.75e6),
        replace(base, m=1),
        *sweeps(
            base,
            n=[10_000, 100_000, 10_000_000],
            d=[1, 17, 64, 100, 256, 1536],
            k=[1, 1000, 2049, 100_000],
            m=[16, 64, 1024, 100_000],
        ),
        replace(base, d=768, target=200e3),
        replace(base, d=768, metric="cosine", target=200e3),
        Case(2_000_000, 10, 1_000_000, target=3e6),
    ]


def normal(count, d, dtype, seed):
    values = np.empty((count, d), dtype)

    def fill(first):
        block = values[first : first + BLOCK_ROWS]
        np.random.default_rng([seed, first]).standard_normal(dtype=dtype, out=block)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, count, BLOCK_ROWS)))
    return values


def centres(rows, count):
    """One of `count` fixed rows for each row."""
    choices = normal(count, rows.shape[1], rows.dtype, seed=2)
    return choices[np.random.default_rng(len(rows)).integers(count, size=len(rows))]


def with_outlier(rows):
    rows[len(rows) // 2] *= 1e12
    return rows


# Each makes its kind of data out of standard normal rows.
KINDS = {
    "normal": lambda rows: rows,
    "clustered": lambda rows: rows + 10 * centres(rows, 100),
    "tightly clustered": lambda rows: rows + 100 * centres(rows, 100),
    "duplicated": lambda rows: centres(rows, 5),
    "lattice": np.rint,
    "sorted": lambda rows: rows + np.linspace(0, 100, len(rows), dtype=rows.dtype)[:, None],
    "offset": lambda rows: rows + 1e6,
    "outlier": with_outlier,
    "mixed scales": lambda rows: rows * np.logspace(4, -4, rows.shape[1], dtype=rows.dtype),
}


@lru_cache(maxsize=1)
def make_points(kind, n, d, dtype):
    return KINDS[kind](normal(n, d, dtype, seed=0))


def as_searched(rows, metric):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows


def check_one_query(case, points, query, indices):
    """The neighbours must be those of a float64 scan, but for swaps within rounding."""
    query = as_searched(query[None].astype(np.float64), case.metric)[0]

    def measure(first):
        block = as_searched(points[first : first + BLOCK_ROWS].astype(np.float64), case.metric)
        if case.metric == "inner_product":
            return -np.einsum("ij,j->i", block, query)
        block -= query
        return np.einsum("ij,ij->i", block, block)

    with ThreadPoolExecutor() as pool:
        sums = np.concatenate(list(pool.map(measure, range(0, len(points), BLOCK_ROWS))))
    nearest = np.sort(np.partition(sums, case.k - 1)[: case.k])
    np.testing.assert_allclose(sums[indices], nearest, rtol=1e-5, err_msg=str(case))


def peer_searches(bench, case, points):
    """For each peer, a function that takes in the points and returns a function of the queries."""

    def pytorch():
        import torch

        rows = torch.from_numpy(as_searched(points, case.metric)).cuda()
        lengths = (rows * rows).sum(1) * (case.metric != "inner_product")

        def search(queries):
            tiles = torch.from_numpy(queries).cuda().split(max(1, (1 << 30) // case.n))
            scores = (torch.addmm(lengths, tile, rows.T, beta=-0.5) for tile in tiles)
            return [[part.cpu() for part in tile.topk(case.k)] for tile in scores]

        return search

    def faiss_flat():
        import faiss

        make = faiss.IndexFlatL2 if case.metric == "euclidean" else faiss.IndexFlatIP
        index = make(case.d)
        index.add(as_searched(points, case.metric))
        return lambda queries: index.search(queries, case.k)

    def scikit_learn():
        from sklearn.neighbors import NearestNeighbors

        model = NearestNeighbors(n_neighbors=case.k, algorithm="brute", metric=case.metric)
        return model.fit(points).kneighbors

    if bench.gpu:
        return {"PyTorch": pytorch}
    peers = {"Faiss": faiss_flat} if case.dtype != "float64" else {}
    return peers if case.metric == "inner_product" else peers | {"scikit-learn": scikit_learn}


def time_case(bench, name, case, points, queries):
    """Reports the case, and returns the indices."""
    options = clserve.IndexOptions(metric=case.metric, algorithm="brute_force")
    index = bench.client.create_index(points, options=options)

    def figure(search, batch):
        seconds = bench.wall(lambda: search(batch))
        return seconds * 1e3 if case.m == 1 else len(batch) / seconds

    def ours(batch):
        return bench.client.knn(index, batch, case.k)

    shared = bench.client.shared_array(queries.shape, queries.dtype)
    shared[:] = queries
    rate = figure(ours, shared)
    result = ours(shared)
    index.release()
    # A peer is as fast on part of a large batch.
    floats = np.promote_types(points.dtype, np.float32)
    part = queries[:2048].astype(floats)
    peers = peer_searches(bench, case, points.astype(floats, copy=False))
    bench.report(
        name,
        "ms" if case.m == 1 else "queries/s",
        rate,
        peers={peer: lambda make=make: figure(make(), part) for peer, make in peers.items()},
        target=case.target,
        speedup=case.speedup,
        note=f"computed in {result.execution.compute_seconds * 1e3:,.2f} ms, "
        f"{result.rescanned_queries} rescanned, "
        f"index built in {index.execution.compute_seconds * 1e3:,.2f} ms",
    )
    return result.indices


def read_images(name):
    data = gzip.decompress((FASHION_MNIST / f"{name}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(data, np.uint8, offset=16).reshape(-1, 28 * 28)


def integer_neighbours(points, queries, k):
    """Exact, since float64 holds every product and sum of these integers, even with the row."""
    rows = points.astype(np.float64)
    keys = (rows * rows).sum(1) * len(rows) + np.arange(len(rows))
    nearest = []
    for tile in np.array_split(queries, len(queries) // 250 + 1):
        shifted = keys - 2 * len(rows) * (tile.astype(np.float64) @ rows.T)
        nearest.append(np.sort(np.partition(shifted, k - 1)[:, :k]) % len(rows))
    return np.concatenate(nearest).astype(np.int64)


def fashion_mnist(bench):
    name = "brute force Fashion-MNIST"
    if not bench.wants(name):
        return
    if not FASHION_MNIST.is_dir():
        print(f"{name}: skipped; install the package dataset-fashion-mnist")
        return
    points, queries = read_images("train"), read_images("t10k")
    if bench.quick:
        points, queries = points[:2000], queries[:20]
    indices = time_case(bench, name, Case(*points.shape, len(queries)), points, queries)
    expected = integer_neighbours(points, queries, 10)
    np.testing.assert_array_equal(indices, expected)

    with TemporaryDirectory() as folder:
        np.save(f"{folder}/points.npy", points)
        np.save(f"{folder}/queries.npy", queries)
        command = [BIN / "clserve", "--server", bench.server.address, "knn", "-k", "10"]
        command += ["--points", "points.npy", "--queries", "queries.npy", "-o", "indices.npy"]
        seconds = bench.wall(
            lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)
        )
        np.testing.assert_array_equal(np.load(f"{folder}/indices.npy"), expected)
    note = f"all {expected.size:,} neighbours equal the integer reference"
    bench.report("Fashion-MNIST, the whole clserve command", "ms", seconds * 1e3, note=note)


def from_cpp(bench):
    """By clserve-load, since Python adds more to a short call than the search takes."""
    n, d = (3000, 16) if bench.quick else (1_000_000 if bench.gpu else 102_400, 128)
    batch = 10_240 if bench.gpu else 960
    for m, clients, data, target in [
        (batch, 1, "shared", 1.1e6),
        (batch, 1, "inline", 475e3),
        (1, 1, "inline", 0.35),
        (1, 64, "inline", 25e3),
    ]:
        name = f"brute force {n:,} x {d}, m={m:,} k=10 {data}, C++ clients: {clients}"
        if not bench.wants(name):
            continue
        command = [BIN / "clserve-load", "--json", "--connection-per-worker", "--op=knn"]
        command += [f"--server={bench.server.address}", f"--points={n},{d}", f"--queries={m}"]
        command += [f"--concurrency={clients}", f"--data={data}", "--algorithm=brute_force"]
        command += [f"--warm-up={bench.seconds}s", f"--duration={3 * bench.seconds}s", "--check=0"]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        median = report["latency_ms"]["p50"]
        if clients > 1:
            unit, figure = "queries/s", report["queries_per_second"]
        else:
            unit, figure = ("ms", median) if m == 1 else ("queries/s", m / median * 1e3)
        bench.report(name, unit, figure, target=target if bench.gpu and not bench.quick else None)


def run(bench):
    for case in cases_for(bench):
        if bench.wants(str(case)):
            points = make_points(case.kind, case.n, case.d, case.dtype)
            queries = KINDS[case.kind](normal(case.m, case.d, case.dtype, seed=1))
            indices = time_case(bench, str(case), case, points, queries)
            check_one_query(case, points, queries[-1], indices[-1])
    make_points.cache_clear()
    from_cpp(bench)
    fashion_mnist(bench)
