"""Checks a search's answer against a scan in float64, and a peer's against that answer."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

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


class Shortlists:
    """Checks the neighbours of a few queries among more points than float64 can scan in good time.

    Any k points show how far a query's k nearest can be, so the rows that were `found` set a limit
    even if they are wrong. One scan in float32 lists every point that may be within that limit,
    and `check` scans those in float64. The metric is Euclidean or cosine.
    """

    # Far more than float32 loses of a sum, as a share of the squared lengths in it.
    _MARGIN = 1e-4
    # BLAS keeps a product of this many rows on the calling thread, so threads do not contend.
    _STACKED_ROWS = 128

    def __init__(self, points, queries, found, metric="euclidean"):
        self._points, self._queries, self._metric = points, queries, metric
        limits = [sums_of(*pair, metric).max() for pair in zip(queries, points[found], strict=True)]
        searched = as_searched(queries.astype(np.float32), metric)
        self._factors = np.ascontiguousarray(2 * searched.T)
        self._floors = self._low_squared_lengths(searched) - np.float32(limits)
        size = min(BLOCK_ROWS, len(points) - len(points) % self._STACKED_ROWS)
        # The last block overlaps the one before it, so that all have one size.
        starts = [*range(0, len(points) - size, size), len(points) - size]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self._rows = np.unique(np.concatenate(list(pool.map(self._near, starts, repeat(size)))))

    def check(self, case, indices):
        """`indices` has a row for each of the first queries."""
        listed = self._points[self._rows]
        for query, found in zip(self._queries, indices, strict=False):
            assert np.isin(found, self._rows).all(), f"{case}: {found} has rows that are too far"
            places = np.searchsorted(self._rows, found)
            check_neighbours(case, listed, query, places, metric=self._metric)

    def _low_squared_lengths(self, rows):
        return np.einsum("ij,ij->i", rows, rows) * np.float32(1 - self._MARGIN)

    def _near(self, first, size):
        block = self._points[first : first + size].astype(np.float32, order="C")
        block = as_searched(block, self._metric)
        scores = block.reshape(-1, self._STACKED_ROWS, block.shape[1]) @ self._factors
        scores = scores.reshape(size, -1) - self._floors
        pairs = np.flatnonzero(scores >= self._low_squared_lengths(block)[:, None])
        return first + pairs // len(self._queries)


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
