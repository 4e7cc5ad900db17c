"""KDTree, against SciPy. ../peers runs SciPy's own tests on it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import spatial

import clserve


@pytest.fixture(params=[None, [1, 0, 1]], ids=["open", "periodic"])
def trees(request, client, rng):
    """Two of ours, and SciPy's two of the same points."""
    clouds = rng.random((150, 3)), rng.random((40, 3))
    ours = [clserve.KDTree(cloud, boxsize=request.param, target=client) for cloud in clouds]
    return ours, [spatial.KDTree(cloud, boxsize=request.param) for cloud in clouds]


def test_queries_have_scipys_shapes(trees, rng):
    (ours, _), (theirs, _) = trees
    for x in rng.random(3), rng.random((5, 3)), rng.random((2, 4, 3)), np.empty((0, 3)):
        for k in 1, 3, 2.0, [1], [4, 2], 200:
            found, expected = (
                tree.query(x, k, distance_upper_bound=0.2) for tree in (ours, theirs)
            )
            assert_allclose(found[0], expected[0], strict=True)
            assert_array_equal(found[1], expected[1], strict=True)
        for r in 0.2, rng.random(x.shape[:-1]):
            for asked in {"return_sorted": True}, {"return_length": True}:
                found, expected = (tree.query_ball_point(x, r, **asked) for tree in (ours, theirs))
                assert type(found) is type(expected)
                assert np.asarray(found).tolist() == np.asarray(expected).tolist()


def test_pairs(trees):
    (ours, our_other), (theirs, their_other) = trees
    assert ours.query_pairs(0.2) == theirs.query_pairs(0.2)
    pairs = ours.query_pairs(0.2, output_type="ndarray")
    assert list(map(tuple, pairs.tolist())) == sorted(theirs.query_pairs(0.2))
    for other in our_other, their_other:
        assert ours.query_ball_tree(other, 0.2) == theirs.query_ball_tree(their_other, 0.2)
    found = ours.sparse_distance_matrix(our_other, 0.2)
    expected = theirs.sparse_distance_matrix(their_other, 0.2)
    assert type(found) is type(expected)
    assert_allclose(found.toarray(), expected.toarray())


def test_lists_that_are_sorted_in_several_runs(client, rng):
    # The lone points have no pairs, and each of the rest has hundreds.
    points = np.concatenate([[[9, 9]], rng.random((700, 2)), [[-9, 9]]])
    ours, theirs = clserve.KDTree(points, target=client), spatial.KDTree(points)
    assert ours.query_ball_tree(ours, 0.4) == theirs.query_ball_tree(theirs, 0.4)
    pairs = ours.query_pairs(0.4, output_type="ndarray")
    assert list(map(tuple, pairs.tolist())) == sorted(theirs.query_pairs(0.4))
    found, expected = (
        tree.sparse_distance_matrix(tree, 0.4, 2, "coo_matrix") for tree in (ours, theirs)
    )
    assert_allclose(found.toarray(), expected.toarray())


def test_count_neighbors(trees, rng):
    (ours, our_other), (theirs, their_other) = trees
    first, second = rng.random(ours.n), rng.random(our_other.n)
    for weights in None, (first, second), (None, second), (first, None):
        for r, cumulative in [(0.3, True), ([0.3, 0, 0.3, 0.1], True), ([0, 0.1, 0.1, 9], False)]:
            asked = {"weights": weights, "cumulative": cumulative}
            expected = theirs.count_neighbors(their_other, r, **asked)
            assert_allclose(ours.count_neighbors(our_other, r, **asked), expected, strict=True)
    expected = theirs.count_neighbors(theirs, [0, 0.2], weights=first)
    assert_allclose(ours.count_neighbors(ours, [0, 0.2], weights=first), expected)
    assert ours.count_neighbors(ours, [np.inf, -np.inf, -1]).tolist() == [ours.n**2, 0, 0]


@pytest.mark.parametrize("asked", [{"k": 0}, {"k": []}, {"workers": 0}, {"workers": -2}])
def test_what_scipy_refuses_is_refused(client, asked):
    for tree in clserve.KDTree([[3, 4]], target=client), spatial.KDTree([[3, 4]]):
        with pytest.raises(ValueError):
            tree.query([0, 0], **asked)


def test_the_upper_bound_is_too_far_and_a_radius_is_not(client):
    for tree in clserve.KDTree([[3, 4]], target=client), spatial.KDTree([[3, 4]]):
        assert tree.query([0, 0], distance_upper_bound=5) == (np.inf, 1)
        assert tree.query_ball_point([0, 0], 5) == [0]


def test_the_points_stay_as_they_were_given(server):
    points = np.array([[0.0], [2]])
    tree = clserve.KDTree(points, target=server.address)
    points += 100
    assert pickle.loads(pickle.dumps(tree)).query([1.5], p=1) == (0.5, 1)
