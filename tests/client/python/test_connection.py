"""What is particular to Python's connections. ../policy has the tests that it shares with C++."""

import socket

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from programs import make_certificate

MIB = 1 << 20


def test_an_absent_server_is_named(monkeypatch):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{never_listening.getsockname()[1]}"
        monkeypatch.setenv("CLSERVE_SERVER", address)
        with pytest.raises(clserve.UnavailableError, match=f"clserved at {address}"):
            clserve.Client(retries=1).devices()


def test_a_shared_array_outlives_a_restart(start_server):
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
