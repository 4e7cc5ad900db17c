"""What an index costs on the device, and how its searches slow as it outgrows the budget.

Each index is made from batches that are generated as they are sent, so that it never exists whole
in this process. The exact neighbours of a few queries are kept up to date as the batches go by, and
every timed search must find them. --server-flags=--device-memory=SIZE sets the budget of the cases
that name none. Those that end in "slow" run only if the pattern asks for that word.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import clserve
from knn_check import BLOCK_ROWS, ROUNDING, as_searched
from launcher import Server

SERVER_FLAGS = ["--warm-up=false"]
K = 10
CHECKED_QUERIES = 16
BLOCKS_IN_BATCH = 32
# What a row of 128 coordinates may take on the device, besides the row itself.
SCREEN_BYTES = 160
# How much longer than in proportion to its rows a search may take.
PROPORTION = 1.25


@dataclass(frozen=True)
class Points:
    rows: int
    dtype: str = "float32"
    d: int = 128
    metric: str = "euclidean"

    def __str__(self):
        return f"{self.rows:,} x {self.d} {self.dtype}"

    @property
    def row_bytes(self):
        return self.d * np.dtype(self.dtype).itemsize

    def draw(self, count, seed):
        rows = np.random.default_rng(seed).standard_normal((count, self.d), np.float32)
        if self.dtype == "uint8":
            rows = np.clip(rows * 32 + 128, 0, 255)
        return rows.astype(self.dtype, copy=False)


class ExactNeighbours:
    """Generates the points, and keeps the nearest so far to each of `queries`, in float64.

    It keeps more than K, so that it knows those with which rounding may swap the last.
    """

    def __init__(self, points, queries):
        self._points = points
        self._queries = as_searched(queries.astype(np.float64), points.metric)
        self._sums = np.empty((len(queries), 0))
        self._rows = np.empty((len(queries), 0), np.int64)

    def batches(self):
        """The next batch is made while the caller sends this one."""
        starts = range(0, self._points.rows, BLOCK_ROWS)
        with ThreadPoolExecutor() as pool:
            ahead = pool.map(self._make_block, starts[:BLOCKS_IN_BATCH])
            for later in range(BLOCKS_IN_BATCH, len(starts) + BLOCKS_IN_BATCH, BLOCKS_IN_BATCH):
                blocks, sums, rows = zip(*ahead, strict=True)
                ahead = pool.map(self._make_block, starts[later : later + BLOCKS_IN_BATCH])
                self._sums, self._rows = _least(
                    np.hstack([self._sums, *sums]), np.hstack([self._rows, *rows])
                )
                yield from blocks

    def check(self, case, indices):
        """`indices` has a row for each of the first queries."""
        for found, sums, rows in zip(indices, self._sums, self._rows, strict=False):
            exact = dict(zip(rows, sums, strict=True))
            assert len(exact.keys() & set(found)) == K, f"{case}: {found}, not among {rows}"
            found_sums = [exact[row] for row in found]
            np.testing.assert_allclose(found_sums, np.sort(sums)[:K], rtol=ROUNDING, err_msg=case)

    def _make_block(self, first):
        block = self._points.draw(min(BLOCK_ROWS, self._points.rows - first), [0, first])
        wide = as_searched(block.astype(np.float64), self._points.metric)
        sums = np.einsum("ij,ij->i", wide, wide) - 2 * self._queries @ wide.T
        sums += np.einsum("ij,ij->i", self._queries, self._queries)[:, None]
        rows = np.broadcast_to(np.arange(first, first + len(block)), sums.shape)
        return block, *_least(sums, rows)


def _least(sums, rows):
    places = np.argpartition(sums, min(2 * K, sums.shape[1] - 1))[:, : 2 * K]
    return np.take_along_axis(sums, places, 1), np.take_along_axis(rows, places, 1)


@contextmanager
def client_with(bench, flag, value, *, unless_given=False):
    """A client of a new server, which has `flag` besides those of the command line."""
    others = list(bench.server_flags)
    if given := [i for i, word in enumerate(others) if word.partition("=")[0] == flag]:
        words = slice(given[0], given[0] + (1 if "=" in others[given[0]] else 2))
        value = others[words][-1].rpartition("=")[2] if unless_given else value
        del others[words]
    with (
        Server(*SERVER_FLAGS, *others, f"{flag}={value}") as server,
        clserve.Client(server.address) as client,
    ):
        yield client


class SearchedIndex:
    """An index of `points`, which has answered a batch of queries and so built what it needs."""

    def __init__(self, bench, client, points):
        self._bench, self._client, self._points = bench, client, points
        self._queries = points.draw(10_240 if bench.gpu else 96, seed=1)
        self._exact = ExactNeighbours(points, self._queries[:CHECKED_QUERIES])
        options = clserve.IndexOptions(metric=points.metric)
        start = time.perf_counter()
        self.index = client.create_index(self._exact.batches(), options=options)
        self._search(self._queries)
        self.first_answer_seconds = time.perf_counter() - start

    def _search(self, queries):
        self._exact.check(str(self._points), self._client.knn(self.index, queries, K).indices)

    def seconds(self, m):
        queries = self._queries[:m]
        seconds = self._bench.wall(lambda: self._client.knn(self.index, queries, K))
        self._search(queries)
        return seconds

    def batch_rate(self):
        return len(self._queries) / self.seconds(len(self._queries))

    def _on_devices(self, field):
        residences = self._client.get_index(self.index.name).residences
        return sum(getattr(residence, field) for residence in residences) / self._points.rows

    def row_bytes(self):
        held = self._on_devices("bytes")
        assert held > 0, f"no device holds anything of {self._points}"
        return held

    def note(self):
        screens, rows = self._on_devices("searchable_rows"), self._on_devices("full_rows")
        return (
            f"on the device: {screens:.0%} of screens, {rows:.0%} of rows; "
            f"generated, sent and first searched in {self.first_answer_seconds:.1f} s"
        )


def bytes_for_a_row(bench):
    """With room for everything, and with room for the screens and half of the rows."""
    rows = 100_000 if bench.quick else 4_000_000 if bench.gpu else 400_000
    for dtype in ["float32"] if bench.quick else ["float32", "float16", "uint8"]:
        points = Points(rows, dtype)
        for room, share, target in [
            ("ample", 4, SCREEN_BYTES + points.row_bytes),
            ("short", 0.5, SCREEN_BYTES),
        ]:
            if not bench.wants(case := f"device bytes for a row of {points}, room {room}"):
                continue
            budget = int(rows * (SCREEN_BYTES + share * points.row_bytes))
            with client_with(bench, "--device-memory", f"{budget}B") as client:
                searched = SearchedIndex(bench, client, points)
                figure = searched.row_bytes()
                bench.report(case, "bytes", figure, target=target, note=searched.note())


def time_against_rows(bench, client, label, sizes, proportional):
    """The first `proportional` of `sizes` should take time in proportion to the rows."""
    first = None
    for place, points in enumerate(sizes):
        if not bench.wants(case := f"{points} {label}"):
            continue
        searched = SearchedIndex(bench, client, points)
        rate, seconds = searched.batch_rate(), searched.seconds(1)
        targets = None, None
        if first and place < proportional:
            allowed = PROPORTION * points.rows / first[0]
            targets = first[1] / allowed, 1e3 * first[2] * allowed
        first = first or (points.rows, rate, seconds)
        bench.report(case, "queries/s", rate, target=targets[0], note=searched.note())
        bench.report(f"{case}, one query", "ms", 1e3 * seconds, target=targets[1])
        searched.index.release()


def across_the_budget(bench):
    """Everything fits; then only the screens do; then not even those."""
    usual = "32MiB" if bench.quick else "2GiB" if bench.gpu else "128MiB"
    with client_with(bench, "--device-memory", usual, unless_given=True) as client:
        budget = client.devices()[0].budget_bytes
        whole, screens = budget / (SCREEN_BYTES + Points(1).row_bytes), budget / SCREEN_BYTES
        counts = [0.6 * whole, 1.2 * whole, 0.5 * screens, 0.8 * screens, 1.3 * screens]
        sizes = [Points(int(round(count, -3))) for count in counts]
        time_against_rows(bench, client, f"across {budget >> 20:,} MiB", sizes, proportional=4)


def within_limit(bench, flag, limit, sizes):
    label = f"with {flag} {limit}"
    if bench.wants(*(f"{points} {label}" for points in sizes)):
        with client_with(bench, flag, limit) as client:
            time_against_rows(bench, client, label, sizes, len(sizes))


def largest(bench, case, points, budget, rate, milliseconds):
    with client_with(bench, "--device-memory", budget) as client:
        searched = SearchedIndex(bench, client, points)
        bench.report(case, "queries/s", searched.batch_rate(), target=rate, note=searched.note())
        bench.report(f"{case}, one query", "ms", 1e3 * searched.seconds(1), target=milliseconds)


def run(bench):
    bytes_for_a_row(bench)
    across_the_budget(bench)
    if bench.quick:
        return
    if not bench.gpu:
        sizes = [Points(rows, d=384, metric="cosine") for rows in (130_000, 160_000)]
        within_limit(bench, "--host-memory", "3GiB", sizes)
        return
    within_limit(bench, "--device-memory", "50GiB", [Points(30_000_000), Points(60_000_000)])
    points = Points(100_000_000)
    if bench.wants(case := f"{points} with --device-memory 20GiB"):
        largest(bench, case, points, "20GiB", rate=55e3, milliseconds=7)
    points = Points(400_000_000, "uint8")
    if bench.wants_slow(case := f"{points} with --device-memory 70GiB"):
        largest(bench, f"{case}, slow", points, "70GiB", rate=14e3, milliseconds=25)
