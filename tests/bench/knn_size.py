"""What an index costs on the device, and how its searches slow as it outgrows the budget.

The points are overlapping windows of one random sequence, so that even 50 GB of them take little
time and memory in this process. Every timed search must find the exact neighbours of a few queries.
--server-flags=--device-memory=SIZE sets the budget of the cases that name none. Those that end in
"slow" run only if the pattern asks for that word.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import clserve
from knn_check import Shortlists
from launcher import Server

SERVER_FLAGS = ["--warm-up=false"]
K = 10
CHECKED_QUERIES = 16
VALUES_IN_DRAW = 1 << 20
# Up to this size the rows go in one stream to a file, as a named index's do. That is too slow for
# more, which go in stripes to the server's memory.
MOST_STREAMED_BYTES = 10e9
# What a row of 128 coordinates may take on the device, besides the row itself.
SCREEN_BYTES = 160
# The share of a small budget that an index may take; see docs/internals/resources.md.
INDEX_SHARE = 7 / 8 - 1 / 20 - 5 / 32 - 1 / 8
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

    def queries(self, count):
        return self._draw((count, self.d), seed=1)

    def view(self):
        """Each row starts one value after the last. Its coordinates are still independent."""
        starts = range(0, self.rows + self.d - 1, VALUES_IN_DRAW)
        with ThreadPoolExecutor() as pool:
            parts = list(pool.map(lambda start: self._draw(VALUES_IN_DRAW, [0, start]), starts))
        return sliding_window_view(np.concatenate(parts), self.d)[: self.rows]

    def _draw(self, shape, seed):
        values = np.random.default_rng(seed).standard_normal(shape, np.float32)
        if self.dtype == "uint8":
            values = np.clip(values * 32 + 128, 0, 255)
        return values.astype(self.dtype, copy=False)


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
        self._queries = points.queries(10_240 if bench.gpu else 96)
        start = time.perf_counter()
        rows = points.view()
        given = iter([rows]) if rows.nbytes <= MOST_STREAMED_BYTES else rows
        self.index = client.create_index(given, options=clserve.IndexOptions(metric=points.metric))
        made = time.perf_counter()
        found = client.knn(self.index, self._queries, K).indices[:CHECKED_QUERIES]
        searched = time.perf_counter()
        self._exact = Shortlists(rows, self._queries[:CHECKED_QUERIES], found, points.metric)
        self._exact.check(str(points), found)
        self._set_up = (
            f"made in {made - start:.1f} s, first searched in {searched - made:.1f} s, "
            f"checked in {time.perf_counter() - searched:.1f} s"
        )

    def seconds(self, m):
        queries = self._queries[:m]
        seconds = self._bench.wall(lambda: self._client.knn(self.index, queries, K))
        self._exact.check(str(self._points), self._client.knn(self.index, queries, K).indices)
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

    def share_searchable(self):
        return self._on_devices("searchable_rows")

    def note(self):
        screens, rows = self.share_searchable(), self._on_devices("full_rows")
        return f"on the device: {screens:.0%} of screens, {rows:.0%} of rows; {self._set_up}"


def bytes_for_a_row(bench):
    """With room for everything, and with no more room than the screens may take.

    An index fills spare room with full rows, so only a budget with none shows what it needs.
    """
    rows = 100_000 if bench.quick else 4_000_000 if bench.gpu else 400_000
    for dtype in ["float32"] if bench.quick else ["float32", "float16", "uint8"]:
        points = Points(rows, dtype)
        whole = SCREEN_BYTES + points.row_bytes
        for label, room, target in [
            ("ample", 2 * whole, whole),
            ("short", SCREEN_BYTES, SCREEN_BYTES),
        ]:
            if not bench.wants(case := f"device bytes for a row of {points}, room {label}"):
                continue
            budget = int(rows * room / INDEX_SHARE)
            with client_with(bench, "--device-memory", f"{budget}B") as client:
                searched = SearchedIndex(bench, client, points)
                # If some rows are streamed, the room was enough only for the others.
                screens = searched.share_searchable()
                figure = searched.row_bytes() if screens == 1 else room / screens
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
        room = INDEX_SHARE * budget
        whole, screens = room / (SCREEN_BYTES + Points(1).row_bytes), room / SCREEN_BYTES
        counts = [0.9 * whole, 1.5 * whole, 0.6 * screens, screens, 1.6 * screens]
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
