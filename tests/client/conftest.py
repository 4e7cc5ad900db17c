from contextlib import ExitStack, closing

import numpy as np
import pytest

from launcher import Server
from proxy import Proxy


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def other_server():
    with Server("--warm-up=false") as running:
        yield running


@pytest.fixture
def start_proxy(tmp_path):
    """`start_proxy(*servers)`. By default it hides their shared memory, as distance would."""
    with ExitStack() as stack:

        def start(*servers, shm_socket=str(tmp_path / "absent")):
            proxy = Proxy([server.address for server in servers], shm_socket)
            return stack.enter_context(closing(proxy))

        yield start
