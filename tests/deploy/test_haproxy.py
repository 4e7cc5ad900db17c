"""Whom HAProxy lets in. tests/end_to_end/test_replicas.py has its balancing."""

from contextlib import contextmanager

import numpy as np
import pytest

import clserve
from launcher import ROOT
from programs import attempt, background, environment, eventually, free_address, make_certificate

pytestmark = pytest.mark.long

FOLDER = ROOT / "deploy/haproxy"
HAPROXY = ["haproxy", "-f", FOLDER / "haproxy.cfg"]
WRITER, READER = "a-token-that-may-write", "a-token-that-may-read"


@contextmanager
def proxy_of(replica, **settings):
    """Yields the address of HAProxy, with `replica` in the place of all three."""
    front = free_address()
    env = {f"REPLICA{n}": replica.address for n in (1, 2, 3)}
    env |= {"FRONT": front, "PATH": f"{FOLDER}:{environment()['PATH']}"}
    with background(*HAPROXY, env=env | settings):
        yield front


def test_a_certificate_without_tokens_is_refused():
    refused = attempt(*HAPROXY, "-c", env={"FRONT_CERT": "front.pem"})
    assert refused.returncode != 0
    assert "TOKENS is not" in refused.stderr


@pytest.mark.parametrize("replica_asks", [True, False])
def test_with_a_certificate_only_known_tokens_pass(replica_asks, start_server, tmp_path):
    tokens, both = tmp_path / "tokens", tmp_path / "front.pem"
    tokens.write_text(f"# A comment\n{WRITER}\n\n{READER} read\n")
    cert, key = make_certificate(tmp_path, "front")
    both.write_text(cert.read_text() + key.read_text())
    replica = start_server("--warm-up=false", *["--token-file", tokens] * replica_asks)

    def client(token):
        return clserve.Client(front, tls_ca=cert, token=token, transport="inline")

    with proxy_of(replica, FRONT_CERT=str(both), TOKENS=str(tokens)) as front:
        health = ["clserve", "health", "--server", front, "--tls-ca", cert]
        eventually(lambda: attempt(*health).returncode == 0)
        for stranger in "", "#", "read", WRITER[:-1], f"{WRITER}x":
            with client(stranger) as caller, pytest.raises(clserve.UnauthenticatedError):
                caller.devices()
        with client(WRITER) as writer, client(READER) as reader:
            writer.create_index(np.eye(2, dtype=np.float32), "points")
            assert [index.name for index in reader.list_indexes()] == ["points"]
            if replica_asks:
                with pytest.raises(clserve.PermissionDeniedError):
                    reader.delete_index("points")


def test_without_a_certificate_it_serves_this_host(server):
    with proxy_of(server) as front:
        eventually(lambda: attempt("clserve", "devices", "--server", front).returncode == 0)
