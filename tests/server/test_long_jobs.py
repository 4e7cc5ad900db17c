"""Calls beside searches that take minutes, and a server that is stopped during one."""

import signal
import time
from contextlib import ExitStack

import numpy as np
import pytest

from programs import eventually, fetch, free_address
from raw_stub import RawStub, array_of, inline, refused

RNG = np.random.default_rng(5)
POINTS = RNG.integers(0, 256, (60_000, 64), np.uint8)
MIB = 1 << 20


class BusyServer:
    """A server on the CPU, whose long searches last until the test ends."""

    def __init__(self, start_server, flags, stack):
        self.metrics, self.stack, self.searches = free_address(), stack, []
        # With two threads, the searches are as long on a machine with many cores.
        two_threads = {"POCL_MAX_PTHREAD_COUNT": "2"}
        self.server = start_server("--metrics-listen", self.metrics, *flags, env=two_threads)
        self.stub = RawStub(self.server.address)
        self.index = self.stub.CreateIndex(points=inline(POINTS)).index.name
        # No query equals a point, since the server finds such a match very quickly.
        self.queries = self.stub.upload(np.resize(POINTS[:, ::-1], (1_500_000, 64)))

    def metric(self, name):
        lines = fetch(self.metrics, "/metrics").splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"clserve_{name}"))

    def start_long_search(self):
        # A call that has been answered is counted for a moment longer.
        eventually(lambda: self.metric("calls_in_progress") == len(self.searches))
        request = {"index": self.index, "queries": {"handle": self.queries}, "k": 1, "keep": True}
        self.searches.append(self.stub.method("Knn").future(request))
        self.stack.callback(self.searches[-1].cancel)
        eventually(lambda: self.metric("calls_in_progress") == len(self.searches))
        # Whatever arrived before this call has been admitted by the time it is answered.
        self.expect_own_rows(self.index, 1)

    def expect_own_rows(self, index, count):
        found = self.stub.Knn(index=index, queries=inline(POINTS[:count]), k=1)
        assert array_of(found.indices)[:, 0].tolist() == list(range(count))

    def is_still_searching(self):
        """Raises the error of a search that has failed."""
        return not any(search.done() and search.result() for search in self.searches)


@pytest.fixture
def start_busy(server, start_server):
    if RawStub(server.address).ListDevices().devices[0].id != "pocl:cpu:0":
        pytest.skip("needs PoCL, since a GPU ends these searches at once")
    with ExitStack() as stack:
        yield lambda *flags: BusyServer(start_server, flags, stack)


def test_searches_pass_a_multiply_that_waits_for_memory_and_expires(start_busy):
    busy = start_busy("--device-memory=256MiB")
    busy.start_long_search()
    column, row = np.ones((1024, 1), np.float32), np.ones((1, 62 * 1024), np.float32)
    request = {"a": inline(column), "b": inline(row), "keep": True}
    waiting = busy.stub.method("Multiply").future(request)
    eventually(lambda: busy.metric("queue_depth") == 1)
    for count in (1, 2000):
        busy.expect_own_rows(busy.index, count)
    assert not waiting.done()
    waiting.cancel()
    with refused("DEADLINE_EXCEEDED"):
        busy.stub.method("Multiply")(request, timeout=0.2)
    eventually(lambda: busy.metric("queue_depth") == 0)
    busy.expect_own_rows(busy.index, 2000)
    assert busy.is_still_searching()

    busy.searches[0].cancel()
    assert list(busy.stub.Multiply(**request).product.info.shape) == [1024, 62 * 1024]


def test_a_k_that_can_never_fit_is_refused_without_waiting(start_busy):
    busy = start_busy("--device-memory=64MiB")
    line = busy.stub.upload(np.zeros((8 * MIB, 1), np.uint8))
    busy.start_long_search()
    query = inline(np.zeros((1, 1), np.uint8))
    with refused("RESOURCE_EXHAUSTED", "k is"):
        busy.stub.Knn(points={"handle": line}, queries=query, k=8 * MIB, keep=True)
    busy.expect_own_rows(busy.index, 2000)
    assert busy.is_still_searching()


def test_an_index_is_loaded_and_another_made_beside_long_searches(start_busy, start_server):
    first = start_server()
    large = inline(np.concatenate([POINTS, RNG.integers(0, 256, (340_000, 64), np.uint8)]))
    RawStub(first.address).CreateIndex(name="stored", points=large)
    busy = start_busy("--data-dir", first.data_dir)
    for _ in range(2):
        busy.start_long_search()
    busy.expect_own_rows("stored", 1)
    busy.stub.CreateIndex(name="new", points=large)
    # This search is long too, though far shorter than the others.
    busy.expect_own_rows("new", 2000)
    assert busy.is_still_searching()


@pytest.mark.parametrize("rows", [85_000, 200_000, 350_000])
def test_a_long_search_of_an_index_that_fills_the_device_leaves_room(start_busy, rows):
    """The index fits in full, then only its screens do, then not even those."""
    busy = start_busy("--device-memory=64MiB")
    other = busy.index
    more = RNG.integers(0, 256, (rows - len(POINTS), 64), np.uint8)
    points = inline(np.concatenate([POINTS, more]).astype(np.float32))
    busy.index = busy.stub.CreateIndex(name="large", points=points).index.name
    busy.start_long_search()
    busy.expect_own_rows(other, 1)
    busy.stub.CreateIndex(name="new", points=inline(POINTS))
    busy.expect_own_rows("new", 100)
    assert busy.is_still_searching()


def test_a_server_that_was_stopped_goes_on(start_busy):
    # The first server fills the driver's cache of kernels, so the second waits for no compiler.
    first = start_busy()
    first.expect_own_rows(first.index, 20_000)
    busy = start_busy("--device-timeout=4s")
    busy.start_long_search()
    busy.server.process.send_signal(signal.SIGSTOP)
    time.sleep(4.5)
    busy.server.process.send_signal(signal.SIGCONT)
    time.sleep(1)
    assert busy.stub.health("liveness") == 1
    busy.expect_own_rows(busy.index, 1)


def test_the_busy_time_of_a_device_rises_during_a_long_search(start_busy):
    busy = start_busy()
    busy.start_long_search()
    before = busy.metric("device_busy_seconds_total")
    eventually(lambda: busy.metric("device_busy_seconds_total") > before)
    assert busy.is_still_searching()
