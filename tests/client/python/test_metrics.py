"""The metrics' values against SciPy's and scikit-learn's, their refusals, and stored options."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import clserve
from clserve import IndexOptions

DEGREES = IndexOptions("haversine", degrees=True)


def normal(*shapes):
    random = np.random.default_rng(15)
    return [random.standard_normal(shape) for shape in shapes]


def assert_nearest(found, all_distances, **tolerances):
    k = found.indices.shape[1]
    assert_array_equal(found.indices, np.argsort(all_distances, axis=1, kind="stable")[:, :k])
    assert_allclose(found.distances, np.sort(all_distances, axis=1)[:, :k], **tolerances)


@pytest.mark.parametrize(
    ("metric", "indices", "distances"),
    [("chebyshev", [0, 1], [3, 4]), ("manhattan", [1, 0], [4, 6])],
)
def test_a_tree_bounds_its_boxes_in_the_index_metric(client, metric, indices, distances):
    options = IndexOptions(metric, "kd_tree", leaf_size=1)
    found = client.knn(np.float32([[3, 3], [4, 0]]), np.float32([[0, 0]]), 2, options=options)
    assert (found.indices.tolist(), found.distances.tolist()) == ([indices], [distances])


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 40, np.inf])
def test_minkowski_is_scipys(client, p):
    points, queries = normal((300, 40), (3, 40))
    found = client.knn(points, queries, 5, options=IndexOptions("minkowski", p=p))
    assert_nearest(found, cdist(queries, points, "minkowski", p=p), rtol=1e-14)


def test_a_high_power_neither_overflows_nor_vanishes(client):
    points = [[1e200, 1e200], [2e-200, 0], [1e-200, 1e-200]]
    found = client.knn(points, [[0.0, 0.0]], 3, options=IndexOptions("minkowski", p=1000))
    assert found.indices.tolist() == [[2, 1, 0]]
    assert_allclose(found.distances, [[2**0.001 * 1e-200, 2e-200, 2**0.001 * 1e200]], rtol=1e-15)


@pytest.mark.parametrize(("p", "box"), [(2, 3.0), (1, np.array([0.7, 0, 5]))])
def test_a_periodic_box_is_scipys_and_wraps_what_is_outside(client, p, box):
    points, queries = normal((500, 3), (20, 3))
    lengths = np.broadcast_to(box, 3)
    inside = np.where(lengths > 0, points % np.where(lengths > 0, lengths, 1), points)
    distances, indices = KDTree(inside, boxsize=box).query(queries, 7, p=p)
    options = IndexOptions("minkowski", "kd_tree", p=p, box=box)
    found = client.knn(points, queries, 7, options=options)
    assert_array_equal(found.indices, indices)
    assert_allclose(found.distances, distances, rtol=1e-13)


def test_wrapping_rounds_nothing(client):
    points = np.array([[-1e-30], [1 - 2**-53], [2**40 + 0.5]])
    found = client.knn(points, [[0.0]], 3, options=IndexOptions("manhattan", "kd_tree", box=1))
    assert found.distances.tolist() == [[1e-30, 2**-53, 0.5]]


def test_a_degree_of_longitude_shrinks_with_latitude(client):
    found = client.knn([[60.0, 10], [53, 0]], [[60.0, 0]], 2, options=DEGREES)
    assert found.indices.tolist() == [[0, 1]]
    assert_allclose(found.distances, [[4.99524, 7]], rtol=1e-6)


def test_haversine_is_scikit_learns(client):
    points, queries = (np.arctan(rows) * [1, 4] for rows in normal((400, 2), (10, 2)))
    found = client.knn(points, queries, 400, options=IndexOptions("haversine"))
    assert_nearest(found, haversine_distances(queries, points), rtol=1e-12)


def test_the_poles_the_date_line_and_a_microarcsecond(client):
    tiny = 2.0**-32
    points = [[90, 123], [10, -180], [41 + tiny, 200], [-10, 0]]
    found = client.knn(points, [[90, 0], [10, 180], [41, -160]], 4, options=DEGREES)
    assert found.indices[:, 0].tolist() == [0, 1, 2]
    assert_allclose(found.distances[:, 0], [0, 0, tiny], rtol=0, atol=3e-14)
    assert found.distances[1, 3] == pytest.approx(180, abs=3e-6)


@pytest.mark.parametrize("transport", ["inline", "shared"])
def test_float32_angles_get_float64_distances(client, transport):
    poles = np.tile(np.float32([[np.pi / 2, 0], [0, 0]]), (5000, 1))
    index = client.create_index(poles[:2], options=IndexOptions("haversine"))
    found = client.knn(index, poles, 2, transport=transport)
    assert found.distances.dtype == np.float64
    assert_allclose(found.distances, np.tile([0, np.pi / 2], (10000, 1)), rtol=1e-7)


def test_hamming_counts_bits(client):
    options = IndexOptions("hamming")
    found = client.knn(np.uint8([[240, 0], [1, 2]]), np.uint8([[0, 0]]), 2, options=options)
    assert (found.indices.tolist(), found.distances.tolist()) == ([[1, 0]], [[2, 4]])
    points, queries = (rows > 0 for rows in normal((200, 75), (5, 75)))
    found = client.knn(np.packbits(points, 1), np.packbits(queries, 1), 9, options=options)
    assert_nearest(found, np.round(75 * cdist(queries, points, "hamming")), rtol=0)


def test_ids_can_be_left_out_under_every_transform(client):
    points = np.uint8([[1, 1], [2, 2], [4, 5], [9, 15]])
    for options in (DEGREES, IndexOptions("hamming"), IndexOptions(box=64)):
        every = client.knn(points, points[:1], 4, options=options)
        some = client.knn(points, points[:1], 2, options=options, deny_ids=[0, 2])
        assert_array_equal(some.distances[0], every.distances[np.isin(every.indices, [1, 3])])


@pytest.mark.parametrize(
    ("options", "points", "queries", "message"),
    [
        (IndexOptions("minkowski", p=0.5), [[0.0]], None, "p is 0.5"),
        (IndexOptions("minkowski", p=np.nan), [[0.0]], None, "p is nan"),
        (IndexOptions(p=3), [[0.0]], None, "for the MINKOWSKI metric"),
        (IndexOptions(degrees=True), [[0.0, 0]], None, "for the HAVERSINE metric"),
        (DEGREES, [[0.0, 0, 0]], None, "rows of .latitude, longitude"),
        (DEGREES, [[0.0, 0], [90.001, 0]], [[0.0, 0]], "points: row 1 has a latitude beyond 90"),
        (IndexOptions("haversine"), [[0.0, 0]], [[-60.0, 0]], "queries: row 0 .* options.degrees"),
        (DEGREES, [[0.0, 1e10]], None, "longitude beyond"),
        (DEGREES, [[np.inf, 0]], None, "NaN or an infinity"),
        (IndexOptions("hamming"), [[0.0]], None, "points is float64.*packed into uint8"),
        (IndexOptions("hamming"), np.uint8([[0]]), [[0.0]], "queries is float64"),
        (IndexOptions("hamming", "kd_tree"), np.uint8([[0]]), None, "needs BRUTE_FORCE"),
        (IndexOptions("cosine", box=1), [[1.0]], None, "has no periodic box"),
        (IndexOptions("inner_product", box=1), [[1.0]], None, "has no periodic box"),
        (IndexOptions(box=[1, 2]), [[0.0, 0, 0]], None, "box has 2 lengths"),
        (IndexOptions(box=-1), [[0.0]], None, "length of -1"),
        (IndexOptions(box=np.inf), [[0.0]], None, "length of inf"),
        (IndexOptions(box=1), [[0.0]], [[2**53 + 1]], "float64 cannot hold"),
    ],
)
def test_refusals(client, options, points, queries, message):
    with pytest.raises(clserve.InvalidArgumentError, match=message):
        client.knn(points, points if queries is None else queries, 1, options=options)


def test_options_outlast_a_restart_and_only_new_ones_need_format_2(start_server, tmp_path):
    points = np.array([[1.0, 9], [5, 5]])
    made = {
        "plain": IndexOptions("cosine"),
        "manhattan": IndexOptions("manhattan"),
        "sky": DEGREES,
        "cell": IndexOptions("minkowski", p=3, box=(10, 0)),
    }
    first = start_server("--data-dir", tmp_path)
    with clserve.Client(first.address) as client:
        indexes = [client.create_index(points, name, options=made[name]) for name in made]
        before = [client.knn(index, [[9.0, 1]], 2).distances for index in indexes]
    first.stop()
    with clserve.Client(start_server("--data-dir", tmp_path).address) as client:
        for (name, options), distances in zip(made.items(), before, strict=True):
            kept = client.get_index(name).options
            for field in ("metric", "p", "degrees", "box"):
                assert getattr(kept, field) == getattr(options, field)
            assert_array_equal(client.knn(name, [[9.0, 1]], 2).distances, distances)
            (version,) = struct.unpack("<I", (tmp_path / f"{name}.npy").read_bytes()[-20:-16])
            assert version == (1 if name == "plain" else 2)


def test_a_replacement_does_not_lose_its_box_unasked(client):
    client.create_index([[1.0]], "metrics-cell", options=IndexOptions(box=4))
    with pytest.raises(clserve.FailedPreconditionError, match="periodic box"):
        client.create_index([[1.0]], "metrics-cell", replace=True)
    for options in (IndexOptions(box=5), IndexOptions("euclidean")):
        index = client.create_index([[1.0]], "metrics-cell", replace=True, options=options)
        assert index.options.box == options.box
    client.delete_index(index)
