"""Exact k-NN by brute force, with the points on the device.

One case at a time varies n, d, k, the batch, the data, the metric or the type. The peers are
PyTorch and FlashLib on a GPU, and Faiss and scikit-learn on a CPU; they too keep their points
between calls, and each one's recall stands beside its speed.
A row times the whole call, from queries in shared memory to results on the host. A short call has
a second row, "resident", with the server's own time for queries and results that stay on the
device. The peer's are then on the device too, and it is compared with our whole call.
"""

import gzip
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import clserve
from harness import Recalled
from knn_check import BLOCK_ROWS, check_neighbours, recall_of
from knn_peers import peers_for
from launcher import BIN

# By Zalando Research, under the MIT licence.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
# By the Sentence Transformers project, under the Apache 2.0 licence. Its token embeddings come from
# the Hugging Face hub or its cache, or from the .npy file that $KNN_EMBEDDINGS names.
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Calls of up to this many pairs are short.
SHORT_PAIRS = 2e8


@dataclass(frozen=True)
class Case:
    n: int
    d: int
    m: int
    k: int = 10
    kind: str = "normal"
    metric: str = "euclidean"
    dtype: str = "float32"
    # "one-off" searches the points without an index, and makes the peers start anew too.
    use: str = "index"
    # An index's first two searches may each try a screen.
    warm_up: int = 2
    algorithm: str | None = "brute_force"
    # Queries a second.
    target: float | None = None
    # Milliseconds in the server, for queries and results that stay on the device.
    resident_target: float | None = None
    # A ratio to the best peer.
    speedup: float | None = None

    def __str__(self):
        usual = Case(self.n, self.d, self.m)
        traits = ["kind", "metric", "dtype", "use"]
        unusual = [getattr(self, t) for t in traits if getattr(self, t) != getattr(usual, t)]
        return " ".join([f"brute force {self.n:,} x {self.d}, m={self.m:,} k={self.k:,}", *unusual])

    def data(self):
        return self.kind, self.n, self.d, self.dtype


def sweeps(base, *, n, d, k, m):
    """Fewer queries keep the slow cases short."""
    return [
        *(replace(base, m=value) for value in m),
        *(replace(base, k=value, m=min(base.m, base.m * 200 // value)) for value in k),
        *(replace(base, m=value, use="one-off") for value in [1, base.m]),
        *(replace(base, metric=metric) for metric in ["cosine", "inner_product"]),
        *(replace(base, kind=kind) for kind in KINDS if kind not in ("normal", "duplicated")),
        replace(base, kind="duplicated", m=base.m // 10),
        *(replace(base, dtype=dtype) for dtype in ["float64", "float16", "uint8"]),
        *(replace(base, n=value) for value in n),
        *(replace(base, d=value) for value in d),
    ]


def cases_for(bench):
    if bench.quick:
        return sweeps(Case(3000, 16, 20), n=[100], d=[3], k=[300], m=[1])
    odd = [
        Case(256, 32, 20_011, k=1),
        Case(503, 101, 2475, k=7),
        *(Case(1009, 101, m) for m in [1, 1009]),
        *(Case(10_007, 101, 1009, k) for k in [10, 1000, 5000]),
    ]
    if not bench.gpu:
        base = Case(102_400, 128, 960)
        return [
            replace(base, speedup=2),
            *sweeps(base, n=[10_000], d=[1, 17], k=[1, 100, 1000], m=[1, 16, 100]),
            replace(base, d=768, m=480, speedup=2),
            *(Case(30_011, 1536, m) for m in [1, 480]),
            *odd,
        ]
    base = Case(1_000_000, 128, 10_240)
    return [
        replace(base, resident_target=1e3 * base.m / 4e6),
        replace(base, m=64, resident_target=0.24),
        replace(base, k=100, target=0.75e6),
        *sweeps(
            base, n=[10_000, 100_000], d=[1, 17, 100], k=[1, 1000, 100_000], m=[1, 16, 100, 1000]
        ),
        replace(base, n=10_000_000, d=96, resident_target=1e3 * base.m / 700e3),
        replace(base, d=768, resident_target=1e3 * base.m / 800e3),
        replace(base, d=768, metric="cosine", target=200e3),
        *(Case(100_003, 1536, m) for m in [1, 10_007]),
        # As in k-means.
        Case(4096, 128, 1_000_000, k=1, resident_target=2.5),
        Case(256, 32, 1_000_000, k=1, resident_target=0.4),
        *odd,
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
    return rows * np.where(np.arange(len(rows)) == len(rows) // 2, 1e12, 1).astype("f4")[:, None]


# Each makes its kind of data out of standard normal rows.
KINDS = {
    "normal": lambda rows: rows,
    "clustered": lambda rows: rows + 10 * centres(rows, 100),
    "tightly clustered": lambda rows: rows + 100 * centres(rows, 100),
    "ten tight clusters": lambda rows: rows + 1000 * centres(rows, 10),
    "duplicated": lambda rows: centres(rows, 5),
    "lattice": np.rint,
    "sorted": lambda rows: rows + np.linspace(0, 100, len(rows), dtype=rows.dtype)[:, None],
    "offset": lambda rows: rows + 1e6,
    "outlier": with_outlier,
    "mixed scales": lambda rows: rows * np.logspace(4, -4, rows.shape[1], dtype=rows.dtype),
}


@lru_cache(maxsize=1)
def normal_points(n, d, dtype):
    return normal(n, d, dtype, seed=0)


def of_kind(case, rows):
    """`rows` are standard normal, and are left as they are."""
    rows = KINDS[case.kind](rows)
    if case.dtype == "uint8":
        rows = np.clip(rows * 32 + 128, 0, 255)
    return rows.astype(case.dtype, copy=False)


def check_one_query(case, points, query, indices):
    check_neighbours(str(case), points, query, indices, metric=case.metric)


def time_case(bench, name, case, points, uploaded, queries, more_peers=None):
    """Reports the case, and returns the indices. `uploaded` has the points on the server."""
    options = clserve.IndexOptions(metric=case.metric, algorithm=case.algorithm)
    index = bench.client.create_index(uploaded, options=options) if case.use == "index" else None

    def ours(batch, **keep):
        if index is None:
            return bench.client.knn(uploaded, batch, case.k, options=options, **keep)
        return bench.client.knn(index, batch, case.k, **keep)

    @lru_cache
    def made(make):
        return make(bench, case, points)

    def report(name, seconds, *, resident, **more):
        in_ms = resident or case.m == 1

        def figure(seconds):
            return seconds * 1e3 if in_ms else case.m / seconds

        def measure(make):
            taken, found = made(make)(queries, resident)
            recall = recall_of(found, result.indices, points, queries, case.metric)
            return Recalled(figure(taken), recall)

        makers = peers_for(bench, case) | (more_peers or {})
        peers = {peer: partial(measure, make) for peer, make in makers.items()}
        bench.report(name, "ms" if in_ms else "queries/s", figure(seconds), peers=peers, **more)

    shared = bench.client.shared_array(queries.shape, queries.dtype)
    shared[:] = queries
    seconds = bench.wall(lambda: ours(shared), warm_up=case.warm_up)
    result = ours(shared)
    note = f"{result.algorithm}, computed in {result.execution.compute_seconds * 1e3:,.2f} ms"
    note += f", {result.rescanned_queries} rescanned"
    if index is not None:
        note += f", index built in {index.execution.compute_seconds * 1e3:,.2f} ms"
    report(name, seconds, resident=False, target=case.target, speedup=case.speedup, note=note)
    if case.resident_target or (case.m * case.n <= SHORT_PAIRS and (bench.gpu or case.m == 1)):
        on_device = bench.client.upload(queries)
        kept = partial(ours, on_device, keep=True)
        report(
            f"{name}, resident",
            bench.compute(kept),
            resident=True,
            target=case.resident_target,
            whole_call=lambda: 1e3 * bench.wall(kept),
        )
    if index is not None:
        index.release()
    return result.indices


def time_cases(bench, cases):
    """Neighbouring cases with the same points share them."""
    wanted = [case for case in cases if bench.wants(str(case))]
    for _, (*others, last) in groupby(wanted, Case.data):
        drawn = "float64" if last.dtype == "float64" else "float32"
        points = of_kind(last, normal_points(last.n, last.d, drawn))
        uploaded = bench.client.upload(points)
        for case in [*others, last]:
            queries = of_kind(case, normal(case.m, case.d, drawn, seed=1))
            indices = time_case(bench, str(case), case, points, uploaded, queries)
        check_one_query(last, points, queries[-1], indices[-1])
        uploaded.release()
    normal_points.cache_clear()


def read_embeddings():
    if path := os.environ.get("KNN_EMBEDDINGS"):
        return np.load(path).astype(np.float32)
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(EMBEDDING_MODEL, "model.safetensors"), "numpy") as model:
        return model.get_tensor("embeddings.word_embeddings.weight")


def embeddings(bench):
    """Every tenth token is a query, and the others are the points."""
    name = "brute force token embeddings"
    if bench.quick or not bench.wants(name):
        return
    try:
        rows = read_embeddings()
    except (ImportError, OSError) as error:
        print(f"{name}: skipped; {error}")
        return
    points, queries = np.delete(rows, np.s_[::10], axis=0), rows[::10].copy()
    uploaded = bench.client.upload(points)
    for metric in ["cosine", "inner_product"]:
        case = Case(*points.shape, len(queries), metric=metric)
        indices = time_case(bench, f"{name}, {metric}", case, points, uploaded, queries)
        check_one_query(case, points, queries[-1], indices[-1])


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
    elif not bench.gpu:
        queries = queries[:1000]
    case = Case(*points.shape, len(queries))
    indices = time_case(bench, name, case, points, bench.client.upload(points), queries)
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
        search = {"op": "knn", "algorithm": "brute_force", "points": (n, d), "queries": m}
        report = bench.load(**search, data=data, concurrency=clients)
        median = report["latency_ms"]["p50"]
        if clients > 1:
            unit, figure = "queries/s", report["queries_per_second"]
        else:
            unit, figure = ("ms", median) if m == 1 else ("queries/s", m / median * 1e3)
        bench.report(name, unit, figure, target=target if bench.gpu and not bench.quick else None)


def run(bench):
    time_cases(bench, cases_for(bench))
    from_cpp(bench)
    embeddings(bench)
    fashion_mnist(bench)
