"""Deadlines, retries, balancers, restarts and credentials."""

import itertools
import socket
import threading

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from programs import eventually, make_certificate

MIB = 1 << 20


def refuse(proxy, method, turns, code="UNAVAILABLE"):
    """Makes those calls of `method` fail, counting from 1."""

    count = itertools.count(1)

    def intercept(call, context):
        if call.method == method and next(count) in turns:
            context.abort(grpc.StatusCode[code], "the queue is full")

    proxy.intercept = intercept


def test_unavailable_is_retried_a_bounded_number_of_times(server, start_proxy):
    proxy = start_proxy(server)
    refuse(proxy, "Slice", [1, 2, 3, 4, 5])
    with clserve.Client(proxy.address, retries=2) as client:
        with pytest.raises(clserve.UnavailableError, match="the queue is full"):
            client.slice(np.uint8([5, 6]), 1)
        assert len(proxy.calls) == 3
        assert client.slice(np.uint8([5, 6]), 1) == 6
        with pytest.raises(clserve.InvalidArgumentError):
            client.histogram(np.uint8([1]), bins=0)
        assert len(proxy.seen("Histogram")) == 1


def test_timeout_ends_a_stalled_call(server, start_proxy):
    proxy = start_proxy(server)
    ended = threading.Event()
    proxy.intercept = lambda call, context: ended.wait(60)
    with clserve.Client(proxy.address, timeout=0.2) as client:
        for call in client.upload, client.histogram:
            with pytest.raises(clserve.DeadlineExceededError):
                call(np.uint8([1]))
    ended.set()


def test_an_absent_server_is_named(monkeypatch):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{never_listening.getsockname()[1]}"
        monkeypatch.setenv("CLSERVE_SERVER", address)
        with pytest.raises(clserve.UnavailableError, match=f"clserved at {address}"):
            clserve.Client(retries=1).devices()


def test_plain_calls_are_balanced_and_handles_stay_put(server, other_server, start_proxy):
    proxies = [start_proxy(server), start_proxy(other_server)]
    with clserve.Client("ipv4:" + ",".join(proxy.address for proxy in proxies)) as client:

        def both_get_work():
            client.histogram(np.uint8([1]))
            return all(proxy.seen("Histogram") for proxy in proxies)

        eventually(both_get_work)
        values = np.arange(9 * MIB).astype(np.uint8)
        kept = client.upload(values)
        for i in range(6):
            assert np.asarray(kept[i]) == i
    assert sorted(len(proxy.seen("Slice")) for proxy in proxies) == [0, 6]


def test_large_calls_fall_back_to_inline(server, other_server, start_proxy, rng):
    proxy = start_proxy(server, other_server)
    values = rng.integers(0, 256, 9 * MIB, np.uint8)
    with clserve.Client(proxy.address, lease=2) as client:
        assert_array_equal(client.slice(values, ...), values)
        uploads = len(proxy.seen("Upload"))
        assert_array_equal(client.slice(values, ...), values)
    assert len(proxy.seen("Upload")) == uploads, "the client remembers"


def test_an_index_falls_back_to_one_stream(server, start_proxy, rng):
    proxy = start_proxy(server)
    proxy.intercept = lambda call, context: (
        call.method == "CreateIndex"
        and context.abort(grpc.StatusCode.FAILED_PRECONDITION, "a handle of another server")
    )
    points = rng.random((18_000, 128), np.float32)
    with clserve.Client(proxy.address) as client:
        index = client.create_index(points, "python-balanced", ids=np.arange(len(points)))
        client.delete_index(index.name)
    assert (index.rows, index.has_ids) == (len(points), True)
    assert sum(proxy.seen("Upload")[-1].sizes) > points.nbytes


def test_a_restart_loses_handles_but_not_the_client(start_server):
    first = start_server()
    with clserve.Client(first.address, retries=10) as client:
        frame = client.shared_array(MIB, np.uint8)
        frame[:] = 3
        kept = client.upload(frame)
        first.stop()
        start_server("--listen", first.address)
        assert client.histogram(frame).counts[3] == MIB
        with pytest.raises(clserve.FailedPreconditionError):
            np.asarray(kept)
        assert client.histogram(frame, transport="shared").counts[3] == MIB


def test_mutual_tls_and_tokens(start_server, tmp_path, monkeypatch, request):
    server_cert, server_key = make_certificate(tmp_path, "server")
    cert, key = make_certificate(tmp_path, "client")
    (tmp_path / "tokens").write_text("token-of-a-writer write\ntoken-of-a-reader read\n")
    server = start_server(
        *("--tls-cert", server_cert, "--tls-key", server_key, "--tls-client-ca", cert),
        *("--token-file", tmp_path / "tokens"),
    )
    good = {"tls_ca": server_cert, "tls_cert": cert, "tls_key": key, "token": "token-of-a-writer"}

    def connect(**changes):
        client = clserve.Client(server.address, retries=0, transport="stream", **good | changes)
        request.addfinalizer(client.close)
        return client

    values = np.arange(9 * MIB).astype(np.uint8)
    assert_array_equal(np.asarray(connect().upload(values)), values)
    with pytest.raises(clserve.UnauthenticatedError):
        connect(token="wrong").devices()
    with pytest.raises(clserve.PermissionDeniedError):
        connect(token="token-of-a-reader").delete_index("any")
    for changes in {"tls_cert": None, "tls_key": None}, {"tls_ca": cert}:
        with pytest.raises(clserve.UnavailableError):
            connect(**changes).devices()
    with pytest.raises(ValueError, match="one line"):
        connect(token="token-of-a-writer\n")
    variables = ["CLSERVE_TLS_CA", "CLSERVE_CLIENT_CERT", "CLSERVE_CLIENT_KEY", "CLSERVE_TOKEN"]
    for variable, value in zip(variables, good.values(), strict=True):
        monkeypatch.setenv(variable, str(value))
    assert connect(**dict.fromkeys(good)).devices()
