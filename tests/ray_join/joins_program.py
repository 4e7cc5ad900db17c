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
    # More than a node's object store holds. Each point comes twice, in different shards.
    points = np.tile(random.random((100_000, 128), np.float32), (2, 1))
    assert points.nbytes > OBJECT_STORE_BYTES
    queries = random.random((3000, 128), np.float32)
    ids = random.permutation(len(points))
    joined = clserve.ray.knn_join(
        write_parquet("points", points, ids, files=12),
        write_parquet("queries", queries, np.arange(len(queries)), files=3),
        k=5,
        shard_bytes=20 << 20,
        batch_bytes=1 << 20,
    )

    killed = threading.Event()

    def kill_in_a_search():
        while not runs_a_server(victim):
            time.sleep(0.05)
        cluster.remove_node(victim, allow_graceful=False)
        killed.set()

    threading.Thread(target=kill_in_a_search, daemon=True).start()
    joined.write_parquet(str(HOME / "result"))
    assert killed.is_set()

    result = pq.read_table(HOME / "result").sort_by("id").to_pydict()
    with clserve.local() as client:
        rows, distances = client.knn(points, queries, 5)
        assert result["id"] == list(range(len(queries)))
        assert result["neighbors"] == ids[rows].tolist()
        assert result["distances"] == distances.tolist()


def join_tensors_with_string_ids():
    def dataset(vectors, ids):
        rows = [{"v": np.float32(v), "key": key} for v, key in zip(vectors, ids, strict=True)]
        return ray.data.from_items(rows, override_num_blocks=len(rows))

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


def main():
    node = {"num_cpus": 1, "object_store_memory": OBJECT_STORE_BYTES}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    victim, _ = cluster.add_node(**node), cluster.add_node(**node)
    ray.init(address=cluster.address)
    join_parquet_while_a_node_dies(cluster, victim)
    join_tensors_with_string_ids()
    assert not ray.data.DataContext.get_current().execution_options.preserve_order
    print("all joins are right")


main()
