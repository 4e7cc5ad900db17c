"""Radius searches and pair counts, in few and in many dimensions, beside other libraries.

Each is timed around its whole call, after a warm-up, with its index built unless it is one-off. On
a CPU the queries and results are the caller's arrays; on a GPU they stay on the device, for the
peer too. Some of our answers are checked against a scan, and the total of pairs against each peer.
"""

from dataclasses import dataclass

import numpy as np

# These also set the radius. In many dimensions their counts vary widely, so it takes more.
CHECKED_QUERIES = {3: 8, 128: 64}
BINS = 10
# Libraries round differently, so a pair this near the rim, or this share of all pairs, may differ.
RIM = 1e-5
SHARE_OF_PAIRS = 1e-3


@dataclass(frozen=True)
class Case:
    """`m` queries among `n` float32 points, with a radius that holds about `holds` on average."""

    # "lists" are unsorted indices; "sorted lists" have distances; or "counts", or "pair counts".
    question: str
    n: int
    d: int
    m: int
    holds: int = 30
    # Whether each search builds its own index.
    one_off: bool = False
    # In milliseconds.
    target: float | None = None

    def name(self):
        words = f"{self.question} {self.n:,} x {self.d}, {self.m:,} queries, {self.holds:,} each"
        return words + ", one-off" * self.one_off


def cases(gpu):
    few, many = (1_000_000, 1_000_000) if gpu else (200_000, 100_000)
    if gpu:
        yield Case("lists", 10_000_000, 3, 10_000_000, one_off=True, target=20)
    else:
        yield Case("lists", few, 3, few, one_off=True)
    for question in "lists", "sorted lists", "counts":
        yield Case(question, few, 3, few // 2)
        yield Case(question, many, 128, 10_240 if gpu else 1000)
    yield Case("pair counts", few, 3, few // 2)
    yield Case("pair counts", few, 3, few // 10, holds=3000)
    yield Case("pair counts", many // 5, 128, 10_240 if gpu else 200, holds=300)


def distances_from(query, points):
    return np.linalg.norm(points - query.astype(np.float64), axis=1)


class Question:
    """A case's inputs. The first `m` points are the queries, and each finds itself."""

    def __init__(self, case):
        rng = np.random.default_rng(0)
        draw = rng.random if case.d <= 3 else rng.standard_normal
        self.case, self.points = case, draw((case.n, case.d), np.float32)
        self.queries = self.points[: case.m]
        self.checked = np.linspace(0, case.m - 1, CHECKED_QUERIES[case.d]).astype(int)
        self.scans = np.array([distances_from(self.queries[i], self.points) for i in self.checked])
        rank = case.holds * len(self.checked)
        self.r = float(np.partition(self.scans.ravel(), rank)[rank - 1 : rank + 1].mean())
        self.edges = np.linspace(0, self.r, BINS + 1)
        self.edges[0] = -1
        self.is_sorted = case.question == "sorted lists"

    def check_counts(self, counts, scans, radii):
        least, most = ((scans <= radii * (1 + sign * RIM)).sum(axis=-1) for sign in (-1, 1))
        assert ((least <= counts) & (counts <= most)).all(), f"{self.case.name()}: wrong counts"

    def check_lists(self, found):
        offsets, indices = np.asarray(found.offsets), np.asarray(found.indices)
        for query, scan in zip(self.checked, self.scans, strict=True):
            listed = indices[offsets[query] : offsets[query + 1]]
            needed = np.flatnonzero(scan <= self.r * (1 - RIM))
            allowed = np.flatnonzero(scan <= self.r * (1 + RIM))
            is_right = set(needed) <= set(listed) <= set(allowed) and len(set(listed)) == len(
                listed
            )
            is_ordered = not self.is_sorted or (np.diff(scan[listed]) >= -RIM * self.r).all()
            assert is_right and is_ordered, f"{self.case.name()}: query {query} has a wrong list"


# Each peer builds its index, and returns a search and a function that counts that search's pairs.


def total_length(lists):
    return sum(map(len, lists))


def scipy_peer(asked):
    from scipy.spatial import cKDTree

    tree, question = cKDTree(asked.points, balanced_tree=False), asked.case.question
    if question == "pair counts":
        other = cKDTree(asked.queries, balanced_tree=False)
        return lambda: tree.count_neighbors(other, asked.edges[1:], cumulative=False), np.sum
    settings = {"workers": -1, "return_sorted": False, "return_length": question == "counts"}
    count = np.sum if question == "counts" else total_length
    return lambda: tree.query_ball_point(asked.queries, asked.r, **settings), count


def sklearn_peer(asked):
    from sklearn.neighbors import KDTree, NearestNeighbors

    if asked.case.question == "pair counts":
        tree = KDTree(asked.points)
        return lambda: tree.two_point_correlation(asked.queries, asked.edges[1:]), np.max
    fitted = NearestNeighbors(radius=asked.r, n_jobs=-1).fit(asked.points)
    if asked.is_sorted:
        return lambda: fitted.radius_neighbors(asked.queries, sort_results=True)[1], total_length
    return lambda: fitted.radius_neighbors(asked.queries, return_distance=False), total_length


def faiss_peer(asked):
    """It has only unsorted lists with distances, from which pairs are then counted."""
    import faiss

    index = faiss.IndexFlatL2(asked.case.d)
    index.add(asked.points)

    def search():
        offsets, squares, _ = index.range_search(asked.queries, asked.r**2)
        if asked.case.question == "pair counts":
            np.histogram(np.sqrt(squares), asked.edges)
        return offsets

    return search, np.max


def jztree_peer(asked):
    """Each of its searches builds a tree."""
    import jax
    from jztree.config import QueryBallConfig
    from jztree.knn import query_ball

    points = jax.device_put(asked.points)
    config = QueryBallConfig(alloc_fac_neighbours=2.0 * asked.case.holds)
    return (
        lambda: jax.block_until_ready(query_ball.jit(points, asked.r, cfg=config)),
        lambda found: int(found.offsets[-1]),
    )


def peers_of(case, gpu):
    if gpu:
        return {"jz-tree": jztree_peer} if case.one_off else {}
    if case.d > 3:
        # A tree gains nothing here, and scikit-learn counts pairs only with one.
        brute_force = {} if case.question == "pair counts" else {"scikit-learn": sklearn_peer}
        return {"Faiss": faiss_peer} | brute_force
    # SciPy's lists have no distances.
    scipy = {} if case.question == "sorted lists" else {"SciPy": scipy_peer}
    return scipy | {"scikit-learn": sklearn_peer}


def our_search(bench, asked):
    """A function that searches, and the number of pairs that it finds, once it has been checked."""
    client, case, call = bench.client, asked.case, {"keep": bench.gpu}
    place = client.upload if bench.gpu else np.asarray
    points, queries = place(asked.points), place(asked.queries)
    index = points if case.one_off else client.create_index(points)

    def search():
        if case.question == "pair counts":
            return client.pair_counts(index, queries, asked.edges, **call)
        if case.question == "counts":
            return client.radius_counts(index, queries, asked.r, **call)
        wanted = {"sort": asked.is_sorted, "distances": asked.is_sorted}
        return client.radius(index, queries, asked.r, **wanted, **call)

    found = search()
    if case.question == "pair counts":
        some = client.pair_counts(index, asked.queries[asked.checked], asked.edges)
        asked.check_counts(some.cumsum(), asked.scans.ravel(), asked.edges[1:, None])
    elif case.question == "counts":
        asked.check_counts(np.asarray(found)[asked.checked], asked.scans, asked.r)
    else:
        asked.check_lists(found)
        return search, len(found.indices)
    return search, np.asarray(found).sum()


def measure(bench, case):
    asked = Question(case)
    search, pairs = our_search(bench, asked)
    ours = 1e3 * bench.wall(search)
    note = f"{pairs:,} pairs, {bench.client.last_execution.compute_seconds * 1e3:.1f} ms computing"

    def timed(build):
        def milliseconds():
            built, count = build(asked)
            # This is the warm-up too.
            theirs = count(built())
            assert abs(theirs - pairs) <= SHARE_OF_PAIRS * pairs, f"{theirs} pairs, not {pairs}"
            rebuilds = case.one_off and not bench.gpu
            return 1e3 * bench.wall((lambda: build(asked)[0]()) if rebuilds else built, warm_up=0)

        return milliseconds

    peers = {name: timed(build) for name, build in peers_of(case, bench.gpu).items()}
    speedup = None if case.target else 2
    bench.report(
        case.name(), "ms", ours, peers=peers, target=case.target, speedup=speedup, note=note
    )


def run(bench):
    questions = "lists", "sorted lists", "counts", "pair counts"
    quick = [Case(question, 2003, d, 101) for question in questions for d in (3, 128)]
    for case in quick if bench.quick else cases(bench.gpu):
        if bench.wants(case.name()):
            measure(bench, case)
