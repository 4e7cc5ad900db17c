"""What users of version 0.1.0 have, taken from the repository's history, with today's programs."""

import sys

import pytest

from launcher import BIN, ROOT
from programs import attempt, run

RELEASE = "4d1e5e7"

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    if attempt("git", "cat-file", "-e", RELEASE, cwd=ROOT).returncode != 0:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    run("git", "archive", "--output", folder / "tree.tar", RELEASE, cwd=ROOT)
    run("tar", "--extract", "--file", "tree.tar", cwd=folder)
    return folder


def run_tests(released, *arguments):
    pytest_command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"]
    run(*pytest_command, "-m", "not long", *arguments, cwd=released, env={"CLSERVE_BIN_DIR": BIN})


def test_its_python_client_and_stubs_pass_their_tests(released):
    # That test expects the old wording of the server's refusal.
    reworded = "tests/client/python/test_operations.py::test_a_python_number_suits_the_other_factor"
    run_tests(released, "tests/client/python", "--deselect", reworded)


@pytest.mark.parametrize("client", ["released", "current"])
def test_its_examples_run(released, client):
    package = (released if client == "released" else ROOT) / "client/python"
    run_tests(released, "tests/docs", "-o", f"pythonpath={package} tests/support")
