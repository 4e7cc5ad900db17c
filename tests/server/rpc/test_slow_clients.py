"""A client that is slow, silent or untruthful costs the others nothing."""

import queue
import socket
import time
from contextlib import ExitStack

import numpy as np
import pytest

from clserve._wire import pb
from programs import eventually
from raw_http2 import PING, RawConnection
from raw_stub import RawStub, array_of, inline, refused, spec

MIB = 1 << 20
SMALL = inline(np.arange(256, dtype=np.uint8))


def histogram_request(size):
    return pb.HistogramRequest(input=inline(np.zeros(size, np.uint8))).SerializeToString()


def announce(size):
    return [("clserve-message-bytes", str(size))]


@pytest.mark.parametrize("senders", [1, 20])
def test_small_calls_pass_slow_senders_who_then_finish(start_with_metrics, senders):
    server = start_with_metrics("--host-memory=3GiB")
    request = histogram_request(20 * MIB)
    with ExitStack() as stack:
        slow = [stack.enter_context(RawConnection(server.address)) for _ in range(senders)]
        for connection in slow:
            connection.start("Histogram", len(request))
            assert connection.send(request[: MIB // 4])
        eventually(lambda: server.metric("calls_in_progress") == senders)
        stub = RawStub(server.address)
        for _ in range(3):
            assert (array_of(stub.Histogram(input=SMALL).counts) == 1).all()
        assert slow[0].send(request[MIB // 4 :], last=True)
        assert slow[0].succeeded()


def test_small_calls_pass_a_sender_who_stops_near_the_end(start_with_metrics):
    server = start_with_metrics("--host-memory=3GiB")
    request = histogram_request(40 * MIB)
    with RawConnection(server.address) as slow:
        slow.start("Histogram", len(request))
        assert slow.send(request[:-1])
        assert RawStub(server.address).ListDevices().devices
        # What has arrived is counted, in place of the largest message.
        eventually(lambda: 0 < server.metric("message_memory_bytes") <= len(request))
        assert slow.send(request[-1:], last=True)
        assert slow.succeeded()


def test_announcing_without_sending_does_not_hold_the_memory(start_with_metrics):
    server = start_with_metrics("--host-memory=768MiB")
    with ExitStack() as stack:
        for size in (64 * MIB, 32 * MIB):
            idle = stack.enter_context(RawConnection(server.address))
            idle.start("Histogram", size, announce(size))
        eventually(lambda: server.metric("calls_in_progress") == 2)
        eventually(lambda: server.metric("message_memory_bytes") <= 96 * MIB, seconds=30)
        counts = RawStub(server.address).Histogram(input=inline(np.zeros(MIB, np.uint8))).counts
        assert array_of(counts)[0] == MIB
        assert server.metric("calls_in_progress") >= 2


@pytest.mark.parametrize(
    ("method", "metadata", "text"),
    [
        ("Histogram", announce(1000), b"clserve-message-bytes allows"),
        ("Histogram", [], b"a message may have 1 MiB"),
        ("Upload", [], b"a message may have 1 MiB"),
        ("Describe", [], b"a message may have 1 MiB"),
    ],
)
def test_a_message_too_large_is_cut_off_as_it_arrives(start_server, method, metadata, text):
    server = start_server("--max-message-bytes=1MiB", "--host-memory=8GiB")
    with RawConnection(server.address) as connection:
        connection.start(method, 1024 * MIB, metadata)
        sent = 0
        while sent < 256 and connection.send(bytes(MIB)):
            sent += 1
        assert sent < 256
        assert text in connection.trailers
    assert RawStub(server.address).ListDevices().devices


@pytest.mark.parametrize("host", ["[::1]", "[::ffff:127.0.0.1]", "localhost"])
def test_connections_are_measured_in_either_family(start_server, host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    server = start_server(f"--listen={host}:0", "--insecure")
    with RawConnection(server.address) as connection:
        connection.start("Histogram", 1024 * MIB, announce(1000))
        assert not all(connection.send(bytes(MIB)) for _ in range(256))


def ask_for_a_large_reply_and_never_read(server):
    column, row = np.ones((6000, 1), np.uint8), np.ones(6000, np.uint8)
    request = pb.MultiplyRequest(a=inline(column), b=inline(row), output_dtype=1)
    request = request.SerializeToString()
    connection = RawConnection(server.address, reads=False)
    connection.start("Multiply", len(request))
    connection.send(request, last=True)
    eventually(lambda: len(connection.socket.recv(MIB, socket.MSG_PEEK)) > 10_000)
    return connection


def test_an_unread_reply_is_freed_after_the_message_timeout(start_with_metrics):
    server = start_with_metrics("--message-timeout=0.5s")
    with ask_for_a_large_reply_and_never_read(server):
        # Sooner than the kernel would give up on the connection.
        eventually(lambda: server.metric("message_memory_bytes") == 0, seconds=20)
        assert server.metric("calls_in_progress") == 0


def test_an_unread_reply_does_not_spoil_a_stop(start_server):
    server = start_server("--drain-timeout=0.1s")
    with ask_for_a_large_reply_and_never_read(server):
        assert server.stop() == 0


def test_renewals_pass_at_the_limit_of_calls(start_with_metrics):
    server = start_with_metrics("--max-calls=1")
    stub = RawStub(server.address)
    data = np.zeros(9, np.uint8)
    handle = stub.upload(data)
    eventually(lambda: server.metric("calls_in_progress") == 0)
    messages = queue.Queue()
    messages.put({"header": spec(data)})
    occupant = stub.method("Upload").future(iter(messages.get, None))
    eventually(lambda: server.metric("calls_in_progress") == 1)
    with refused("UNAVAILABLE", "limit of 1 calls", retry="later"):
        stub.ListDevices()
    assert stub.Describe(handles=[handle]).handles[0].handle == handle
    stub.Release(handles=[handle])
    occupant.cancel()
    messages.put(None)


def test_watchers_do_not_crowd_out_health_checks(start_server):
    stub = RawStub(start_server().address)
    watchers = [stub.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"") for _ in range(1024)]
    for watcher in watchers:
        next(watcher)
    assert stub.health() == 1
    stub.channel.close()


def test_an_upload_without_data_expires_whatever_its_lease(start_server):
    stub = RawStub(start_server("--message-timeout=1s").address)
    data = np.zeros(MIB, np.uint8)
    header = spec(data) | {"striped": True, "lease_seconds": 7 * 24 * 3600}
    whole = stub.upload(data[:9], lease_seconds=3600)
    for _ in range(96):
        handle = stub.Upload([{"header": header}]).handle
    # Only data renews it.
    with refused("NOT_FOUND", "expired"):
        for _ in range(1000):
            stub.Describe(handles=[handle])
            time.sleep(0.05)
    stub.Release(handles=[whole])
    eventually(lambda: stub.usage() == (0, 0))


def test_a_client_may_ping_as_often_as_it_likes(own_server):
    with RawConnection(own_server.address) as connection:
        for count in range(1, 9):
            connection.send_frame(PING, 0, 0, bytes(8))
            eventually(lambda count=count: connection.pongs == count or connection.ended.is_set())
        connection.start("ListDevices", 2)
        connection.send(b"\x08\x00", last=True)
        assert connection.succeeded()


@pytest.mark.long
def test_a_silent_client_loses_its_call(start_with_metrics):
    server = start_with_metrics("--message-timeout=1h")
    with RawConnection(server.address, reads=False) as silent:
        silent.start("Upload", 100)
        eventually(lambda: server.metric("calls_in_progress") == 1)
        eventually(lambda: server.metric("calls_in_progress") == 0, seconds=45)
