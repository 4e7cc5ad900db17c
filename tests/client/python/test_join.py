"""The parts of a join that run without Ray."""

import numpy as np
import pyarrow as pa
import pytest

import clserve
from clserve import _join


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_sums_come_beside_the_same_distances(client, metric):
    points, queries = np.random.default_rng(1).random((2, 50, 3), np.float32)
    options = clserve.IndexOptions(metric=metric)
    plain = client.knn(points, queries, 60, options=options)
    found = client.knn(client.create_index(points, options=options), queries, 60, return_sums=True)
    assert plain.sums is None
    np.testing.assert_array_equal(found.indices, plain.indices)
    np.testing.assert_array_equal(found.distances, plain.distances)
    report = {"euclidean": np.sqrt, "cosine": lambda sums: sums / 2, "inner_product": np.negative}
    np.testing.assert_array_equal(report[metric](found.sums), plain.distances)


def test_shards_merge_by_sums_and_then_by_order(client):
    def search(vectors, ids):
        table = pa.table({"v": pa.array(vectors, pa.list_(pa.float32())), "id": ids})
        return _join.search_shard(client, [table], np.float32([[0, 0]]), 4, ("v", "id"), None)

    # The sums 1 + 2^-23 and 1 have the same rounded root.
    first, second = search([[1, 2**-11.5]], [30]), search([[1, 0], [2**-11.5, 1]], [20, 10])
    assert first.sums[0, 0] > second.sums[0, 0]
    assert _join.as_table([7], _join.merge(first, second)).to_pylist() == [
        {"id": 7, "neighbors": [20, 30, 10, -1], "distances": [1, 1, 1, np.inf]}
    ]


def test_shards_are_even_whatever_the_blocks():
    assert _join.cut_evenly([7, 0, 2], 3) == [[(0, 0, 3)], [(0, 3, 3)], [(0, 6, 1), (2, 0, 2)]]
    assert _join.cut_evenly([1, 1], 5) == [[(0, 0, 1)], [(1, 0, 1)]]
    assert _join.cut_evenly([0], 0) == []


def test_shards_of_packed_bits_keep_their_type(client):
    table = pa.table({"v": pa.array([[240, 0], [1, 2]], pa.list_(pa.uint8())), "id": ["a", "b"]})
    options = clserve.IndexOptions(metric="hamming")
    found = _join.search_shard(client, [table], np.uint8([[0, 0]]), 2, ("v", "id"), options)
    assert (found.ids.to_pylist(), found.distances.tolist()) == (["b", "a"], [[2, 4]])
