"""Fixtures for every pytest file under tests/."""

from contextlib import ExitStack

import pytest

import clserve
from launcher import Server

# Tests compile the kernels that they use, and no others.
_COLD = {"CLSERVE_WARM_UP": "false"}


@pytest.fixture(scope="session")
def server():
    """One clserved with default flags, shared by all tests. See launcher.Server."""
    with Server(env=_COLD) as running:
        yield running


@pytest.fixture
def start_server():
    """`start_server(*flags, env=None)` starts another clserved, which stops with the test."""
    with ExitStack() as stack:
        yield lambda *flags, env=None: stack.enter_context(Server(*flags, env=_COLD | (env or {})))


@pytest.fixture
def client(server):
    """A new Client of the shared server."""
    with clserve.Client(server.address, timeout=120) as connected:
        yield connected
