"""What the server does with more messages than it has memory for."""

import queue
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

from clserve._wire import pb
from raw_rows import Table, line
from raw_stub import RawStub, array_of, inline, refused

SMALL = inline(np.arange(256, dtype=np.uint8))


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


@pytest.mark.parametrize("announce", [False, True])
@pytest.mark.parametrize(
    ("calls", "mebibytes", "host_mebibytes"),
    [(100, 8, 192), pytest.param(200, 64, 1024, marks=pytest.mark.long)],
)
def test_a_flood_of_large_calls_stays_in_bounds(
    start_server, announce, calls, mebibytes, host_mebibytes
):
    server = start_server("--warm-up=false", f"--host-memory={host_mebibytes}MiB")
    stub = RawStub(server.address)
    request = pb.HistogramRequest(
        input=inline(np.zeros(mebibytes << 20, np.uint8))
    ).SerializeToString()
    path = "/clserve.v1.Compute/Histogram"
    stub.channel.unary_unary(path)(request)
    stub.Histogram(input=SMALL)
    before = peak_memory(server)

    metadata = [("clserve-message-bytes", str(len(request)))] if announce else []
    channels = [RawStub(server.address).channel for _ in range(8)]
    flood = [
        channels[i % 8].unary_unary(path).future(request, metadata=metadata) for i in range(calls)
    ]
    assert stub.health() == 1
    assert (array_of(stub.Histogram(input=SMALL).counts) == 1).all()
    codes = Counter(call.code().name for call in flood)
    assert codes["OK"] > 0
    assert set(codes) <= {"OK", "UNAVAILABLE"}
    # The documented bound: --host-memory, and a window for each call that has not been read.
    assert peak_memory(server) - before < (host_mebibytes + calls) << 20


def test_a_message_over_the_limit_is_refused(start_server):
    stub = RawStub(start_server("--warm-up=false", "--max-message-bytes=1MiB").address)
    with refused("RESOURCE_EXHAUSTED", "a message may have 1 MiB"):
        stub.Histogram(input=inline(np.zeros(1 << 20, np.uint8)))


def test_a_client_that_stalls_is_cancelled(start_server):
    flags = "--warm-up=false", "--host-memory=1GiB", "--message-timeout=0.5s"
    stub = RawStub(start_server(*flags).address)
    never = queue.Queue()
    stalled = stub.channel.stream_unary("/clserve.v1.Compute/Histogram").future(
        iter(never.get, None)
    )
    assert stub.ListDevices().devices
    assert stalled.code().name == "CANCELLED"
    assert stub.ListDevices().devices
    never.put(None)


def test_a_reply_that_grows_after_its_job_is_counted_once(start_server):
    # Of the 16 MiB for messages, the neighbours take 6, and 14 once their attribute is measured.
    stub = RawStub(start_server("--warm-up=false", "--host-memory=64MiB").address)
    index = Table(stub, "", range(10), year=list(range(10)))
    queries = inline(line([0] * 20_000))
    found = stub.Knn(index=index.name, queries=queries, k=10, fetch=["year"])
    assert list(found.attributes["year"].integers) == list(range(10)) * 20_000


def test_a_handle_counts_with_its_overhead(start_server):
    server = start_server("--host-memory=64MiB")
    stub = RawStub(server.address)
    steps = [{"slice": {"input": SMALL}}] * 64
    with refused("RESOURCE_EXHAUSTED", "handles; release some"):
        for _ in range(100):
            stub.Run(steps=steps, return_steps=range(64), keep=True)
    info = stub.GetServerInfo()
    assert 1000 * 2400 < info.handles * 2400 < info.host_used_bytes < info.host_budget_bytes


@pytest.mark.parametrize(
    ("host_mebibytes", "calls"), [(256, 80), pytest.param(1024, 1600, marks=pytest.mark.long)]
)
def test_calls_of_random_sizes_stay_in_bounds(start_server, host_mebibytes, calls):
    server = start_server(f"--host-memory={host_mebibytes}MiB")
    stub = RawStub(server.address)
    data = np.ones(host_mebibytes * 30 << 10, np.uint8)

    def multiply(size):
        try:
            return stub.Multiply(
                a=inline(data[:size]), b=inline(data[0]), output_dtype=1
            ).ByteSize()
        except grpc.RpcError as error:
            assert error.code().name in ("UNAVAILABLE", "RESOURCE_EXHAUSTED")
            return 0

    assert multiply(1000)
    before = peak_memory(server)
    for _ in range(20):
        stub.upload(data)
    sizes = np.random.default_rng(4).integers(1, data.size, calls)
    with ThreadPoolExecutor(8) as callers:
        assert np.count_nonzero(list(callers.map(multiply, sizes))) > calls / 10
    # The documented bound: --host-memory, a quarter more that is free, and staging for each call.
    assert peak_memory(server) - before < (host_mebibytes * 5 // 4 + 8 * 8) << 20
