"""NearestNeighbors, against scikit-learn."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import clserve


@pytest.fixture
def data(rng):
    return rng.normal(size=(200, 3)), rng.normal(size=(30, 3))


def assert_same_neighbors(actual, expected):
    assert_allclose(actual[0], expected[0], atol=1e-9)
    assert_array_equal(actual[1], expected[1], strict=True)


@pytest.mark.parametrize("metric", ["minkowski", "sqeuclidean", "cosine"])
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
    with pytest.raises(ValueError, match=r"metric_params is .*; it must be None"):
        ours.set_params(metric_params={"p": 1}).fit(points)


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
    for params, message in [({"p": 1}, "p is 1"), ({"metric": "l1"}, "'l1'.*'cosine'")]:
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


def test_a_data_frame_must_keep_its_columns(server, data):
    class Frame(np.ndarray):
        pass

    points, queries = (array.view(Frame) for array in data)
    points.columns = queries.columns = ["x", "y", "z"]
    search = clserve.NearestNeighbors(target=server.address).fit(points)
    assert_same_neighbors(search.kneighbors(queries), search.kneighbors(data[1]))
    queries.columns = ["z", "y", "x"]
    with pytest.raises(ValueError, match=r"must be \['x', 'y', 'z'\]"):
        search.kneighbors(queries)
