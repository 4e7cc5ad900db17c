"""SciPy's and scikit-learn's own tests, from their installed packages, on our stand-ins."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.utils.estimator_checks import check_estimator

import clserve
from launcher import ROOT


@pytest.mark.long
@pytest.mark.parametrize(
    ("module", "least_passed"),
    [("scipy.spatial.tests.test_kdtree", 215), ("sklearn.neighbors.tests.test_neighbors", 167)],
)
def test_the_peers_own_tests_pass(server, tmp_path, module, least_passed):
    paths = os.pathsep.join(map(str, [Path(__file__).parent, ROOT / "client/python"]))
    command = [sys.executable, "-m", "pytest", "-q", "-rxf", "--tb=short", "-p", "stand_ins_plugin"]
    run = subprocess.run(
        [*command, "-p", "no:cacheprovider", "--disable-warnings", "--pyargs", module],
        cwd=tmp_path,
        env=os.environ
        | {"CLSERVE_SERVER": server.address, "PYTHONPATH": paths, "SKLEARN_RUN_FLOAT32_TESTS": "1"},
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) >= least_passed


@pytest.mark.filterwarnings("ignore:Estimator NearestNeighbors does not inherit")
def test_check_estimator(server):
    check_estimator(clserve.NearestNeighbors(target=server.address), on_skip=None)
