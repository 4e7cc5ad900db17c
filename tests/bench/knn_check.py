"""Checks a search's answer against a scan in float64."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

BLOCK_ROWS = 1 << 14
# Neighbours this close to each other, or to the limit, may swap in the server's float32.
ROUNDING = 1e-5


def as_searched(rows, metric):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows


def check_neighbours(case, points, query, indices, *, metric="euclidean", max_distance=None):
    """`indices` must be the nearest of `points` to one query, and then -1 past `max_distance`."""
    query = as_searched(query[None].astype(np.float64), metric)[0]

    def measure(first):
        block = as_searched(points[first : first + BLOCK_ROWS].astype(np.float64), metric)
        if metric == "inner_product":
            return -np.einsum("ij,j->i", block, query)
        block -= query
        return np.einsum("ij,ij->i", block, block)

    with ThreadPoolExecutor() as pool:
        sums = np.concatenate(list(pool.map(measure, range(0, len(points), BLOCK_ROWS))))
    k, found = len(indices), indices[indices >= 0]
    nearest = np.sort(np.partition(sums, k - 1)[:k])
    limit = np.inf if max_distance is None else max_distance**2
    fewest, most = (np.sum(nearest <= limit * (1 + side * ROUNDING)) for side in (-1, 1))
    assert fewest <= len(set(found)) == len(found) <= most, f"{case}: {indices}"
    np.testing.assert_allclose(sums[found], nearest[: len(found)], rtol=ROUNDING, err_msg=case)
