"""Checks a search's answer against a scan in float64, and a peer's against that answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

BLOCK_ROWS = 1 << 14
# Neighbours this close to each other, or to the limit, may swap in the server's float32.
ROUNDING = 1e-5
CHECKED_QUERIES = 4
RECALLED_QUERIES = 1000


def as_searched(rows, metric):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows


def sums_of(query, rows, metric):
    query, rows = (as_searched(side.astype(np.float64), metric) for side in (query[None], rows))
    if metric == "inner_product":
        return -np.einsum("ij,j->i", rows, query[0])
    rows -= query
    return np.einsum("ij,ij->i", rows, rows)


def check_neighbours(case, points, query, indices, *, metric="euclidean", max_distance=None):
    """`indices` must be the nearest of `points` to one query, and then -1 past `max_distance`."""

    def measure(first):
        return sums_of(query, points[first : first + BLOCK_ROWS], metric)

    with ThreadPoolExecutor() as pool:
        sums = np.concatenate(list(pool.map(measure, range(0, len(points), BLOCK_ROWS))))
    k, found = len(indices), indices[indices >= 0]
    nearest = np.sort(np.partition(sums, k - 1)[:k])
    limit = np.inf if max_distance is None else max_distance**2
    fewest, most = (np.sum(nearest <= limit * (1 + side * ROUNDING)) for side in (-1, 1))
    assert fewest <= len(set(found)) == len(found) <= most, f"{case}: {indices}"
    np.testing.assert_allclose(sums[found], nearest[: len(found)], rtol=ROUNDING, err_msg=case)


def spread_over(count, wanted):
    """A slice of about `wanted` of `count` rows: the last, and others from all over."""
    return np.s_[:: -(count // wanted + 1)]


def check_some(case, points, queries, indices, *, metric="euclidean"):
    some = spread_over(len(queries), CHECKED_QUERIES)
    for query, found in zip(queries[some], indices[some], strict=True):
        check_neighbours(case, points, query, found, metric=metric)


def recall_of(found, nearest, points, queries, metric="euclidean"):
    """The share of the `nearest` that a peer has `found`, for the queries that it has answered.

    A row that ties with the last of the nearest is as good as that one.
    """
    some = spread_over(len(found), RECALLED_QUERIES)
    hits = []
    answers = found[some], nearest[: len(found)][some], queries[: len(found)][some]
    for rows, best, query in zip(*answers, strict=True):
        rows = np.unique(rows[(rows >= 0) & (rows < len(points))])
        sums = sums_of(query, points[np.append(rows, best[-1])], metric)
        hits.append(np.sum(sums[:-1] <= sums[-1] + ROUNDING * abs(sums[-1])))
    return np.mean(hits) / nearest.shape[1]
