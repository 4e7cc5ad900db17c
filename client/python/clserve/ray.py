"""Exact k-NN joins of Ray Datasets. It needs `clserve[ray]`, and clserved on every node.

The points are cut into shards, and the queries into batches. Each pair of a shard and a batch is a
task with a private server. Tasks keep no state, so Ray can run any of them again on any node.

No task ever waits for Ray: the caller's process submits them all, and each gets its blocks as
arguments, which Ray fetches before it gives the task its cores. A task that waited for a lost block
could hold the very cores, or the room in the object store, that Ray needs to make that block again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from . import _join
from ._arrays import whole_number
from ._local import local
from ._options import IndexOptions, encode_index_options

__all__ = ["knn_join"]

# What a merge holds for each neighbour: two sets of ids, sums and distances, and their order.
_MERGE_BYTES = 100

# The first row and the number of rows, in each of some blocks.
_Spans = list[tuple[int, int]]


@dataclass(frozen=True)
class _Search:
    k: int
    column: str
    id_column: str
    options: IndexOptions | None
    flags: tuple[str, ...]


@dataclass(frozen=True)
class _Rows:
    """Consecutive rows of a dataset: references to some blocks, and their spans."""

    blocks: list[Any]
    spans: _Spans


def _slices(spans: _Spans, blocks: Sequence[Any]) -> list[Any]:
    return [block.slice(*span) for block, span in zip(blocks, spans, strict=True)]


class _Blocks:
    """Some columns of a dataset, read in order into the object store."""

    def __init__(self, dataset: ray.data.Dataset, name: str, columns: list[str]) -> None:
        present = dataset.columns()
        if present and not set(columns) <= set(present):
            raise ValueError(f"{name} has the columns {present}; it needs {columns}")
        ordered = dataset.select_columns(columns)
        ordered.context.execution_options.preserve_order = True
        self._blocks = ordered.materialize().to_arrow_refs()
        measure = _task(lambda block: (block.num_rows, block.nbytes))
        sizes = ray.get([measure.remote(block) for block in self._blocks])
        self._block_rows = [rows for rows, _ in sizes]
        self.rows = sum(self._block_rows)
        self.bytes = sum(size for _, size in sizes)

    def cut(self, count: int) -> list[_Rows]:
        return [
            _Rows(
                [self._blocks[block] for block, _, _ in piece],
                [(first, length) for _, first, length in piece],
            )
            for piece in _join.cut_evenly(self._block_rows, count)
        ]


def _task(function: Any, **options: Any) -> Any:
    """Ray runs it again however often its worker or its node is lost, but not if it raises."""
    return ray.remote(max_retries=-1, **options)(function)


def _search_shard(
    search: _Search, shard: _Spans, batch: _Spans, *blocks: Any
) -> tuple[_join.Neighbours, None]:
    """`shard` and `batch` are spans, and `blocks` are those of the one and then of the other.

    The caller fetches only the second result, None, to learn that the task has succeeded.
    """
    flags = search.flags
    # Ray hides the GPUs of other tasks from the driver, but none from a task that has no GPU. A
    # task whose GPU is out of OpenCL's reach should fail, and not take hours on the CPU.
    if not any(flag.startswith("--devices") for flag in flags):
        flags += ("--devices", "gpu" if ray.get_gpu_ids() else "cpu")
    tables = _slices(shard, blocks[: len(shard)])
    asked = pa.concat_tables(_slices(batch, blocks[len(shard) :]))
    queries = _join.vectors_of(asked, search.column)
    with local(*flags) as client:
        columns = search.column, search.id_column
        return _join.search_shard(client, tables, queries, search.k, columns, search.options), None


def _result_of(search: _Search, found: _join.Neighbours, batch: _Spans, *blocks: Any) -> Any:
    ids = pa.concat_tables(_slices(batch, blocks)).column(search.id_column)
    return _join.as_table(ids, found)


def _servers() -> tuple[int, dict[str, float]]:
    """How many servers the cluster can run at once, and the resources that each takes."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus := int(sum(node.get("GPU", 0) for node in nodes)):
        return gpus, {"num_gpus": 1}
    # A server on a CPU uses all its cores.
    cores = [node["CPU"] for node in nodes if node.get("CPU")] or [1]
    return len(cores), {"num_cpus": min(cores)}


def _run_searches(
    search: _Search, points: _Blocks, batches: list[_Rows], shard_bytes: int
) -> list[Any]:
    """Returns a reference to each batch's table of results, once the last search has started."""
    servers, resources = _servers()
    shards = points.cut(servers * math.ceil(points.bytes / (servers * shard_bytes)))
    search_shard = _task(_search_shard, num_returns=2, scheduling_strategy="SPREAD", **resources)
    # These are short, and must not wait for cores behind the servers.
    merge, result_of = _task(_join.merge, num_cpus=0), _task(_result_of, num_cpus=0)
    running: list[Any] = []
    tables = []
    for batch in batches:
        best = None
        for shard in shards:
            if len(running) == servers:
                ended, running = ray.wait(running)
                ray.get(ended)
            found, outcome = search_shard.remote(
                search, shard.spans, batch.spans, *shard.blocks, *batch.blocks
            )
            running.append(outcome)
            best = found if best is None else merge.remote(best, found)
        tables.append(result_of.remote(search, best, batch.spans, *batch.blocks))
    return tables


def knn_join(
    points: ray.data.Dataset,
    queries: ray.data.Dataset,
    k: int,
    *,
    column: str = "vector",
    id_column: str = "id",
    options: IndexOptions | None = None,
    server_flags: Sequence[object] = (),
    shard_bytes: int = 2 << 30,
    batch_bytes: int = 1 << 30,
) -> ray.data.Dataset:
    """The exact `k` nearest of `points` for each row of `queries`, as one server would find them.

    The result has `id`, which is the query's, `neighbors` and `distances`. Among equal points, the
    earlier row of `points` comes first. A place with no neighbour has -1, or null if ids are not
    signed integers. This returns when the join is done. Both datasets and the result lie in Ray's
    object store, which spills to disk.

    Args:
        column, id_column: those of both datasets that have the vectors and the ids.
        server_flags: for each clserved, such as `["--host-memory", "16GiB"]`.
        shard_bytes: about the most points that one server holds.
        batch_bytes: about the most that a batch of queries takes, with its results. Each batch
            loads every shard again, so larger ones are faster.
    """
    k = whole_number(k, "k")
    if min(k, shard_bytes, batch_bytes) < 1:
        raise ValueError("k, shard_bytes and batch_bytes must each be at least 1")
    encode_index_options(options)
    asked = _Blocks(queries, "queries", [column, id_column])
    searched = _Blocks(points, "points", [column, id_column])
    if searched.rows == 0:
        raise ValueError("points has no rows")
    if asked.rows == 0:
        return ray.data.from_items([])
    batches = asked.cut(math.ceil((asked.bytes + asked.rows * k * _MERGE_BYTES) / batch_bytes))
    search = _Search(k, column, id_column, options, tuple(map(str, server_flags)))
    return ray.data.from_arrow_refs(_run_searches(search, searched, batches, shard_bytes))
