"""Calls on this host stay off HTTP proxies, and a token never crosses a network unawares."""

import select
import socket

import pytest
from name_server import rotating_name_server
from policy_support import MIB, fails_with

from programs import attempt, run

ON_THIS_HOST = [
    *("localhost:1", "LOCALHOST", "dns:localhost:1", "dns:///localhost:1", "0.0.0.0:1"),
    *("127.0.0.1:1", "127.9.8.7", "[::1]:1", "::1", "[::]:1", "[::ffff:127.0.0.1]:1"),
    *("ipv4:127.0.0.1:1,127.0.0.2:1", "ipv4:///127.0.0.1:1", "ipv6:[::1]:1", "ipv6:%5B::1%5D:1"),
    *("unix:/run/clserve.sock", "unix-abstract:clserve"),
]
# These are only ever parsed.
ELSEWHERE = [
    *("clserve.test:1", "localhost.test:1", "127.0.0.1.test:1", "192.0.2.1:1", "[2001:db8::1]:1"),
    *("ipv4:127.0.0.1:1,192.0.2.1:1", "[::ffff:192.0.2.1]:1", "xds:///localhost"),
    *("dns://127.0.0.1/clserve.test:1", "dns://192.0.2.1/localhost:1", "dns:///a/localhost:1"),
]
LOAD = ["clserve-load", "--op", "slice", "--shape", "8", "--warm-up", "0s", "--duration", "10ms"]


def test_which_targets_are_on_this_host(connect, server):
    library = connect(server.address)
    targets = ON_THIS_HOST + ELSEWHERE
    assert [t for t in targets if library.is_on_this_host(target=t)] == ON_THIS_HOST


@pytest.fixture
def proxy_variables():
    """Name an HTTP proxy, to which nothing may connect."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], url)
        yield proxies | {"no_proxy": "", "no_grpc_proxy": ""}
        assert not select.select([listener], [], [], 0)[0]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_never_proxied(connect, server, proxy_variables, host):
    library = connect(server.address.replace("127.0.0.1", host), env=proxy_variables)
    assert library.echo(bytes=9 * MIB, transport="stream", timeout=60)


def test_the_programs_do_not_proxy_loopback(server, proxy_variables):
    run("clserve", "health", "--server", server.address, env=proxy_variables)
    run(*LOAD, "--server", server.address, env=proxy_variables)


@pytest.fixture
def distant(server, start_proxy):
    """A proxy, and a target that leads to it through a name which could stand for any host."""
    proxy = start_proxy(server)
    with rotating_name_server(["127.0.0.1"], 1) as name_server:
        yield proxy, f"dns://{name_server}/clserve.test:{proxy.address.rpartition(':')[2]}"


def test_a_token_needs_tls_or_loopback_or_consent(connect, distant):
    proxy, target = distant
    with fails_with("INVALID_ARGUMENT.*unencrypted.*insecure"):
        connect(target, token="secret")
    assert not proxy.calls
    assert connect(target).server_id()
    for allowed in (
        connect(proxy.address, token="secret"),
        connect(target, token="secret", insecure=True),
    ):
        assert allowed.server_id()
        assert proxy.calls[-1].metadata["authorization"] == "Bearer secret"


def test_the_load_tester_follows_the_rule_for_tokens(distant):
    proxy, target = distant
    env = {"CLSERVE_TOKEN": "secret", "CLSERVE_SERVER": target}
    refused = attempt(*LOAD, env=env)
    assert refused.returncode != 0
    assert "--insecure" in refused.stderr
    assert not proxy.calls
    run(*LOAD, "--insecure", env=env)
    run(*LOAD, env=env | {"CLSERVE_CLIENT_INSECURE": "1"})


@pytest.mark.parametrize("token", ["two words", "ended\n", "caf\u00e9"])
def test_a_token_that_no_server_could_have_is_refused(connect, server, token):
    with fails_with("INVALID_ARGUMENT: token.*space"):
        connect(server.address, token=token)
