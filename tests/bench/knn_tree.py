"""Searches in few dimensions, and the k-d tree's build, beside other k-d trees.

The server chooses the algorithm. Inputs and results stay on the device, for the peers too. Each
is timed around its whole call, after a warm-up, and our answers are checked against a scan.
"""

import functools
import os
from dataclasses import dataclass

import numpy as np

import clserve
from harness import Recalled
from knn_check import CHECKED_QUERIES, RECALLED_QUERIES, check_neighbours, recall_of, spread_over

TREE = clserve.IndexOptions(algorithm="kd_tree")


@dataclass(frozen=True)
class Case:
    """`m` queries among `n` points of a `kind` in KINDS."""

    n: int
    d: int
    m: int
    k: int = 10
    kind: str = "normal"
    dtype: type = np.float32
    max_distance: float | None = None
    # Whether each search builds its own tree.
    one_off: bool = False
    # Whether the queries are the points themselves.
    own_queries: bool = False
    # In queries a second, and in milliseconds. The build is timed if `builds` or it has a target.
    target: float | None = None
    build_target: float | None = None
    builds: bool = False

    def name(self):
        words = [f"tree {self.n:,} x {self.d} {self.dtype.__name__}", f"{self.m:,} queries"]
        words += [f"k={self.k}"] * (self.k != 10) + [self.kind] * (self.kind != "normal")
        words += [f"within {self.max_distance}"] * (self.max_distance is not None)
        return ", ".join(words + ["one-off"] * self.one_off + ["their own"] * self.own_queries)


def normal(count, d, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal((count, d), dtype)


def pixels(count, d, seed):
    """(x, y, red, green, blue), or the last `d` of those, from the Hubble Deep Field (NASA)."""
    from skimage.data import hubble_deep_field

    image = hubble_deep_field()
    y, x = np.divmod(np.random.default_rng(seed).permutation(image[..., 0].size), image.shape[1])
    return np.column_stack([x, y, image[y, x]])[np.arange(count) % len(x), -d:]


def grid(count, d, seed):
    side = int(np.ceil(count ** (1 / d)))
    return np.column_stack(np.unravel_index(np.arange(count), [side] * d)) + 0.3 * seed


def clusters(count, d, seed):
    return normal(count, d, seed=seed) + 1e4 * normal(100, d, seed=2)[np.arange(count) % 100]


def sphere(count, d, seed):
    rows = normal(count, d, seed=seed)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


# Each makes the points with seed 0, and the queries with seed 1.
KINDS = {
    "pixels": pixels,
    "uniform": lambda count, d, seed: np.random.default_rng(seed).random((count, d)),
    "sorted grid": grid,
    "far clusters": clusters,
    "sphere": sphere,
    "duplicates": lambda count, d, seed: np.round(normal(count, d, seed=seed) * (1 + seed / 9)),
    "far from the origin": lambda count, d, seed: normal(count, d, seed=seed) + 1e4,
    "queries outside": lambda count, d, seed: normal(count, d, seed=seed) * (1 + 99 * seed),
}


@functools.lru_cache(maxsize=4)
def make_rows(kind, count, d, dtype, seed):
    if kind == "normal":
        return normal(count, d, dtype, seed)
    return KINDS[kind](count, d, seed).astype(dtype)


def cases(gpu):
    # Primes: the points, a large batch, and one for dear queries.
    n, many, some = (1_000_003, 1_000_003, 30_011) if gpu else (200_003, 50_021, 1_009)
    if gpu:
        yield Case(1_000_000, 3, 1_000_000, target=630e6, build_target=7)
        yield Case(2_000_000, 5, 1_000_000, target=110e6, builds=True)
        yield Case(2_000_000, 10, 1_000_000, target=3e6, builds=True)
        yield Case(50_000_000, 3, 10_000_000, dtype=np.float64, target=150e6, build_target=1000)
        own = functools.partial(Case, 10_000_000, 3, 10_000_000, one_off=True, own_queries=True)
        for k, seconds in (16, 0.018), (32, 0.028), (64, 0.055):
            yield own(k, "uniform", target=10_000_000 / seconds)
    else:
        yield Case(1_000_000, 3, 200_000, builds=True)
        yield Case(1_000_000, 10, 2_000, builds=True)
    yield from (Case(n, 3, m) for m in (1, 101, some, many // 10, many))
    yield from (Case(n, 3, many, k) for k in (1, 32))
    yield from (Case(n, 3, many // 10, 100), Case(n, 3, some // 3, 1000), Case(n, 3, 1, 1000))
    yield Case(n, 3, many, max_distance=0.02)
    yield from (Case(n, 3, m, one_off=True) for m in (1, some, many))
    yield from (Case(1009, 3, 1009, one_off=True), Case(1009, 3, many, builds=True))
    yield from (Case(n // 10, 3, many, builds=True), Case(n * 10, 3, many, builds=True))
    yield from (Case(n // 10, 1, many), Case(n, 2, many), Case(n, 2, many, 1))
    yield from (Case(n, 7, some), Case(n, 7, some, 1), Case(n, 7, some, 100))
    yield from (
        Case(n, 17, 1009 if gpu else 307, builds=True),
        Case(n, 3, many, 32, dtype=np.float64),
    )
    yield from (Case(n, 3, many, kind=kind) for kind in KINDS)
    yield Case(n, 5, many, kind="pixels", builds=True)


def cupy_tree(points):
    import cupy
    from cupyx.scipy.spatial import KDTree

    tree = KDTree(points)
    cupy.cuda.runtime.deviceSynchronize()

    def search(queries, k, limit):
        tree.query(queries, k, distance_upper_bound=limit or np.inf)
        cupy.cuda.runtime.deviceSynchronize()

    return search


def pykdtree_tree(points):
    from pykdtree.kdtree import KDTree

    tree = KDTree(points)
    return lambda queries, k, limit: tree.query(queries, k, distance_upper_bound=limit)


def scipy_tree(points):
    from scipy.spatial import cKDTree

    tree = cKDTree(points, balanced_tree=False)
    return lambda queries, k, limit: tree.query(
        queries, k, distance_upper_bound=limit or np.inf, workers=-1 if len(queries) > 500 else 1
    )


class Peer:
    """A library on one case. `build` takes points, and returns a function that searches them."""

    def __init__(self, bench, build, case, points, queries):
        self.bench, self.build, self.case = bench, build, case
        self.points, self.queries = points, queries

    def place(self, array):
        if not self.bench.gpu:
            return array
        import cupy

        return cupy.asarray(array)

    def build_ms(self):
        points = self.place(self.points)
        return 1e3 * self.bench.wall(lambda: self.build(points))

    def rate(self):
        case, points, queries = self.case, self.place(self.points), self.place(self.queries)
        built = None if case.one_off else self.build(points)
        return case.m / self.bench.wall(
            lambda: (built or self.build(points))(queries, case.k, case.max_distance)
        )


def jz_tree_rate(bench, case, points, queries, nearest):
    """It builds its tree in every call. `nearest` has our answers to the first queries."""
    # JAX would otherwise take most of the GPU's memory, which the server is using.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from jztree.knn import knn

    placed = jax.device_put(points)
    others = None if case.own_queries else jax.device_put(queries)

    def search():
        return jax.block_until_ready(knn.jit(placed, k=case.k, part_query=others))

    rate = case.m / bench.wall(search)
    found = np.asarray(search()[1][: len(nearest)])
    return Recalled(rate, recall_of(found, nearest, points, queries))


def check_answers(client, case, points, queries, result):
    """Of the last query, and of a few more from all over the batch."""
    every = spread_over(case.m, CHECKED_QUERIES)
    found = client.slice(result.indices, every, keep=False)
    for query, indices in zip(queries[every], found, strict=True):
        check_neighbours(case.name(), points, query, indices, max_distance=case.max_distance)


def measure(bench, case):
    client, name = bench.client, case.name()
    points = make_rows(case.kind, case.n, case.d, case.dtype, 0)
    queries = make_rows(case.kind, case.m, case.d, case.dtype, 0 if case.own_queries else 1)
    builds = {"pykdtree": pykdtree_tree, "SciPy": scipy_tree}
    if bench.gpu:
        # CuPy can take minutes over the others.
        builds = {"CuPy": cupy_tree} if case.d < 10 and case.kind in ("normal", "pixels") else {}
    peers = {peer: Peer(bench, build, case, points, queries) for peer, build in builds.items()}
    our_points, our_queries = client.upload(points), client.upload(queries)
    index = our_points if case.one_off else client.create_index(our_points)

    def search():
        return client.knn(index, our_queries, case.k, max_distance=case.max_distance, keep=True)

    seconds = bench.wall(search)
    result = search()
    note = f"{result.algorithm}, {result.execution.compute_seconds * 1e3:.2f} ms on the device"
    check_answers(client, case, points, queries, result)
    rates = {peer: each.rate for peer, each in peers.items()}
    if bench.gpu and case.one_off:
        nearest = client.slice(result.indices, np.s_[:RECALLED_QUERIES], keep=False)
        rates["jz-tree"] = functools.partial(jz_tree_rate, bench, case, points, queries, nearest)
    del result
    bench.report(
        f"{name}: search",
        "queries/s",
        case.m / seconds,
        peers=rates,
        target=case.target,
        speedup=1,
        note=note,
    )
    if case.builds or case.build_target:
        bench.report(
            f"{name}: build",
            "ms",
            1e3 * bench.wall(lambda: client.create_index(our_points, options=TREE)),
            peers={peer: each.build_ms for peer, each in peers.items()},
            target=case.build_target,
            speedup=1,
        )


def run(bench):
    quick = [Case(2003, 3, 601, builds=True), Case(2003, 3, 7, kind="sphere", one_off=True)]
    quick.append(Case(2003, 3, 7, max_distance=0.2))
    for case in quick if bench.quick else cases(bench.gpu):
        if bench.wants(case.name()) and (
            case.kind != "pixels" or bench.has("skimage", case.name())
        ):
            measure(bench, case)
