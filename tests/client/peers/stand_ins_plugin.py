"""A pytest plugin that puts our classes in the place of SciPy's and scikit-learn's.

It keeps only the tests that use one, and turns a failure into an expected one only if its error is
among the differences that docs/reference/python.md lists.
"""

import inspect
import re

import pytest
import scipy.spatial
import sklearn.neighbors

import clserve

# The metrics that must work, by scikit-learn's names. It also tries "hamming" on numbers.
METRICS = "minkowski|p|euclidean|l2|sqeuclidean|manhattan|cityblock|l1|chebyshev|infinity|cosine"
# What each difference's error says.
DIFFERENCES = {
    "reads SciPy's nodes": r"KDTree' (object )?has no attribute '(tree|node|size|_build_weights)'",
    "reads scikit-learn's internals": r"'NearestNeighbors' object has no attribute '_fit_method'",
    "needs sparse input": r"X is sparse",
    "needs another metric": rf"^metric is (?!'({METRICS}|haversine|hamming)';)",
    "needs weights or a power below 1": r"^metric_params has \['w'\]|^p is 0\.5",
}
# Those whose error comes from the peer's own code, by the start of the test's name.
BY_NAME = {r"test_unsupervised_inputs.*KNeighbors": "a classifier reads the estimator's internals"}


def pytest_configure(config):
    scipy.spatial.KDTree = clserve.KDTree
    scipy.spatial.cKDTree = clserve.cKDTree
    sklearn.neighbors.NearestNeighbors = clserve.NearestNeighbors


def _uses_a_stand_in(item):
    if "scipy" in item.module.__name__:
        return "Test_rectangle" not in item.nodeid and not item.name.startswith("test_distance")
    return re.search(r"NearestNeighbors\b|check_precomputed", inspect.getsource(item.function))


def pytest_collection_modifyitems(items):
    items[:] = filter(_uses_a_stand_in, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "setup" or not report.failed:
        return report
    message = str(call.excinfo.value)
    reasons = [why for why, words in DIFFERENCES.items() if re.search(words, message)]
    reasons += [why for name, why in BY_NAME.items() if re.match(name, item.name)]
    if reasons:
        report.outcome, report.wasxfail = "skipped", reasons[0]
    return report
