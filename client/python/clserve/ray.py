"""Exact k-NN joins of Ray Datasets. It needs `clserve[ray]`, and clserved on every node.

The points are cut into shards, and the queries into batches. Each pair of a shard and a batch is a
task with a private server. Tasks keep no state, so Ray can run any of them again on any node.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
import ray.data

from . import _join
from ._arrays import whole_number
from ._local import local
from ._options import IndexOptions, encode_index_options
from ._wire import HostArray

__all__ = ["knn_join"]

# While one batch is searched, the next is read and the last is merged.
_BATCHES_AT_ONCE = 2
# What a merge holds for each neighbour: two sets of ids, sums and distances, and their order.
_MERGE_BYTES = 100


@dataclass(frozen=True)
class _Search:
    k: int
    column: str
    id_column: str
    options: IndexOptions | None
    flags: tuple[str, ...]


def _search_shard(search: _Search, blocks: list[Any], queries: HostArray) -> _join.Neighbours:
    flags = search.flags
    # Ray hides the GPUs of other tasks from the driver, but none from a task that has no GPU.
    if not ray.get_gpu_ids() and not any(flag.startswith("--devices") for flag in flags):
        flags += ("--devices", "cpu")
    with local(*flags) as client:
        tables = (ray.get(block) for block in blocks)
        columns = search.column, search.id_column
        return _join.search_shard(client, tables, queries, search.k, columns, search.options)


def _join_batch(batch: Any, search: _Search, shards: list[list[Any]], resources: Any) -> Any:
    queries = ray.put(_join.vectors_of(batch, search.column))
    task = ray.remote(max_retries=-1, scheduling_strategy="SPREAD", **resources)(_search_shard)
    pending = [task.remote(search, blocks, queries) for blocks in shards]

    def results() -> Iterator[_join.Neighbours]:
        while pending:
            yield ray.get(pending.pop(0))

    return _join.as_table(batch.column(search.id_column), functools.reduce(_join.merge, results()))


def _servers() -> tuple[int, dict[str, float]]:
    """How many servers the cluster can run at once, and the resources that each takes."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus := int(sum(node.get("GPU", 0) for node in nodes)):
        return gpus, {"num_gpus": 1}
    # A server on a CPU uses all its cores.
    cores = [node["CPU"] for node in nodes if node.get("CPU")] or [1]
    return len(cores), {"num_cpus": min(cores)}


def _cut_into_shards(points: Any, least: int, shard_bytes: int) -> list[list[Any]]:
    """The blocks that have rows, in order, as lists of about equal size."""
    sizes = ray.remote(max_retries=-1)(lambda block: block.nbytes if block.num_rows else 0)
    blocks = points.to_arrow_refs()
    block_bytes = ray.get([sizes.remote(block) for block in blocks])
    total = sum(block_bytes)
    count = least * -(-total // (least * shard_bytes))
    shards: dict[int, list[Any]] = {}
    before = 0
    for block, size in zip(blocks, block_bytes, strict=True):
        if size:
            shards.setdefault(before * count // total, []).append(block)
            before += size
    return list(shards.values())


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
    signed integers. This reads the points into Ray's object store, which spills to disk. The
    queries are read and searched as the result is consumed.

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
    for name, dataset in ("points", points), ("queries", queries):
        present = dataset.columns()
        if present and not {column, id_column} <= set(present):
            raise ValueError(
                f"{name} has the columns {present}; it needs {column!r} and {id_column!r}"
            )

    ordered = points.select_columns([column, id_column])
    ordered.context.execution_options.preserve_order = True
    servers, resources = _servers()
    shards = _cut_into_shards(ordered.materialize(), servers, shard_bytes)
    if not shards:
        raise ValueError("points has no rows")
    row_bytes = _join.vectors_of(ray.get(shards[0][0]).slice(0, 1), column).nbytes
    search = _Search(k, column, id_column, options, tuple(map(str, server_flags)))
    return queries.select_columns([column, id_column]).map_batches(
        _join_batch,
        fn_args=(search, shards, resources),
        batch_format="pyarrow",
        batch_size=max(1, batch_bytes // (row_bytes + k * _MERGE_BYTES)),
        compute=ray.data.TaskPoolStrategy(size=_BATCHES_AT_ONCE),
        # It mostly waits, and must not keep a server from the cores.
        num_cpus=0,
    )
