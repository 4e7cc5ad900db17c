"""Arrays arrive whole by every transport, and the automatic choice suits their size and reach."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from launcher import ROOT
from programs import eventually

TRANSPORTS = ["auto", "inline", "stream", "shared"]
MIB = 1 << 20


@pytest.fixture
def large(rng):
    return rng.integers(0, 256, 13 * MIB + 5, np.uint8)


@pytest.mark.parametrize("dtype", [*(f"{k}{n}" for k in "ui" for n in "1248"), "f2", "f4", "f8"])
def test_every_type_in_either_byte_order(client, dtype):
    for order in "<>":
        values = np.arange(6).astype(order + dtype)
        assert_array_equal(np.asarray(client.upload(values)), values.astype(dtype), strict=True)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_any_layout(client, rng, transport):
    base = rng.random((1100, 1000), np.float32)
    misaligned = base.view(np.uint8).ravel()[1:401].view(np.uint32)
    layouts = [
        base,
        base.T,
        base[::-3, 5::2],
        base.astype(">f4"),
        np.broadcast_to(base[0], (70, 1000)),
        misaligned,
        base[:0],
        base[0, 0],
    ]
    for values in layouts:
        kept = client.upload(values, transport=transport)
        for result in (
            client.download(kept, transport=transport),
            client.slice(values, ..., transport=transport),
        ):
            assert result.shape == values.shape
            assert result.flags.writeable
            assert_array_equal(result, values)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_any_layout_in_pieces(client, rng, transport, monkeypatch):
    monkeypatch.setattr("clserve._transfer._WHOLE_BYTES", 0)
    base = rng.integers(0, 1 << 16, (2, 3, 3_000_017), np.uint16)
    for values in base[:, ::-1], base.reshape(-1, 6).T.view(">u2"):
        assert_array_equal(client.slice(values, ..., transport=transport), values)


def test_a_result_too_large_to_stay_in_a_region_is_copied_out(start_server, monkeypatch):
    monkeypatch.setattr("clserve._transfer._WHOLE_BYTES", 0)
    # How much of this is for regions depends on the kind of device.
    monkeypatch.setattr("clserve._shared_memory._BUDGET_SHARE", 1 / 16)
    server = start_server("--host-memory", "1GiB", "--max-message-bytes", "16MiB")
    values = np.arange(20_000_003, dtype=np.uint32)
    with clserve.Client(server.address, transport="shared") as client:
        result = client.download(client.upload(values))
    assert result.flags.owndata
    assert_array_equal(result, values)


def test_shared_arrays_are_read_in_place(server, client, start_proxy, rng):
    proxy = start_proxy(server, shm_socket=client.server_info().shm_socket)
    with clserve.Client(proxy.address) as near:
        frames = near.shared_array((3, 512, 512), np.uint8)
        frames[:] = 1
        proxy.intercept = lambda call, context: frames[1].fill(9)
        # Only a server that reads the caller's own bytes can see what was written after the call.
        assert near.histogram(frames[1]).counts[9] == 512 * 512
        proxy.intercept = lambda call, context: None
        frames[:] = rng.integers(0, 256, frames.shape)
        assert_array_equal(near.slice(frames[:, ::2], ...), frames[:, ::2])
    assert max(size for call in proxy.calls for size in call.sizes) < 1000
    assert frames[2].max() > 1, "the array outlives its client"


def test_held_results_are_never_overwritten_and_use_few_descriptors(client):
    client.slice(np.zeros(MIB, np.uint8), ...)
    before = len(os.listdir("/proc/self/fd"))
    results = [client.slice(np.full(MIB, i, np.uint8), ...)[1:] for i in range(80)]
    assert len(os.listdir("/proc/self/fd")) - before < 80
    assert all((result == i).all() for i, result in enumerate(results))


def test_regions_are_reused_and_go_with_the_client(other_server, large):
    def regions():
        with open(f"/proc/{other_server.process.pid}/maps") as maps:
            return {line.split()[4] for line in maps if "memfd:" in line}

    before = regions()
    with clserve.Client(other_server.address) as client:
        client.upload(large)
        made = regions() - before
        client.upload(large[:-1000])
        assert regions() - before == made
        assert len(made) == 1
    eventually(lambda: not regions() & made)


def test_a_distant_server_gets_stripes(server, start_proxy, large):
    proxy = start_proxy(server)
    with clserve.Client(proxy.address) as client:
        assert_array_equal(client.slice(large, np.s_[::-1]), large[::-1])
        with pytest.raises(clserve.FailedPreconditionError, match="no shared memory"):
            client.shared_array(10, np.uint8)
    assert len({call.peer for call in proxy.seen("Upload")}) == 3
    assert len({call.peer for call in proxy.seen("Download")}) == 3
    for call in proxy.calls:
        assert max(call.sizes) <= int(call.metadata["clserve-message-bytes"]) < 2 * MIB


def test_nothing_is_sent_to_another_servers_socket(server, start_proxy, tmp_path, large):
    def greet(listener):
        connection, _ = listener.accept()
        with connection:
            connection.sendall(b"clserve another\n")
            return connection.recv(100)

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        listener.settimeout(30)
        received = thread.submit(greet, listener)
        with clserve.Client(start_proxy(server, shm_socket=str(tmp_path / "s")).address) as client:
            assert client.histogram(large[:MIB]).counts.sum() == MIB
        assert received.result() == b""


def test_messages_keep_within_a_small_limit(start_server, start_proxy, large):
    proxy = start_proxy(start_server("--max-message-bytes", "1MiB"))
    with clserve.Client(proxy.address) as client:
        values = large[: 700 << 10] % 16
        assert_array_equal(client.multiply(values, values[::-1]), values * values[::-1])
        assert_array_equal(client.slice(large[: 3 * MIB], ...), large[: 3 * MIB])


def test_threads_share_a_client(client):
    def check(seed):
        values = np.random.default_rng(seed).integers(0, 256, 4**seed % (3 * MIB), np.uint8)
        assert_array_equal(client.slice(values, ..., transport=TRANSPORTS[seed % 4]), values)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, range(40)))


@pytest.mark.long
@pytest.mark.parametrize("transport", ["auto", "stream"])
def test_more_than_four_gibibytes(server, transport):
    block = np.arange(1_000_003).astype(np.uint8)
    with clserve.Client(server.address, transport=transport) as client:
        result = np.asarray(client.upload(np.broadcast_to(block, (4300, block.size))))
    assert result.nbytes > 1 << 32
    assert all(np.array_equal(row, block) for row in result)


def run_program(program, server):
    command = [sys.executable, "-c", program, server.address]
    assert subprocess.run(command, cwd=ROOT / "client/python", timeout=120).returncode == 0


def test_a_thread_goes_on_after_the_main_one_has_ended(server):
    program = """
import os, sys, threading, numpy as np, clserve
client = clserve.Client(sys.argv[1], transport="stream")
values = np.arange(3 << 20, dtype=np.uint32)
def work():
    threading.main_thread().join()
    assert (client.slice(values, ...) == values).all()
threading.excepthook = lambda failure: os._exit(1)
threading.Thread(target=work).start()
"""
    run_program(program, server)


def test_a_forked_child_keeps_a_result_that_its_parent_drops(server):
    program = """
import os, sys, numpy as np, clserve
client = clserve.Client(sys.argv[1], transport="shared")
ones = np.ones(4 << 20, np.uint8)
result = client.slice(ones, ...)
reader, writer = os.pipe()
if os.fork() == 0:
    os.close(writer)
    os.read(reader, 1)
    os._exit(0 if result.all() else 1)
del result
later = [client.slice(ones - 1, ...) for _ in range(3)]
os.close(writer)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    run_program(program, server)


def test_a_result_is_an_ordinary_array_across_forks(server):
    program = """
import os, sys, numpy as np, clserve
client = clserve.Client(sys.argv[1], transport="shared")
ones = np.ones(4 << 20, np.uint8)
for result in client.slice(ones, ...), client.download(client.upload(ones)):
    assert not result.flags.owndata
    for value in 2, 3:
        result[:9] = value
        before = result.copy()
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.read(reader, 1)
            kept = (result == before).all()
            result[:] = 0
            os._exit(0 if kept else 1)
        result[-9:] = value
        after = result.copy()
        os.write(writer, b"x")
        assert os.wait()[1] == 0, "the parent's write reached the child"
        assert (result == after).all(), "the child's write reached the parent"
        assert (client.slice(result, ...) == after).all(), "the server read stale bytes"
del result
assert not any(client.slice(ones - 1, ...).any() for _ in range(4))
"""
    run_program(program, server)
