"""The stand-ins for SciPy and scikit-learn beside the originals, on data that is far from uniform.

Both sides run the same line of code, from the caller's arrays to the caller's result. Trees are
built beforehand, unless the case is the build.
"""

import functools
from functools import partial

import numpy as np

import clserve
from growth import Job, run_jobs

SHAPES = {
    "uniform": lambda rng, n, d: rng.random((n, d)),
    # Clusters whose widths span three orders of magnitude.
    "clustered": lambda rng, n, d: (
        (
            rng.random((64, d))[at := rng.integers(0, 64, n)]
            + rng.standard_normal((n, d)) * np.geomspace(1e-4, 0.1, 64)[at, None]
        )
        % 1
    ),
    # Each point is there about twenty times.
    "duplicated": lambda rng, n, d: rng.random((n // 20, d))[rng.integers(0, n // 20, n)],
    "sorted along a curve": lambda rng, n, d: (
        0.5 + 0.4 * np.sin(np.sort(rng.random(n))[:, None] * np.arange(3, 3 + d))
    ),
}


@functools.lru_cache(maxsize=2)
def points_of(shape, n, d):
    return SHAPES[shape](np.random.default_rng(0), n, d)


def radius_holding(points, count, p=2):
    """The radius that holds `count` points on average."""
    some = points[:: max(len(points) // 16, 1)]
    distances = np.concatenate([np.linalg.norm(points - one, p, axis=1) for one in some])
    rank = min(count, len(points) // 2) * len(some)
    return 1.0001 * np.partition(distances, rank)[rank] + 1e-12


def lengths(lists):
    return np.fromiter(map(len, lists), int)


def tree_job(bench, n, shape, d, ask, digest=np.asarray, holds=0, **settings):
    """`ask(tree, points, r)` is the work, where `r` holds about `holds` points."""
    points = points_of(shape, n, d)
    r = holds and radius_holding(points, holds)
    ours = clserve.KDTree(points, target=bench.client, **settings)

    @functools.cache
    def theirs():
        from scipy.spatial import KDTree

        return KDTree(points, **settings)

    if bench.peers:
        theirs()
    return Job(lambda: ask(ours, points, r), {"SciPy": lambda: ask(theirs(), points, r)}, digest)


def nearest(k, share=1, **settings):
    return lambda tree, x, _: tree.query(x[::share], min(k, len(x)), workers=-1, **settings)[0]


def lists(share=1, **settings):
    return lambda tree, x, r: tree.query_ball_point(x[::share], r, workers=-1, **settings)


def pair_counts(bins, weighted=False):
    def ask(tree, x, r):
        weights = x[:, 0] if weighted else None
        return tree.count_neighbors(tree, np.geomspace(r / 30, r, bins), weights=weights)

    return ask


def tree_jobs(bench, n):
    def job(name, shape, d, ask, digest=np.asarray, usual=n, **settings):
        make = partial(tree_job, bench, shape=shape, d=d, ask=ask, digest=digest, **settings)
        return f"KDTree {name}, {shape}, d={d}", usual, make

    for shape in SHAPES:
        yield job("query k=8", shape, 3, nearest(8))
        yield job("lists of 30", shape, 3, lists(), lengths, holds=30)
        yield job("counts of 1,000", shape, 2, lists(return_length=True), holds=1000)
        yield job("pair counts of 300", shape, 3, pair_counts(12), holds=300)
    yield job("query k=1", "uniform", 1, nearest(1))
    yield job("query k=500", "clustered", 3, nearest(500, 50))
    yield job("query k=8", "clustered", 7, nearest(8, 10))
    yield job("query k=8, bounded", "uniform", 3, nearest(8, distance_upper_bound=0.003))
    yield job("query k=8, periodic", "clustered", 3, nearest(8), boxsize=1)
    for p in 1, 1.5, 3, np.inf:
        yield job(f"query k=8, p={p}", "clustered", 5, nearest(8, 10, p=p))
    yield job("lists of 5,000", "uniform", 3, lists(200), lengths, holds=5000)
    yield job("lists of 30, periodic", "uniform", 3, lists(), lengths, holds=30, boxsize=1)
    yield job("pair counts of 300, weighted", "uniform", 3, pair_counts(12, True), holds=300)
    yield job("pair counts of 300 in 1,000 bins", "uniform", 3, pair_counts(1000), holds=300)
    yield job("pair counts of half", "uniform", 2, pair_counts(3), usual=n // 4, holds=10**9)
    count_all = lists(return_length=True)
    yield job("counts of half", "uniform", 2, count_all, usual=n // 4, holds=10**9)
    for name, ask, digest in [
        ("query_pairs", lambda tree, _, r: tree.query_pairs(r, output_type="ndarray"), len),
        ("query_ball_tree", lambda tree, _, r: tree.query_ball_tree(tree, r), lengths),
        (
            "sparse_distance_matrix",
            lambda tree, _, r: tree.sparse_distance_matrix(tree, r, output_type="coo_matrix"),
            lambda matrix: matrix.sum(),
        ),
    ]:
        yield job(f"{name} of 30", "clustered", 3, ask, digest, holds=30)


def estimator_job(bench, n, shape, d, dtype, ask, digest, holds=0, **settings):
    """`ask(estimator, points, r)` is the work, which includes the fit."""
    points = points_of(shape, n, d)
    points = (
        points > 0.5 if dtype is bool else (points * (255 if dtype == "u1" else 1)).astype(dtype)
    )
    r = holds and radius_holding(points.astype(float), holds, settings.get("p", 2))

    def ours():
        return ask(clserve.NearestNeighbors(target=bench.client, **settings).fit(points), points, r)

    def theirs():
        from sklearn.neighbors import NearestNeighbors

        return ask(NearestNeighbors(n_jobs=-1, **settings).fit(points), points, r)

    return Job(ours, {"scikit-learn": theirs}, digest)


def estimator_jobs(bench, n):
    def job(name, shape, d, dtype, ask, digest=np.sum, usual=n, **settings):
        make = partial(
            estimator_job, bench, shape=shape, d=d, dtype=dtype, ask=ask, digest=digest, **settings
        )
        return f"NearestNeighbors {name}, {shape} {np.dtype(dtype)}, d={d}", usual, make

    def some(model, x, _):
        return model.kneighbors(x[:200], 10)[0]

    def graph(model, *_):
        return model.kneighbors_graph(n_neighbors=15, mode="distance")

    def within(model, x, r):
        return lengths(model.radius_neighbors(x[:2000], r)[1])

    def radius_graph(model, _, r):
        return model.radius_neighbors_graph(radius=r, mode="distance")

    yield job("graph", "clustered", 50, "f4", graph, usual=n // 4)
    yield job("graph", "duplicated", 11, "f8", graph, usual=n // 4)
    yield job("graph, haversine", "clustered", 2, "f8", graph, metric="haversine")
    yield job("radius graph", "uniform", 4, "f4", radius_graph, holds=30)
    yield job("radius of 300", "clustered", 37, "f8", within, holds=300)
    yield job("radius of 30, manhattan", "uniform", 37, "f4", within, holds=30, p=1)
    yield job("200 queries, cosine", "uniform", 301, "f4", some, metric="cosine")
    yield job("200 queries, manhattan", "uniform", 101, "u1", some, p=1)
    yield job("200 queries, chebyshev", "uniform", 37, "f8", some, metric="chebyshev")
    yield job("200 queries, p=3", "uniform", 37, "f4", some, usual=n // 4, p=3)
    yield job("200 queries, hamming", "uniform", 167, bool, some, metric="hamming")


def run(bench):
    n = 100_000 if bench.gpu else 20_000
    run_jobs(bench, [*tree_jobs(bench, n), *estimator_jobs(bench, n)])
