"""Making, describing, listing and deleting indexes."""

import gc
import io
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import clserve

POINTS = np.float32([[0], [1], [2], [3]])


@pytest.fixture
def name(client, request):
    """A name for an index. Whatever starts with it is deleted after the test."""
    prefix = f"python-{request.node.originalname}"
    yield prefix
    for index in client.list_indexes(prefix=prefix):
        client.delete_index(index)


def ids_in_order(client, index):
    return client.knn(index, [[0]], index.rows).indices[0].tolist()


@pytest.mark.parametrize(
    "ids",
    [
        [2**63 - 1, 5, 6, 7],
        np.uint64([2**63 - 1, 5, 6, 7]),
        np.array([4, 5, 6, 7], ">u2"),
        pd.Series([2**53 + 1, 5, 6, 7], dtype="UInt64"),
        pa.array([4, 5, 6, 7], pa.int8()),
    ],
    ids=lambda ids: str(getattr(ids, "dtype", type(ids).__name__)),
)
def test_any_integer_ids_that_fit(client, ids):
    expected = np.asarray(ids).tolist()
    for given in ids, client.upload(ids):
        assert ids_in_order(client, client.create_index(POINTS, ids=given)) == expected


@pytest.mark.parametrize(
    ("ids", "message"),
    [([2**63, 1, 2, 3], "does not fit int64"), (POINTS[:, 0], "float32"), ([*"abc", 1], "1 among")],
)
def test_other_ids_are_refused(client, ids, message):
    with pytest.raises(clserve.ConversionError, match=f"^ids .*{message}"):
        client.create_index(POINTS, ids=ids)


def test_queries_are_not_rounded_to_the_points_type(client):
    points, queries = np.float32([[5e6, 0], [5e6 + 1, 0]]), [[5e6 + 0.7, 0]]
    estimator = clserve.NearestNeighbors(2, float_type="float", target=client).fit(points)
    for indices, distances in client.knn(points, queries, 2), estimator.kneighbors(queries)[::-1]:
        assert indices.tolist() == [[1, 0]]
        assert_array_equal(distances, np.float32([[0.3, 0.7]]), strict=True)


def test_get_index_says_what_it_is_and_where(client, name):
    made = client.create_index(POINTS, name, options=clserve.IndexOptions("squared_euclidean"))
    found = client.knn(name, [[0]], 1)
    index = client.get_index(name)
    assert index == made
    assert (index.rows, index.generation) == (4, found.generation)
    assert index.options.metric == "squared_euclidean"
    assert index.disk_bytes >= POINTS.nbytes
    [residence] = index.residences
    assert (residence.device, residence.searchable_rows) == (found.execution.device, 4)
    assert residence.bytes > 0
    with pytest.raises(clserve.NotFoundError):
        client.get_index(f"{name}-absent")


def test_describing_an_unnamed_index_leaves_it_alive(client):
    index = client.create_index(POINTS)
    assert client.get_index(index.name).rows == 4
    index = client.get_index(index)
    gc.collect()
    assert index.name in client._session.leases._held
    assert ids_in_order(client, index) == [0, 1, 2, 3]


def test_places_with_no_neighbour(client, name):
    empty = client.create_index(np.empty((0, 1), np.float32), name, ids=[])
    assert (empty.rows, empty.dimensions) == (0, 1)
    assert client.knn(empty, [[0]], 2).indices.tolist() == [[-1, -1]]
    indices, distances = client.knn(POINTS[:1], [[1]], 2)
    assert (indices.tolist(), distances.tolist()) == ([[0, -1]], [[1, np.inf]])


def test_if_generation(client, name):
    first = client.create_index(POINTS, name, if_generation=0)
    second = client.create_index(POINTS[:2], name, replace=True, if_generation=first.generation)
    with pytest.raises(clserve.AbortedError):
        client.create_index(POINTS, name, replace=True, if_generation=first.generation)
    with pytest.raises(clserve.AbortedError):
        client.delete_index(name, if_generation=first.generation)
    assert client.get_index(name) == second
    client.delete_index(name, if_generation=second.generation)
    assert client.list_indexes(prefix=name) == []


def test_replacing_never_changes_the_metric_unasked(client, name):
    client.create_index(POINTS + 1, name, options=clserve.IndexOptions("cosine"))
    for options in None, clserve.IndexOptions(algorithm="brute_force"):
        with pytest.raises(clserve.Error, match=r"(?i)cosine"):
            client.create_index(POINTS, name, options=options, replace=True)
    index = client.create_index(
        POINTS, name, options=clserve.IndexOptions("euclidean"), replace=True
    )
    assert index.options.metric == clserve.IndexOptions().metric == "euclidean"


def test_listing_by_prefix(client, name):
    for suffix in "a.2", "b.1", "a.1":
        client.create_index(POINTS, name + suffix)
    listed = client.list_indexes(prefix=f"{name}a.")
    assert [index.name for index in listed] == [f"{name}a.1", f"{name}a.2"]


@pytest.mark.parametrize("make_ids", [list, lambda ids: iter([ids[:1], [], ids[1:]])])
def test_batches_with_ids(client, name, make_ids):
    batches = iter([POINTS[:1], POINTS[:0], POINTS[1:].tolist()])
    index = client.create_index(batches, name, ids=make_ids([9, 8, 7, 6]))
    assert (index.dtype, ids_in_order(client, index)) == (np.float32, [9, 8, 7, 6])


def test_batches_are_not_kept(client):
    made = []

    def batches():
        for row in range(20):
            assert sum(batch() is not None for batch in made) <= 3
            batch = np.full((1, 1), row, np.float32)
            made.append(weakref.ref(batch))
            yield batch

    assert ids_in_order(client, client.create_index(batches())) == list(range(20))


def test_batches_from_readers_are_matched_by_name(client):
    frames = iter([pd.DataFrame({"x": [0], "y": [9]}), pd.DataFrame({"y": [9], "x": [1]})])
    csv = pd.read_csv(io.StringIO("x,y\n0,9\n1,9\n"), chunksize=1)
    arrow = pa.table({"x": [0, 1], "y": [9, 9]}).to_reader(1)
    for reader in frames, csv, arrow:
        index = client.create_index(reader)
        assert index.columns == ("x", "y")
        assert client.knn(index, [[0, 9]], 2).distances.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("batches", "ids", "message"),
    [
        ([], None, "no batches"),
        ([[[1]], [[0.5]]], None, "batch 1 of points has float64 values"),
        ([[[1]], [[1, 2]]], None, "batch 1"),
        ([pa.table({"x": [1]}), pa.table({"y": [1]})], None, r"columns \['y'\]"),
        ([[[1]], [[2]]], [1], "1 ids, and more points"),
        ([[[1]], [[2]]], [1, 2, 3], "3 ids, but only 2 points"),
        ([[[1]], [[2]]], iter([[1]]), "ids ends at batch 1"),
        ([[[1]]], iter([[1], [2]]), "more batches than points"),
    ],
)
def test_a_bad_batch_leaves_the_old_index(client, name, batches, ids, message):
    old = client.create_index(POINTS, name)
    with pytest.raises(ValueError, match=message):
        client.create_index(iter(batches), name, ids=ids, replace=True)
    assert client.get_index(name) == old


@pytest.mark.parametrize("index_name", ["", "named"])
def test_points_whose_upload_fills_the_device_become_an_index(start_server, index_name):
    server = start_server("--device-memory=32MiB", "--host-memory=64MiB")
    points = np.random.default_rng(0).random((28 * 4096, 64), np.float32)
    with clserve.Client(server.address, timeout=120) as client:
        index = client.create_index(points, index_name, transport="stream")
        assert client.knn(index, points[-1:], 1).indices.tolist() == [[len(points) - 1]]
