import pytest

from launcher import Server
from programs import eventually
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
