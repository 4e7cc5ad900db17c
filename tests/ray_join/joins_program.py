"""Joins on three Ray nodes, compared with one server. Only test_ray_join.py may start it."""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

HOME = Path.home()
assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must have no network"
assert (HOME / "ray_bootstrap_config.yaml").exists()
assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"

import numpy as np  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

import clserve  # noqa: E402
import clserve.ray  # noqa: E402

OBJECT_STORE_BYTES = 80 << 20


def write_parquet(name, vectors, ids, files):
    folder = HOME / name
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(vectors)), files)):
        lists = pa.FixedSizeListArray.from_arrays(vectors[rows].ravel(), vectors.shape[1])
        pq.write_table(
            pa.table({"vector": lists, "id": ids[rows]}), folder / f"{number:03}.parquet"
        )
    return ray.data.read_parquet(str(folder))


def runs_a_server(node):
    """Whether one of the node's workers has started clserved."""
    parents, servers = {}, []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, (name, _, rest) = stat.parent.name, stat.read_text().rpartition(")")
            parents[pid] = rest.split()[1]
            servers += [pid] * name.endswith("(clserved")
    raylet = str(node.all_processes["raylet"][0].process.pid)
    return any(parents.get(parents[pid]) == raylet for pid in servers)


def join_parquet_while_a_node_dies(cluster, victim):
    random = np.random.default_rng(1)
    # Each point comes twice, in different shards.
    points = np.tile(random.random((12_000, 1024), np.float32), (2, 1))
    queries = random.random((22_000, 1024), np.float32)
    assert min(points.nbytes, queries.nbytes) > OBJECT_STORE_BYTES
    ids = random.permutation(len(points))
    point_files = write_parquet("points", points, ids, files=3)
    query_files = write_parquet("queries", queries, np.arange(len(queries)), files=3)
    killed = threading.Event()

    def kill_in_a_search():
        while not runs_a_server(victim):
            time.sleep(0.05)
        cluster.remove_node(victim, allow_graceful=False)
        killed.set()

    threading.Thread(target=kill_in_a_search, daemon=True).start()
    sizes = {"shard_bytes": 40 << 20, "batch_bytes": 40 << 20}
    joined = clserve.ray.knn_join(point_files, query_files, k=5, **sizes)
    assert killed.is_set()
    joined.write_parquet(str(HOME / "result"))

    result = pq.read_table(HOME / "result").sort_by("id").to_pydict()
    assert result["id"] == list(range(len(queries)))
    with clserve.local() as client:
        rows, distances = client.knn(points, queries[::7], 5)
        assert result["neighbors"][::7] == ids[rows].tolist()
        assert result["distances"][::7] == distances.tolist()


def dataset(vectors, ids):
    rows = [{"v": np.float32(v), "key": key} for v, key in zip(vectors, ids, strict=True)]
    return ray.data.from_items(rows, override_num_blocks=len(rows))


def join_tensors_with_string_ids():
    joined = clserve.ray.knn_join(
        dataset([[2, 0], [7, 0]], ["two", "seven"]),
        dataset([[1, 0]], ["query"]),
        k=3,
        column="v",
        id_column="key",
        options=clserve.IndexOptions(metric="inner_product"),
    )
    [row] = joined.take_all()
    assert (row["id"], list(row["neighbors"])) == ("query", ["seven", "two", None]), row
    assert list(row["distances"]) == [7, 2, -np.inf], row


def join_bad_and_empty_queries():
    points, columns = dataset([[2, 0]], ["two"]), {"column": "v", "id_column": "key"}
    assert clserve.ray.knn_join(points, points.limit(0), 1, **columns).count() == 0
    for queries, message in [
        (dataset([[np.nan, 0]], ["bad"]), "row 0"),
        (ray.data.range(1), "queries has the columns"),
    ]:
        try:
            clserve.ray.knn_join(points, queries, 1, **columns)
        except (ValueError, clserve.InvalidArgumentError) as error:
            assert message in str(error), error
        else:
            raise AssertionError(f"no error that says {message!r}")


def main():
    node = {"num_cpus": 1, "object_store_memory": OBJECT_STORE_BYTES}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    victim, _ = cluster.add_node(**node), cluster.add_node(**node)
    ray.init(address=cluster.address)
    join_parquet_while_a_node_dies(cluster, victim)
    join_tensors_with_string_ids()
    join_bad_and_empty_queries()
    assert not ray.data.DataContext.get_current().execution_options.preserve_order
    # In this order, or the driver takes the end of its nodes for a failure.
    ray.shutdown()
    cluster.shutdown()
    print("all joins are right")


main()
