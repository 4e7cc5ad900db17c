"""Radius searches and pair counts, in few and in many dimensions, beside other libraries.

Each is timed around its whole call, after a warm-up, with its index built unless it is one-off. On
a CPU the queries and results are the caller's arrays; on a GPU they stay on the device, for the
peer too. Some of our answers are checked against a scan, and the total of pairs against each peer.
A GPU's peers that need memory for every pair take a part of the queries, and their time is scaled.
"""

import copy
import functools
import operator
from dataclasses import dataclass

import numpy as np

# These also set the radius. In many dimensions their counts vary widely, so it takes more.
CHECKED_QUERIES = {3: 8, 128: 64}
BINS = 10
# Libraries round differently, so a pair this near the rim, or this share of all pairs, may differ.
RIM = 1e-5
SHARE_OF_PAIRS = 1e-3
# The pairs of a query and a point in such a part.
PAIRS_IN_PART = 1 << 30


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
    # Whether pair counts give each point and each query a weight.
    weighted: bool = False
    # In milliseconds.
    target: float | None = None

    def name(self):
        words = f"{self.question} {self.n:,} x {self.d}, {self.m:,} queries, {self.holds:,} each"
        return words + ", one-off" * self.one_off + ", weighted" * self.weighted


def cases(gpu):
    few, many = (1_000_000, 1_000_000) if gpu else (200_000, 100_000)
    if gpu:
        yield Case("lists", 10_000_000, 3, 10_000_000, one_off=True, target=20)
    else:
        yield Case("lists", few, 3, few, one_off=True)
    questions = "lists", "sorted lists", "counts"
    yield from (Case(question, few, 3, few // 2) for question in questions)
    for weighted in False, True:
        yield Case("pair counts", few, 3, few // 2, weighted=weighted)
        yield Case("pair counts", few, 3, few // 10, holds=3000, weighted=weighted)
    yield from (Case(question, many, 128, 10_240 if gpu else 1000) for question in questions)
    yield Case("pair counts", many // 5, 128, 10_240 if gpu else 200, holds=300)


@functools.lru_cache(maxsize=1)
def make_points(n, d):
    rng = np.random.default_rng(0)
    return (rng.random if d <= 3 else rng.standard_normal)((n, d), np.float32)


def scan(queries, points, pairs):
    """For each query, some rows and their float64 distances, among them the nearest `pairs` of all.

    A product in float32 picks twice as many, so its rounding cannot matter.
    """
    squares = (-2 * queries) @ points.T
    squares += np.einsum("ij,ij->i", points, points)
    squares += np.einsum("ij,ij->i", queries, queries)[:, None]
    reach = np.partition(squares.ravel(), 2 * pairs)[2 * pairs]
    rows = [np.flatnonzero(of_query <= reach) for of_query in squares]
    return rows, [
        np.linalg.norm(points[near] - query.astype(np.float64), axis=1)
        for query, near in zip(queries, rows, strict=True)
    ]


class Question:
    """A case's inputs. The first `m` points are the queries, and each finds itself."""

    def __init__(self, case):
        self.case, self.points = case, make_points(case.n, case.d)
        self.queries = self.points[: case.m]
        self.checked = np.linspace(0, case.m - 1, CHECKED_QUERIES[case.d]).astype(int)
        rank = case.holds * len(self.checked)
        self.near, self.scans = scan(self.queries[self.checked], self.points, rank)
        self.r = float(np.sort(np.concatenate(self.scans))[rank - 1 : rank + 1].mean())
        self.weights = np.random.default_rng(1).random(case.n) if case.weighted else None
        self.edges = np.linspace(0, self.r, BINS + 1)
        self.edges[0] = -1
        self.is_sorted = case.question == "sorted lists"

    def check_total(self, total, distances, weights, r):
        """`total` must add up the `weights` of the `distances` within `r`."""
        least, most = (weights[distances <= r * (1 + sign * RIM)].sum() for sign in (-1, 1))
        is_right = least * (1 - 1e-12) <= total <= most * (1 + 1e-12)
        assert is_right, f"{self.case.name()}: wrong counts"

    def check_counts(self, counts):
        for count, distances in zip(counts[self.checked], self.scans, strict=True):
            self.check_total(count, distances, np.ones_like(distances), self.r)

    def check_pair_counts(self, counts):
        """`counts` are for the checked queries, which have no weights of their own."""
        rows, distances = np.concatenate(self.near), np.concatenate(self.scans)
        weights = self.weights[rows] if self.case.weighted else np.ones_like(distances)
        for total, r in zip(counts.cumsum(), self.edges[1:], strict=True):
            self.check_total(total, distances, weights, r)

    def check_lists(self, list_of):
        for query, near, distances in zip(self.checked, self.near, self.scans, strict=True):
            listed = list_of(query)
            needed, allowed = (set(near[distances <= self.r * (1 + s * RIM)]) for s in (-1, 1))
            wrong = f"{self.case.name()}: query {query} has a wrong list"
            assert needed <= set(listed) <= allowed and len(set(listed)) == len(listed), wrong
            steps = np.diff(distances[np.searchsorted(near, listed)])
            assert not self.is_sorted or (steps >= -RIM * self.r).all(), wrong

    def part(self):
        """The same question for as many of the first queries as a GPU's peer has memory for."""
        part = copy.copy(self)
        part.queries = self.queries[: PAIRS_IN_PART // self.case.n]
        return part

    def both_weights(self):
        """Those of the points and of the queries, or None."""
        return (self.weights, self.weights[: len(self.queries)]) if self.case.weighted else None


# Each peer builds its index, and returns a search and a function that counts that search's pairs.


def total_length(lists):
    return sum(map(len, lists))


def scipy_peer(asked):
    from scipy.spatial import cKDTree

    tree, question = cKDTree(asked.points, balanced_tree=False), asked.case.question
    if question == "pair counts":
        other = cKDTree(asked.queries, balanced_tree=False)
        settings = {"weights": asked.both_weights(), "cumulative": False}
        return lambda: tree.count_neighbors(other, asked.edges[1:], **settings), np.sum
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


def pytorch_peer(asked):
    """It has no index, so it finds every squared distance, by a product in float32."""
    import torch

    question = asked.case.question
    points, queries, edges = (
        torch.from_numpy(array).cuda() for array in (asked.points, asked.queries, asked.edges)
    )
    lengths = points.square().sum(dim=1)
    weights = torch.from_numpy(asked.weights).cuda() if asked.case.weighted else None

    def search():
        own = queries.square().sum(dim=1)
        rest = torch.addmm(lengths, queries, points.T, alpha=-2)
        within = rest <= (asked.r**2 - own)[:, None]
        if question == "counts":
            return within.count_nonzero(dim=1).sum().item()
        query, row = within.nonzero(as_tuple=True)
        if question != "lists":
            distances = (rest[query, row] + own[query]).clamp_min(0).sqrt()
        if question == "pair counts":
            bins = torch.bucketize(distances, edges[1:-1].float())
            products = weights[query] * weights[row] if asked.case.weighted else None
            return torch.bincount(bins, products, BINS).sum().item()
        if asked.is_sorted:
            row = row[torch.argsort(query + distances.double() / (2 * asked.r))]
        offsets = torch.searchsorted(query.contiguous(), torch.arange(len(queries) + 1).cuda())
        return offsets[-1].item()

    return search, float


def cupy_peer(asked):
    """Its tree counts within one radius at a time, and its lists have no distances."""
    import cupy
    from cupyx.scipy.spatial import KDTree

    tree, queries = KDTree(cupy.asarray(asked.points)), cupy.asarray(asked.queries)
    question = asked.case.question
    ball = functools.partial(tree.query_ball_point, queries, return_sorted=False)
    if question == "lists":
        return lambda: ball(asked.r), total_length
    radii = asked.edges[1:] if question == "pair counts" else [asked.r]
    return lambda: [int(ball(float(r), return_length=True).sum()) for r in radii], max


def peers_of(case, gpu):
    if gpu and case.one_off:
        return {"jz-tree": jztree_peer}
    if gpu:
        has_tree = case.d <= 3 and case.question != "sorted lists" and not case.weighted
        return {"PyTorch": pytorch_peer} | ({"CuPy": cupy_peer} if has_tree else {})
    if case.weighted:
        return {"SciPy": scipy_peer}
    if case.d > 3:
        # A tree gains nothing here, and scikit-learn counts pairs only with one.
        brute_force = {} if case.question == "pair counts" else {"scikit-learn": sklearn_peer}
        return {"Faiss": faiss_peer} | brute_force
    # SciPy's lists have no distances.
    scipy = {} if case.question == "sorted lists" else {"SciPy": scipy_peer}
    return scipy | {"scikit-learn": sklearn_peer}


def our_search(bench, asked, index):
    """A function that searches `index`, and one that counts that search's pairs."""
    client, question, call = bench.client, asked.case.question, {"keep": bench.gpu}
    place = client.upload if bench.gpu else np.asarray
    queries = place(asked.queries)
    weights = tuple(map(place, asked.both_weights())) if asked.case.weighted else None

    def search():
        if question == "pair counts":
            return client.pair_counts(index, queries, asked.edges, weights=weights, **call)
        if question == "counts":
            return client.radius_counts(index, queries, asked.r, **call)
        wanted = {"sort": asked.is_sorted, "distances": asked.is_sorted}
        return client.radius(index, queries, asked.r, **wanted, **call)

    if question.endswith("lists"):
        return search, lambda found: len(found.indices)
    return search, lambda found: np.asarray(found).sum()


def check(bench, asked, index, found):
    if asked.case.question == "pair counts":
        some, weights = asked.queries[asked.checked], (asked.weights, None)
        asked.check_pair_counts(bench.client.pair_counts(index, some, asked.edges, weights=weights))
    elif asked.case.question == "counts":
        asked.check_counts(np.asarray(found))
    else:
        part = functools.partial(bench.client.slice, keep=False) if bench.gpu else operator.getitem
        asked.check_lists(
            lambda i: part(found.indices, slice(*part(found.offsets, np.s_[i : i + 2])))
        )


def measure(bench, case):
    asked, client = Question(case), bench.client
    points = client.upload(asked.points) if bench.gpu else asked.points
    index = points if case.one_off else client.create_index(points)
    search, count = our_search(bench, asked, index)
    found = search()
    check(bench, asked, index, found)
    pairs = count(found)
    del found
    ours = 1e3 * bench.wall(search)
    note = f"{pairs:,.0f} pairs, {client.last_execution.compute_seconds * 1e3:.1f} ms computing"

    def timed(build):
        def milliseconds():
            part = asked.part() if build in (pytorch_peer, cupy_peer) else asked
            built, their_count = build(part)
            # This is the warm-up too.
            theirs = their_count(built())
            wanted = pairs if part is asked else count(our_search(bench, part, index)[0]())
            assert abs(theirs - wanted) <= SHARE_OF_PAIRS * wanted, f"{theirs} pairs, not {wanted}"
            rebuilds = case.one_off and not bench.gpu
            seconds = bench.wall((lambda: build(part)[0]()) if rebuilds else built, warm_up=0)
            return 1e3 * seconds * case.m / len(part.queries)

        return milliseconds

    peers = {name: timed(build) for name, build in peers_of(case, bench.gpu).items()}
    speedup = None if case.target else 2
    bench.report(
        case.name(), "ms", ours, peers=peers, target=case.target, speedup=speedup, note=note
    )


def run(bench):
    questions = "lists", "sorted lists", "counts", "pair counts"
    quick = [Case(question, 2003, d, 101) for question in questions for d in (3, 128)]
    quick.append(Case("pair counts", 2003, 3, 101, weighted=True))
    for case in quick if bench.quick else cases(bench.gpu):
        if bench.wants(case.name()):
            measure(bench, case)
