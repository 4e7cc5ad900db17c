"""The steps of pipelines on shapes and types that nothing was tuned on, beside NumPy.

Inputs and results stay on the server, and each side is timed around its whole call. A size is the
number of elements in the largest input.
"""

from functools import partial

import numpy as np

from growth import Job, run_jobs


def draw(n, shape, dtype, high=100):
    """Whole numbers below `high`, most of them small. A -1 in `shape` takes up the size `n`."""
    rest = max(n // abs(int(np.prod(shape))), 1)
    shape = [rest if size == -1 else size for size in shape]
    return (np.random.default_rng(0).random(shape, np.float32) ** 3 * high).astype(dtype)


def step(bench, ours, theirs, *inputs):
    resident = [bench.client.upload(array) for array in inputs]
    return Job(lambda: ours(*resident), {"NumPy": lambda: theirs(*inputs)})


def reduce(bench, n, name, shape, dtype, axis):
    wide = {"dtype": float} if name in ("sum", "mean") and np.dtype(dtype).kind == "f" else {}
    ours = partial(bench.client.reduce, reduction=name, axis=axis)
    return step(bench, ours, partial(getattr(np, name), axis=axis, **wide), draw(n, shape, dtype))


def take(bench, n, table, dtype, index_type):
    values = draw(n, table, dtype)
    indices = draw(n * len(values) // values.size, [-1], index_type, len(values) - 1)
    return step(bench, bench.client.take, partial(np.take, axis=0), values, indices)


def add(bench, n, left, right):
    return step(bench, bench.client.add, np.add, draw(n, *left), draw(n, *right))


def weighted_histogram(bench, n, bins, dtype):
    def ours(values, weights):
        return bench.client.histogram(values, bins, (0, bins), weights=weights).counts

    values = draw(n, [-1], "i4", bins - 1)
    return step(bench, ours, partial(np.bincount, minlength=bins), values, draw(n, [-1], dtype))


def histogramdd(bench, n, bins):
    ranges = [(0, 100)] * len(bins)
    return step(
        bench,
        lambda *sample: bench.client.histogramdd(sample, bins, ranges).counts,
        lambda *sample: np.histogramdd(sample, bins, ranges)[0],
        *draw(n, [len(bins), -1], "f8"),
    )


CASES = [
    (reduce, "sum", [-1, 3], "u1", 1),
    (reduce, "mean", [-1, 3], "f4", 0),
    (reduce, "max", [-1, 37], "f4", 1),
    (reduce, "sum", [-1, 101], "f8", 1),
    (reduce, "sum", [-1, 4099], "u1", 1),
    (reduce, "min", [-1, 7, 5], "i2", 1),
    (reduce, "sum", [2, -1], "f2", 0),
    (reduce, "max", [-1, 61, 3], "i8", (0, 2)),
    (take, [-1], "f4", "i8"),
    (take, [256, 3], "u1", "u1"),
    (take, [65536], "u2", "u2"),
    (take, [-1, 7], "f8", "i4"),
    (take, [-1, 301], "f2", "i8"),
    (add, ([-1, 3], "f8"), ([3], "f8")),
    (add, ([-1, 5], "f4"), ([1, 1], "u1")),
    (add, ([7, -1, 3], "i2"), ([7, 1, 3], "i4")),
    (add, ([-1], "f2"), ([-1], "f2")),
    (add, ([-1], "i4"), ([-1], "u2")),
    (weighted_histogram, 3, "f8"),
    (weighted_histogram, 100_003, "f4"),
    (weighted_histogram, 100_003, "i2"),
    (histogramdd, (101, 103, 37)),
    (histogramdd, (1001, 999)),
]


def run(bench):
    jobs = [
        (
            f"Step {make.__name__} {' '.join(map(str, settings))}",
            10_000_000 if bench.gpu else 2_000_000,
            lambda n, make=make, settings=settings: make(bench, n, *settings),
        )
        for make, *settings in CASES
    ]
    run_jobs(bench, jobs)
