"""Searches with a filter, and of an index that changes, against the plain search of a fresh index.

The points lie in 100 normal clusters, which are stored from the queries' own to the farthest. So a
filter's rows are scattered, or clustered near the queries, or clustered far from them. Each figure
is in queries a second, and its note gives the ratio to the plain search. Every search is checked
against a scan in NumPy. The peer is Faiss's flat index with an id selector, on the CPU.
"""

import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import clserve
from batch_writer import BatchWriter
from knn_check import BLOCK_ROWS, ROUNDING

SERVER_FLAGS = ["--warm-up=false"]
NAME = "bench-filter"
K = 10
CLUSTERS = 100
CHECKED_QUERIES = 4
SHARES = [0.0001, 0.001, 0.01, 0.1, 0.5, 0.99]
LAYOUTS = ["scattered", "clustered near", "clustered far"]
# Each algorithm's dimensions, and how far apart its clusters lie.
ALGORITHMS = {"brute_force": (128, 1), "kd_tree": (3, 10)}
# Times the plain search's speed: for any filter or change, and for a filter that keeps few rows.
TARGET, FEW_ROWS, FEW_ROWS_TARGET = 0.8, 0.01, 4
ROWS_IN_WRITE = 100
# How many clients replace rows while nothing is timed.
WRITERS = 4
# With a selector Faiss takes each query alone, so more would take longer at the same rate.
FAISS_QUERIES = 64


def for_each_block(rows, work):
    """What `work` returns for each slice of the rows. The cores share them."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(
            pool.map(work, (np.s_[at : at + BLOCK_ROWS] for at in range(0, rows, BLOCK_ROWS)))
        )


class Data:
    def __init__(self, bench, algorithm):
        self.algorithm = algorithm
        self.rows = 10_000 if bench.quick else 10_000_000 if bench.gpu else 500_000
        self.rows = bench.real_rows or self.rows
        self.d, spread = ALGORITHMS[algorithm]
        rng = np.random.default_rng(0)
        centres = spread * rng.standard_normal((CLUSTERS, self.d), np.float32)
        self._centres = centres[np.argsort(np.linalg.norm(centres - centres[0], axis=1))]
        self.points = self.draw(np.arange(self.rows), seed=1)
        self.lots = rng.permutation(self.rows)
        self.queries = self.draw(np.zeros(batch_sizes(bench)[-1], int), seed=2)
        self._distances = None

    def draw(self, ids, seed):
        """New points in the clusters of these rows."""
        points = np.empty((len(ids), self.d), np.float32)

        def fill(block):
            rng = np.random.default_rng([seed, block.start])
            rng.standard_normal(dtype=np.float32, out=points[block])
            points[block] += self._centres[ids[block] * CLUSTERS // self.rows]

        for_each_block(len(ids), fill)
        return points

    def replace(self, ids, points):
        self.points[ids] = points
        self._distances = None

    def create(self, client, name):
        ids = np.arange(self.rows)
        return client.create_index(
            self.points,
            name,
            options=clserve.IndexOptions(algorithm=self.algorithm),
            ids=ids,
            attributes={"lot": self.lots, "place": ids},
        )

    def filter(self, layout, share):
        """A `where`, and whether it keeps each row."""
        count = round(share * self.rows)
        first = self.rows - count if layout == "clustered far" else 0
        values = self.lots if layout == "scattered" else np.arange(self.rows)
        where = {"lot" if layout == "scattered" else "place": {"$gte": first, "$lt": first + count}}
        return where, (values >= first) & (values < first + count)

    def distances(self):
        """From each query that is checked to every row."""

        def measure(block):
            offsets = (self.points[block] - query for query in self.queries[:CHECKED_QUERIES])
            return np.sqrt([np.einsum("ij,ij->i", rows, rows) for rows in offsets])

        if self._distances is None:
            self._distances = np.hstack(for_each_block(self.rows, measure))
        return self._distances

    def check(self, case, found, kept):
        """The neighbours are among the rows that are kept, and as near as the nearest of those."""
        for ids, distances in zip(found.indices, self.distances(), strict=False):
            nearest = np.partition(np.append(distances[kept], [np.inf] * K), K - 1)[:K]
            measured = np.where((ids >= 0) & kept[ids], distances[ids], np.inf)
            np.testing.assert_allclose(measured, np.sort(nearest), rtol=ROUNDING, err_msg=case)


def batch_sizes(bench):
    return [1, 16 if bench.quick else 10_240 if bench.gpu else 256]


def title(algorithm, queries, what):
    return f"{algorithm}, {queries:,} {'query' if queries == 1 else 'queries'}, {what}"


def rate(bench, index, queries, wheres=None):
    """Each call takes the next of `wheres`."""
    wheres = wheres or itertools.repeat(None)
    return len(queries) / bench.wall(
        lambda: bench.client.knn(index, queries, K, where=next(wheres)), warm_up=2
    )


def faiss_rate(bench, data, queries, kept):
    import faiss

    if not hasattr(data, "flat"):
        data.flat = faiss.IndexFlatL2(data.d)
        data.flat.add(data.points)
    bits = np.packbits(kept, bitorder="little")
    selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
    parameters = faiss.SearchParameters(sel=selector)
    some = queries[:FAISS_QUERIES]
    seconds = bench.wall(lambda: data.flat.search(some, K, params=parameters), warm_up=0, runs=1)
    return len(some) / seconds


def filter_cases(bench, algorithm):
    for queries, layout, share in itertools.product(batch_sizes(bench), LAYOUTS, SHARES):
        case = title(algorithm, queries, f"filter keeps {100 * share:g}%, {layout}")
        if bench.wants(case):
            yield case, queries, layout, share


def run_filters(bench, data):
    novelty = itertools.count(1)
    for case, count, layout, share in filter_cases(bench, data.algorithm):
        queries, (where, kept) = data.queries[:count], data.filter(layout, share)
        data.check(case, bench.client.knn(data.index, queries, K, where=where), kept)
        # Timed anew beside each case, so that a change in the machine's load spoils no ratio.
        plain = rate(bench, data.index, queries)
        ours = rate(bench, data.index, queries, itertools.repeat(where))
        # The server remembers the rows of a filter. These keep the same rows in other words.
        [(name, tests)] = where.items()
        unseen = rate(bench, data.index, queries, ({name: tests | {"$gt": -n}} for n in novelty))
        bench.report(
            case,
            "queries/s",
            ours,
            peers={"Faiss": lambda q=queries, k=kept: faiss_rate(bench, data, q, k)},
            target=plain * (FEW_ROWS_TARGET if share <= FEW_ROWS else TARGET),
            note=f"{ours / plain:.2f}x; {unseen / plain:.2f}x with a new filter in each call",
        )


def replace_a_tenth(bench, data, measure):
    """Returns what `measure()` gives half way through, and the seconds of a write meanwhile."""
    ids = np.random.default_rng(1).permutation(np.flatnonzero(data.lots < data.rows // 10))
    points = data.draw(ids, seed=3)
    data.replace(ids, points)
    rows = {"points": points, "ids": ids, "lot": data.lots[ids], "place": ids}
    arrays = {name: of.reshape(-1, ROWS_IN_WRITE, *of.shape[1:]) for name, of in rows.items()}
    first_half, second_half = np.array_split(np.arange(len(arrays["ids"])), 2)
    with tempfile.TemporaryDirectory() as folder:
        writer = BatchWriter(bench.server.address, NAME, folder, arrays)
        writer.write(first_half, WRITERS)
        with writer.writing(second_half):
            figures = measure()
        writer.write(second_half[writer.written :], WRITERS)
    return figures, writer.seconds


def change_cases(bench, algorithm):
    moments = "while a tenth of the rows is replaced", "after a tenth of the rows was replaced"
    cases = [[title(algorithm, count, when) for when in moments] for count in batch_sizes(bench)]
    return cases if bench.wants(*itertools.chain(*cases)) else []


def run_changes(bench, data, cases):
    batches = [data.queries[:count] for count in batch_sizes(bench)]
    during, write_seconds = replace_a_tenth(
        bench, data, lambda: [rate(bench, data.index, queries) for queries in batches]
    )
    # Another client's last write is sure to be seen only after a second.
    time.sleep(1)
    after = [rate(bench, data.index, queries) for queries in batches]
    state = bench.client.get_index(data.index)
    notes = (
        f"a write takes {1e3 * write_seconds:.2f} ms",
        f"{state.segments} segments, {state.dead_rows:,} deleted rows",
    )
    data.check(
        cases[-1][-1], bench.client.knn(data.index, data.queries, K), np.ones(data.rows, bool)
    )
    fresh = data.create(bench.client, "")
    for queries, pair, *figures in zip(batches, cases, during, after, strict=True):
        plain = rate(bench, fresh, queries)
        for case, ours, note in zip(pair, figures, notes, strict=True):
            bench.report(
                case, "queries/s", ours, target=TARGET * plain, note=f"{ours / plain:.2f}x; {note}"
            )
    fresh.release()


def run(bench):
    for algorithm in ALGORITHMS:
        changes = change_cases(bench, algorithm)
        if not changes and not any(filter_cases(bench, algorithm)):
            continue
        data = Data(bench, algorithm)
        data.index = data.create(bench.client, NAME)
        try:
            run_filters(bench, data)
            if changes:
                run_changes(bench, data, changes)
        finally:
            bench.client.delete_index(data.index)
