import re

import pytest

from launcher import Server
from programs import eventually, fetch
from raw_stub import RawStub


@pytest.fixture(scope="module")
def own_server():
    with Server("--warm-up=false") as running:
        yield running


@pytest.fixture
def stub(own_server):
    """A stub of a server that holds nothing, and that the test must leave so."""
    stub = RawStub(own_server.address)
    yield stub
    eventually(lambda: stub.usage() == (0, 0))


@pytest.fixture
def start_with_metrics(start_server):
    """As `start_server`. `server.metric(name)` then reads a metric that has no labels."""

    def start(*flags):
        server = start_server("--metrics-listen=127.0.0.1:0", *flags)
        server.metrics_port = int(re.search(r'metrics_port="(\d+)"', server.log())[1])

        def metric(name):
            page = fetch(f"127.0.0.1:{server.metrics_port}", "/metrics")
            return float(re.search(rf"^clserve_{name} (.*)", page, re.MULTILINE)[1])

        server.metric = metric
        return server

    return start
