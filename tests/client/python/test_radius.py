"""Radius searches, pair counts, and rows that are their own queries."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from clserve import IndexOptions

ALGORITHMS = ["brute_force", "kd_tree"]


def lists_of(found, field="indices"):
    offsets = np.asarray(found.offsets)
    assert offsets[0] == 0
    return [part.tolist() for part in np.split(np.asarray(getattr(found, field)), offsets[1:-1])]


@pytest.fixture
def grid(rng):
    """Whole numbers, whose squared distances are exact, and many of which tie."""
    return rng.integers(0, 12, (700, 3)).astype("f4"), rng.integers(0, 12, (90, 3)).astype("f4")


def distances_between(points, queries):
    return np.sqrt(((queries[:, None] - points) ** 2).sum(axis=2))


def naive_lists(points, queries, r):
    table = distances_between(points, points if queries is None else queries)
    if queries is None:
        np.fill_diagonal(table, np.nan)
    radii = np.broadcast_to(r, len(table))
    return [
        sorted(np.flatnonzero(row <= radius).tolist(), key=row.__getitem__)
        for row, radius in zip(table, radii, strict=True)
    ]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_radius_is_a_distance_that_would_be_returned(client, algorithm):
    def within(points, r, metric="euclidean"):
        points = np.array(points, float)
        options = IndexOptions(metric, algorithm)
        return lists_of(client.radius(points, points[:1] * 0, r, options=options))[0]

    assert within([[1], [3], [5]], 4) == [0, 1]
    assert within([[1], [3], [5]], 4, "squared_euclidean") == [0]
    root = 1.7320508075688772
    assert root * root < 3
    assert within([[1, 1, 1]], root) == [0]
    assert within([[1, 1, 1]], np.nextafter(root, 0)) == []


def test_an_inner_product_is_at_least_the_radius(client):
    options = IndexOptions("inner_product")
    offsets, indices, distances = client.radius([[1], [3], [-2]], [[1]], 2, options=options)
    assert (offsets.tolist(), indices.tolist(), distances.tolist()) == ([0, 1], [1], [3])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_lists_and_counts_equal_a_plain_scan(client, grid, rng, algorithm):
    points, queries = grid
    index = client.create_index(points, options=IndexOptions(algorithm=algorithm))
    for asked in queries, None:
        rows = len(points if asked is None else asked)
        for r in 0, 2, np.inf, rng.integers(0, 4, rows):
            expected = naive_lists(points, asked, r)
            found = client.radius(index, asked, r)
            assert lists_of(found) == expected
            assert found.algorithm == algorithm
            assert_array_equal(client.radius_counts(index, asked, r), list(map(len, expected)))
            loose = client.radius(index, asked, r, sort=False, distances=False)
            assert loose.distances is None
            assert list(map(sorted, lists_of(loose))) == list(map(sorted, expected))


@pytest.mark.parametrize("transport", ["auto", "inline", "stream", "shared"])
@pytest.mark.parametrize("r", [0.5, np.inf])
def test_lists_of_any_length_travel_every_way(client, grid, transport, r):
    points = grid[0]
    handles = client.server_info().handles
    found = client.radius(points, points, r, transport=transport)
    assert lists_of(found) == naive_lists(points, points, r)
    owners = np.repeat(np.arange(len(points)), np.diff(found.offsets))
    assert_array_equal(found.distances, distances_between(points, points)[owners, found.indices])
    assert client.server_info().handles <= handles


def test_long_lists_come_through_a_proxy(start_proxy, server, other_server, grid):
    with clserve.Client(start_proxy(server, other_server).address) as client:
        assert lists_of(client.radius(grid[0], None, np.inf)) == naive_lists(grid[0], None, np.inf)


def test_inputs_and_results_may_stay_on_the_server(client, grid):
    points, queries = grid
    radii = np.linspace(0, 3, len(queries))
    found = client.radius(*map(client.upload, (points, queries, radii)), keep=True)
    assert all(isinstance(array, clserve.DeviceArray) for array in found)
    assert lists_of(found) == naive_lists(points, queries, radii)
    counts = client.radius_counts(points, None, 2, keep=True)
    assert_array_equal(counts, list(map(len, naive_lists(points, None, 2))))
    assert_array_equal(counts.query_ids, np.arange(len(points)))


def test_a_row_is_left_out_by_identity(client):
    points = np.zeros((4, 1))
    assert client.knn(points, None, 2).indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    assert lists_of(client.radius(points, None, 0)) == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert client.pair_counts(points, None, [-1, 0]).tolist() == [12]
    assert client.pair_counts(points, points, [-1, 0]).tolist() == [16]


def test_own_rows_are_the_live_ones_that_match(client):
    labels = {"ids": list("abcde"), "attributes": {"n": [0, 1, 2, 3, 4], "w": [1, 2, 3, 4, 5.0]}}
    index = client.create_index([[0.0], [1], [2], [4], [8]], **labels)
    client.delete_rows(index, ["b"])
    client.upsert(index, [[5.0]], ["a"], {"n": [0], "w": [0.5]})
    where = {"n": {"$ne": 4}}
    graph = client.knn(index, None, 3, where=where)
    assert graph.query_ids.tolist() == ["c", "d", "a"]
    assert graph.query_indices.tolist() == [2, 3, 5]
    assert graph.ids.tolist() == [["d", "a", None], ["a", "c", None], ["d", "c", None]]
    found = client.radius(index, None, 2, where=where, fetch=["n"])
    assert lists_of(found, "ids") == [["d"], ["a", "c"], ["d"]]
    assert found.attributes["n"].tolist() == [3, 0, 2, 3]
    counts = client.radius_counts(index, None, 2, deny_ids=["e"])
    assert dict(zip(counts.query_ids, counts, strict=True)) == {"c": 1, "d": 2, "a": 1}
    assert type(counts.sum()) is np.int64 and counts[1:].query_ids is None
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        loaded = pickle.loads(pickle.dumps(counts, protocol))
        assert dict(zip(loaded.query_ids, loaded, strict=True)) == {"c": 1, "d": 2, "a": 1}
        assert loaded.query_indices.tolist() == [2, 3, 5]
    pairs = client.pair_counts(index, None, [0, 1, 2, 9], allow_ids=["a", "c", "d"], weights="w")
    assert pairs.tolist() == [2 * 4 * 0.5, 2 * 3 * 4, 2 * 3 * 0.5]


def test_nothing_to_search_or_to_ask(client):
    none, one = np.empty((0, 2)), np.ones((1, 2))
    assert client.radius(none, one, 1).offsets.tolist() == [0, 0]
    assert client.radius(one, none, 1).offsets.tolist() == [0]
    assert client.radius(none, None, 1).query_ids.tolist() == []
    assert client.knn(none, None, 3).indices.shape == (0, 3)
    assert client.knn(one, None, 1).indices.tolist() == [[-1]]
    assert client.pair_counts(none, one, [0, 1]).tolist() == [0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_pair_counts_equal_a_plain_scan(client, grid, rng, algorithm):
    points, queries = grid
    edges, options = [-np.inf, 0, 1, 2.5, 5, np.inf], IndexOptions(algorithm=algorithm)
    bins = np.searchsorted(edges, distances_between(points, queries).ravel()) - 1
    counts = client.pair_counts(points, queries, edges, options=options)
    assert_array_equal(counts, np.bincount(bins), strict=True)
    of_points, of_queries = rng.integers(-5, 9, len(points)), rng.integers(0, 9, len(queries))
    for weights, products in [
        ((of_points, of_queries), np.outer(of_queries, of_points)),
        ((of_points, None), np.tile(of_points, len(queries))),
        ((None, of_queries), np.repeat(of_queries, len(points))),
    ]:
        sums = client.pair_counts(points, queries, edges, weights=weights, options=options)
        assert_array_equal(sums, np.bincount(bins, products.ravel()), strict=True)


def test_searches_are_steps_of_a_pipeline(client, grid):
    points, queries = grid
    index = client.create_index(points)
    pipeline = clserve.Pipeline()
    _, distances = pipeline.knn(index, None, 4)
    spread = pipeline.histogram(distances[:, -1], [0, 1, 2, 9])
    lists = pipeline.radius(index, pipeline.add(queries, np.float32(1)), 2)
    most = pipeline.reduce(pipeline.radius_counts(index, queries, 2), "max")
    pairs = pipeline.pair_counts(index, queries, [0, 2])
    spread, lists, most, pairs = client.run(pipeline, [spread, lists, most, pairs])
    fourth = np.sort(distances_between(points, points))[:, 4]
    assert_array_equal(spread.counts, np.histogram(fourth, [0, 1, 2, 9])[0], strict=True)
    assert lists_of(lists) == naive_lists(points, queries + 1, 2)
    assert most == max(map(len, naive_lists(points, queries, 2)))
    assert_array_equal(pairs, client.pair_counts(index, queries, [0, 2]))


def test_the_float32_distances_of_one_step_are_the_radii_of_the_next(client):
    points = np.float32([[0], [0.1], [0.3], [0.4]])
    pipeline = clserve.Pipeline()
    _, distances = pipeline.knn(points, None, 2)
    pipeline.radius_counts(points, None, distances[:, -1])
    assert client.run(pipeline).tolist() == [2, 2, 2, 2]


def test_a_bad_row_that_is_its_own_query_is_named_as_a_point(client):
    with pytest.raises(ValueError, match="points: row 2 has a NaN"):
        client.radius_counts([[0], [1], [np.nan]], None, 1, deny_ids=[0])


def test_refusals(client):
    points = np.eye(3)
    for ask, message in [
        (lambda: client.radius(points, points, -1), "radius is -1"),
        (lambda: client.radius(points, points, [1, np.nan, 1]), r"radii\[1\] is nan"),
        (lambda: client.radius(points, points, [1, 2]), "one for each query"),
        (lambda: client.radius(points, points, 2**53 + 1), "float64 cannot hold"),
        (lambda: client.radius(points, None, 1, query_columns=["a"]), "queries is None"),
        (lambda: client.pair_counts(points, points, [1, 0]), "edges"),
        (lambda: client.pair_counts(points, points, 1), "edges has shape"),
        (lambda: client.pair_counts(points, points, [0, 1], weights=[1, 2, 3]), "must be a tuple"),
        (lambda: client.pair_counts(points, None, [0, 1], weights=[1, 2]), "weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
