"""NearestNeighbors, against scikit-learn."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import clserve
import programs
from clserve._replicas import server_id_of
from launcher import ROOT


@pytest.fixture
def data(rng):
    return rng.normal(size=(200, 3)), rng.normal(size=(30, 3))


def assert_same_neighbors(actual, expected):
    assert_allclose(actual[0], expected[0], atol=1e-9)
    assert_array_equal(actual[1], expected[1], strict=True)


@pytest.mark.parametrize("metric", ["minkowski", "sqeuclidean", "cosine", "l1", "chebyshev"])
def test_kneighbors(server, data, metric):
    points, queries = data
    ours = clserve.NearestNeighbors(n_neighbors=5, metric=metric, target=server.address).fit(points)
    theirs = neighbors.NearestNeighbors(n_neighbors=5, metric=metric).fit(points)
    assert_same_neighbors(ours.kneighbors(queries), theirs.kneighbors(queries))
    assert_same_neighbors(ours.kneighbors(), theirs.kneighbors())
    assert_array_equal(
        ours.kneighbors(queries.tolist(), 2, return_distance=False),
        theirs.kneighbors(queries, 2, return_distance=False),
    )


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graph(client, data, mode):
    points, queries = data
    ours = clserve.NearestNeighbors(target=client).fit(points)
    theirs = neighbors.NearestNeighbors().fit(points)
    for X in queries, None:
        expected = theirs.kneighbors_graph(X, mode=mode).toarray()
        assert_allclose(ours.kneighbors_graph(X, mode=mode).toarray(), expected)


def assert_same_lists(ours, theirs):
    for our_list, their_list in zip(ours, theirs, strict=True):
        assert_allclose(our_list, their_list, atol=1e-12)


@pytest.mark.parametrize(
    ("params", "prepare"),
    [
        ({}, np.array),
        ({"p": 3}, np.array),
        ({"metric": "haversine"}, lambda X: X[:, :2] / 4),
        ({"metric": "hamming", "radius": 0.3}, lambda X: np.tile(X, 4)[:, :10] > np.arange(10) / 9),
    ],
)
def test_radius_neighbors(client, data, params, prepare):
    points, queries = map(prepare, data)
    ours = clserve.NearestNeighbors(target=client, **params).fit(points)
    theirs = neighbors.NearestNeighbors(algorithm="brute", **params).fit(points)
    for X in queries, None:
        for found, expected in zip(
            ours.radius_neighbors(X), theirs.radius_neighbors(X), strict=True
        ):
            assert_same_lists(found, expected)
        assert_same_lists(
            ours.radius_neighbors(X, sort_results=True)[0],
            theirs.radius_neighbors(X, sort_results=True)[0],
        )
        assert_allclose(ours.kneighbors(X)[0], theirs.kneighbors(X)[0], atol=1e-12)


def test_hamming_is_only_for_booleans(client):
    with pytest.raises(ValueError, match="takes only booleans"):
        clserve.NearestNeighbors(metric="hamming", target=client).fit(np.eye(3, dtype=np.uint8))


def test_dbscan_on_our_graph_equals_its_own(client, rng):
    points = (rng.normal(size=(1500, 2)) + rng.integers(0, 3, (1500, 2)) * 6).round(2)
    points = np.concatenate([points, points[:100]])
    search = clserve.NearestNeighbors(radius=0.345, target=client).fit(points)
    graph = search.radius_neighbors_graph(points, mode="distance", sort_results=True)
    expected = DBSCAN(0.345).fit(points)
    found = DBSCAN(0.345, metric="precomputed").fit(graph)
    assert expected.labels_.min() == -1 and expected.labels_.max() >= 8
    assert_array_equal(found.labels_, expected.labels_)
    assert_array_equal(found.core_sample_indices_, expected.core_sample_indices_)


def test_duplicates_never_find_themselves(client):
    distances, indices = (
        clserve.NearestNeighbors(2, target=client).fit(np.ones((5, 3))).kneighbors()
    )
    assert_array_equal(indices, [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]])
    assert not distances.any()


def test_bufferkdtree_parameters(client, data):
    points, queries = (array.astype(np.float32).astype(np.float64) for array in data)
    ours = clserve.NearestNeighbors(
        algorithm="buffer_kd_tree",
        tree_depth=3,
        splitting_type="cyclic",
        float_type="float",
        verbose=1,
        target=client,
    )
    distances, indices = ours.fit(points).kneighbors(queries, n_neighbors=4)
    assert distances.dtype == np.float32
    assert_array_equal(indices, neighbors.NearestNeighbors().fit(points).kneighbors(queries, 4)[1])


def test_takes_every_parameter_of_scikit_learn(client, data):
    points, queries = data
    theirs = neighbors.NearestNeighbors(radius=0.01).fit(points)
    ours = clserve.NearestNeighbors(**theirs.get_params(), target=client).fit(points)
    assert_same_neighbors(ours.kneighbors(queries), theirs.kneighbors(queries))
    with pytest.raises(ValueError, match=r"metric_params has \['w'\]"):
        ours.set_params(metric_params={"w": [1, 2, 3]}).fit(points)


def test_feeds_a_precomputed_classifier(client, data):
    points, queries = data
    labels = points[:, 0] * points[:, 1] > 0
    pipeline = make_pipeline(
        clserve.NearestNeighbors(target=client),
        neighbors.KNeighborsClassifier(metric="precomputed"),
    )
    grid = {"kneighborsclassifier__n_neighbors": [1, 5]}
    ours = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(points, labels)
    theirs = GridSearchCV(neighbors.KNeighborsClassifier(), {"n_neighbors": [1, 5]}, cv=2)
    theirs.fit(points, labels)
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(ours.predict_proba(queries), theirs.predict_proba(queries))


def test_pickles_and_clones(server, data):
    points, queries = data
    fitted = clserve.NearestNeighbors(3, target=server.address).fit(points)
    copy = pickle.loads(pickle.dumps(fitted))
    assert_same_neighbors(copy.kneighbors(queries), fitted.kneighbors(queries))
    assert repr(clone(fitted)) == f"NearestNeighbors(n_neighbors=3, target='{server.address}')"
    with pytest.raises(ValueError, match="not fitted"):
        clone(fitted).kneighbors(queries)


def test_refusals(client, data):
    points = data[0]
    for params, message in [({"p": 0.5}, "p is 0.5"), ({"metric": "dice"}, "'dice'.*'cosine'")]:
        with pytest.raises(ValueError, match=message):
            clserve.NearestNeighbors(target=client, **params).fit(points)
    fitted = clserve.NearestNeighbors(target=client).fit(points)
    with pytest.raises(ValueError, match="from 1 to 199"):
        fitted.kneighbors(n_neighbors=200)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        fitted.kneighbors(points[0])
    points[17, 1] = np.nan
    with pytest.raises(ValueError, match="17"):
        fitted.fit(points)


def test_more_neighbours_than_samples_are_refused_as_in_scikit_learn(client):
    points = np.eye(3)
    for estimator in (
        clserve.NearestNeighbors(4, target=client),
        neighbors.KNeighborsTransformer(n_neighbors=4),
    ):
        estimator.fit(points)
        for search in estimator.kneighbors, estimator.kneighbors_graph, estimator.transform:
            with pytest.raises(ValueError, match="Expected n_neighbors <= n_samples_fit, but"):
                search(points)
        with pytest.raises(ValueError, match="Expected n_neighbors < n_samples_fit, but"):
            estimator.kneighbors(n_neighbors=3)
        with pytest.raises(ValueError, match=r"\(0, 3\)"):
            estimator.fit(points[:0])


def test_inner_products_make_no_graph_of_distances(client):
    points = np.float32([[1], [3], [-2]])
    search = clserve.NearestNeighbors(1, metric="inner_product", target=client).fit(points)
    assert search.kneighbors_graph([[1]]).toarray().tolist() == [[0, 1, 0]]
    for graph in search.transform, lambda X: search.kneighbors_graph(X, mode="distance"):
        with pytest.raises(ValueError, match="larger means nearer"):
            graph(points)


def test_the_points_stay_as_they_were_fitted(client, data):
    points = data[0]
    expected = neighbors.NearestNeighbors().fit(points).kneighbors()
    search = clserve.NearestNeighbors(target=client).fit(points)
    points += 100
    assert_same_neighbors(search.kneighbors(), expected)


def test_a_lost_index_is_built_again(start_server, data):
    points, queries = data
    expected = neighbors.NearestNeighbors().fit(points).kneighbors(queries)
    server = start_server()
    with clserve.Client(server.address, retries=50) as client:
        search = clserve.NearestNeighbors(target=client).fit(points)
        # To the server, this is what the end of a lease does.
        for index in search._fitted.indexes.values():
            index.release()
        assert_same_neighbors(search.kneighbors(queries), expected)
        server.stop()
        start_server("--listen", server.address)
        assert_same_neighbors(search.kneighbors(queries), expected)


@pytest.mark.parametrize("options", [{"retries": 2}, {"retries": 1000, "timeout": 2}])
def test_the_index_moves_when_its_replica_goes_away(start_server, data, options):
    points, queries = data
    expected = neighbors.NearestNeighbors().fit(points).kneighbors(queries)
    servers = {}
    for server in start_server(), start_server():
        with clserve.Client(server.address) as direct:
            # This also compiles the kernels, which could outlast the timeout.
            clserve.NearestNeighbors(target=direct).fit(points).kneighbors(queries)
            servers[direct.server_info().server_id] = server
    target = "ipv4:" + ",".join(server.address for server in servers.values())
    with clserve.Client(target, **options) as client:
        search = clserve.NearestNeighbors(target=client).fit(points)
        (index,) = search._fitted.indexes.values()
        servers[server_id_of(index.name)].stop()
        assert_same_neighbors(search.kneighbors(queries), expected)


FORKING = """
import multiprocessing, sys, clserve

def nearest(place):
    return searches[place].kneighbors([[2.0]], return_distance=False).tolist()

targets = sys.argv[1], clserve.Client(sys.argv[1], timeout=120)
searches = [clserve.NearestNeighbors(2, target=t).fit([[0.0], [3.0], [9.0]]) for t in targets]
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(nearest, [0, 1]), nearest(0), nearest(1))
"""


def test_a_forked_process_builds_its_own_index(server):
    env = {"PYTHONPATH": str(ROOT / "client/python")}
    printed = programs.run(sys.executable, "-c", FORKING, server.address, env=env, timeout=300)
    assert printed == "[[[1, 0]], [[1, 0]]] [[1, 0]] [[1, 0]]\n"
