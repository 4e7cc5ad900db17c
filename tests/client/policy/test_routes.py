"""Which replica gets a call and how its data travels, as servers come, go and freeze."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import pytest
from name_server import rotating_name_server
from policy_support import KIB, MIB, Failure, both, fails_with, refusal, server_of

from clserve._wire import pb
from programs import eventually


def meet_all(library, count):
    """Waits until the balancer has sent calls to `count` servers."""
    ids = set()
    eventually(lambda: ids.add(library.server_id()) or len(ids) == count)


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    # Its threads run on for a moment.
    os.waitpid(server.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("is_near", [True, False])
def test_data_travels_by_size_and_reach(connect, server, client, start_proxy, is_near):
    socket = {"shm_socket": client.server_info().shm_socket} if is_near else {}
    proxy = start_proxy(server, **socket)
    library = connect(proxy.address)
    assert library.echo(bytes=4 * KIB)
    [call] = proxy.calls
    assert call.sizes == [int(call.metadata["clserve-message-bytes"])]

    def way_of(size):
        assert library.echo(bytes=size)
        request = pb.SliceRequest.FromString(proxy.seen("Slice")[-1].requests[0])
        return request.input.WhichOneof("kind")

    ways = [way_of(size) for size in (64 * KIB - 4, 64 * KIB, 2 * MIB - 4, 2 * MIB)]
    assert ways == (["tensor", *["shared"] * 3] if is_near else [*["tensor"] * 3, "handle"])


@pytest.mark.parametrize("size", [8, 3 * MIB])
def test_calls_are_spread(connect, server, other_server, start_proxy, size):
    proxies = [start_proxy(server), start_proxy(other_server)]
    library = connect(both(*proxies))
    eventually(lambda: library.echo(bytes=size) and all(p.seen("Slice") for p in proxies))


def test_handles_stay_together_even_after_a_lost_call(connect, server, other_server, start_proxy):
    proxies = [start_proxy(server), start_proxy(other_server)]
    library = connect(both(*proxies))
    meet_all(library, 2)
    for proxy in proxies:
        proxy.intercept = refusal("Upload", [2, 4])
    ways = ["auto", "inline", "inline", "stream", "auto"]
    handles = [library.upload(bytes=8, transport=way) for way in ways]
    handles.append(library.create(name="", rows=2)["name"])
    assert len(set(map(server_of, handles))) == 1
    assert library.use_held()


def test_a_replica_that_drains_is_left_at_once(connect, server, other_server, start_proxy):
    proxies = [start_proxy(server), start_proxy(other_server)]
    library = connect(both(*proxies), retries=1)
    meet_all(library, 2)
    before = library.upload(bytes=8)
    [home] = [proxy for proxy in proxies if proxy.seen("Upload")]
    home.intercept = lambda call, context: refusal(call.method, advice="elsewhere")(call, context)
    for size in 8, 3 * MIB, 9 * MIB, 3 * MIB:
        assert library.echo(bytes=size)
    assert server_of(library.upload(bytes=3 * MIB)) != server_of(before)


@pytest.mark.parametrize("answers", [1, 2])
def test_handles_outlive_connections_under_rotating_dns(connect, start_server, answers):
    first = start_server("--max-connection-age=200ms")
    port = first.address.rpartition(":")[2]
    start_server("--max-connection-age=200ms", "--listen", f"127.0.0.2:{port}")
    with rotating_name_server(["127.0.0.1", "127.0.0.2"], answers) as name_server:
        library = connect(f"dns://{name_server}/clserve.test:{port}")
        library.upload(bytes=MIB)
        end = time.monotonic() + 2.5
        while time.monotonic() < end:
            library.upload(bytes=8)
            assert library.use_held()
            assert library.echo(bytes=MIB)
            time.sleep(0.1)


def test_a_restart_loses_handles_and_nothing_else(connect, start_server):
    first = start_server()
    library = connect(first.address, retries=10)
    assert library.echo(bytes=MIB)
    library.upload(bytes=MIB)
    first.stop()
    start_server("--listen", first.address)
    assert library.echo(bytes=MIB)
    assert library.echo(bytes=MIB, transport="shared")
    with fails_with("FAILED_PRECONDITION"):
        library.use_held()
    library.drop_held()
    library.upload(bytes=8)
    library.upload(bytes=MIB)
    assert library.use_held()


def test_behind_a_proxy_large_calls_go_inline_and_stay_so(
    connect, server, other_server, start_proxy
):
    proxy = start_proxy(server, other_server)
    library = connect(proxy.address)
    # Whether a handle meets its server is a matter of luck, which this takes out.
    refuse = refusal("Slice", code="FAILED_PRECONDITION")

    def refuse_handles(call, context):
        if call.method == "Slice" and max(call.sizes) < KIB:
            refuse(call, context)

    proxy.intercept = refuse_handles
    assert library.echo(bytes=3 * MIB)
    uploads = len(proxy.seen("Upload"))
    assert library.echo(bytes=3 * MIB)
    assert len(proxy.seen("Upload")) == uploads
    with fails_with("FAILED_PRECONDITION"):
        library.echo(bytes=3 * MIB, transport="stream")


def test_behind_a_proxy_an_index_is_made_by_one_stream(connect, server, start_proxy):
    proxy = start_proxy(server)
    proxy.intercept = refusal("CreateIndex", code="FAILED_PRECONDITION")
    library = connect(proxy.address)
    assert library.create(name="policy-one-stream", rows=300_000)["rows"] == 300_000
    library.delete(name="policy-one-stream")
    header = pb.UploadRequest.FromString(proxy.seen("Upload")[-1].requests[0]).header
    assert header.create_index.name == "policy-one-stream"


def test_held_handles_outlive_their_lease_beside_a_dead_one(connect, server, client):
    library = connect(server.address)
    dead = library.create(name="", rows=1, lease=2)["name"]
    library.upload(bytes=8, lease=2)
    client.delete_index(dead)
    time.sleep(3)
    assert library.use_held()


def test_a_forked_child_neither_uses_nor_frees_its_parents_client(connect, server):
    library = connect(server.address)
    library.upload(bytes=MIB)
    assert library.fork()
    assert library.use_held()


def test_a_frozen_server_ends_calls_that_have_no_deadline(connect, start_server):
    server = start_server()
    library = connect(server.address, keepalive=1, retries=1)

    def has_uploaded():
        # With so short a keepalive, a busy machine may take too long to connect.
        with suppress(Failure):
            return library.upload(bytes=8)

    eventually(has_uploaded)
    with frozen(server):
        for call in library.use_held, library.server_id:
            with fails_with("UNAVAILABLE"):
                call()


def test_a_frozen_replica_is_left_out(connect, start_server):
    servers = [start_server(), start_server()]
    library = connect(both(*servers), keepalive=1, retries=10)
    meet_all(library, 2)
    home = server_of(library.upload(bytes=8))
    [victim] = [s for s in servers if connect(s.address).server_id() == home]
    with frozen(victim):
        assert server_of(library.upload(bytes=8)) != home
        for size in [8, MIB] * 3:
            assert library.echo(bytes=size)
        assert home not in {library.server_id() for _ in range(6)}
    meet_all(library, 2)


@pytest.mark.long
@pytest.mark.parametrize("size", [8, 3 * MIB, 40 * MIB])
def test_by_default_a_frozen_server_is_noticed_within_30_seconds(connect, start_server, size):
    server = start_server()
    library = connect(server.address)
    assert library.echo(bytes=MIB)
    with frozen(server), fails_with("UNAVAILABLE"):
        library.echo(bytes=size, timeout=30)


@pytest.mark.long
def test_a_frozen_servers_socket_is_waited_for_only_once(connect, start_server):
    server = start_server()
    library = connect(server.address)
    library.upload(bytes=MIB)
    # Each input wants a region. The handle takes the call to the socket with no question before.
    with frozen(server), fails_with("UNAVAILABLE"):
        library.use_held(further_inputs=10, timeout=30)
    eventually(library.server_id)
    assert library.echo(bytes=3 * MIB, transport="shared")


@pytest.mark.long
def test_pings_do_not_end_an_idle_connection(connect, start_server):
    server = start_server()
    library = connect(server.address, retries=0)
    library.upload(bytes=8, lease=600)
    time.sleep(45)
    assert library.use_held()
