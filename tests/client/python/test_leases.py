"""Handles live exactly as long as the program holds them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import clserve
from launcher import ROOT, Server
from programs import eventually


def run_python(program):
    command = [sys.executable, "-c", program]
    folder = ROOT / "client/python"
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def other_server():
    """Not the shared one, where the handles of calls whose replies were lost wait to expire."""
    with Server("--warm-up=false") as running:
        yield running


@pytest.fixture
def live_handles(other_server):
    with clserve.Client(other_server.address) as observer:
        eventually(lambda: observer.server_info().handles == 0)
        yield lambda: observer.server_info().handles


def test_dropping_frees(other_server, live_handles):
    client = clserve.Client(other_server.address)
    arrays = [client.upload([i]) for i in range(3)]
    arrays[0].release()
    assert live_handles() == 2
    with pytest.raises(clserve.NotFoundError):
        np.asarray(arrays[0])
    del client
    assert np.asarray(arrays[1]) == 1, "an array keeps its client alive"
    del arrays[1]
    eventually(lambda: live_handles() == 1)
    del arrays
    eventually(lambda: live_handles() == 0)


def test_an_index_outlives_the_variable_of_its_client(other_server, live_handles):
    index = clserve.Client(other_server.address).create_index(np.ones((4, 3), np.float32))
    with clserve.Client(other_server.address) as other:
        assert other.knn(index, np.ones((1, 3), np.float32), 1).indices == 0
    del index
    eventually(lambda: live_handles() == 0)


def test_closing_frees(other_server, live_handles):
    with clserve.Client(other_server.address) as client:
        array = client.upload([1])
        assert live_handles() == 1
    assert live_handles() == 0
    with pytest.raises(ValueError, match="closed"):
        np.asarray(array)


def test_temporary_handles_are_freed(other_server, live_handles):
    with clserve.Client(other_server.address, transport="stream") as client:
        assert client.slice(np.uint8([1, 2]), 1) == 2
        eventually(lambda: live_handles() == 0)


def test_exit_frees(other_server, live_handles):
    program = f"import clserve; kept = clserve.Client('{other_server.address}').upload([1])"
    done = run_python(program)
    assert (done.returncode, done.stderr) == (0, "")
    assert live_handles() == 0


def test_a_forked_child_neither_uses_nor_frees_its_parents_client(server):
    program = f"""
import os, sys, clserve, numpy
kept = clserve.Client('{server.address}').upload([1])
if os.fork() == 0:
    try:
        numpy.asarray(kept)
    except RuntimeError as error:
        del kept
        print(error)
    sys.exit()
os.wait()
print(numpy.asarray(kept))
"""
    assert run_python(program).stdout.endswith("make a new one in each process\n[1]\n")


def test_a_device_array_is_not_pickled(client):
    with pytest.raises(TypeError, match="asarray"):
        pickle.dumps(client.upload([1]))
