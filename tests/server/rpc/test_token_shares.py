"""One token of several cannot take the whole of any limit."""

import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from programs import eventually
from raw_http2 import RawConnection
from raw_stub import RawStub, array_of, inline, refused, spec

POINTS = np.random.default_rng(2).standard_normal((32768, 8), np.float32)


def bearer(token):
    return [("authorization", f"Bearer {token}")]


@pytest.fixture
def shared(start_with_metrics, tmp_path):
    """`shared(*flags)` gives a server, and stubs with a `read` token and with another."""

    def start(*flags):
        (tmp_path / "tokens").write_text("greedy read\nother\n")
        server = start_with_metrics("--token-file", tmp_path / "tokens", *flags)
        return server, *(RawStub(server.address, metadata=bearer(t)) for t in ("greedy", "other"))

    return start


WAYS_TO_HOLD_MEMORY = {
    "upload": lambda stub: stub.upload(POINTS),
    "header": lambda stub: stub.Upload([{"header": spec(POINTS) | {"striped": True}}]).handle,
    "result": lambda stub: stub.Slice(input=inline(POINTS), keep=True).output.handle,
    "index": lambda stub: stub.CreateIndex(points=inline(POINTS)).index.name,
}


@pytest.mark.parametrize("hold", WAYS_TO_HOLD_MEMORY.values(), ids=WAYS_TO_HOLD_MEMORY)
def test_memory(shared, hold):
    _, greedy, other = shared("--host-memory=96MiB", "--device-memory=32MiB")
    held = []
    with refused("RESOURCE_EXHAUSTED", "--token-share"):
        for _ in range(96):
            held.append(hold(greedy))
    assert len(held) > 16
    points = {"handle": other.upload(POINTS)}
    assert array_of(other.Knn(points=points, queries=inline(POINTS[5:6]), k=1).indices) == [[5]]
    greedy.Release(handles=held[:1])
    assert hold(greedy)


def test_upserts_beyond_the_share_do_not_fail_deletions_beside_them(shared):
    _, greedy, _ = shared("--host-memory=96MiB", "--device-memory=32MiB")
    name = greedy.CreateIndex(points=inline(POINTS)).index.name
    for rows in (POINTS, POINTS[:512]):
        with refused("RESOURCE_EXHAUSTED", "--token-share"):
            for _ in range(96):
                greedy.upload(rows)

    def upsert():
        with refused("RESOURCE_EXHAUSTED", "--token-share"):
            greedy.Upsert(name=name, points=inline(POINTS[:1024]))

    def delete(row):
        assert greedy.DeleteRows(name=name, ids={"integers": inline(np.int64([row]))}).deleted_rows

    with ThreadPoolExecutor(16) as pool:
        calls = [(pool.submit(upsert), pool.submit(delete, row)) for row in range(300)]
    for call in itertools.chain(*calls):
        call.result()


def test_a_released_value_counts_while_a_call_holds_it(shared):
    _, greedy, _ = shared("--host-memory=512MiB", "--token-share=0.5")
    large = np.zeros(greedy.GetServerInfo().host_budget_bytes // 3, np.uint8)
    chunks = [{"data": chunk.tobytes()} for chunk in np.array_split(large, 64)]
    handle = greedy.Upload([{"header": spec(large)}, *chunks]).handle
    unread = greedy.Download(handle=handle)
    next(unread)
    greedy.Release(handles=[handle])
    with refused("RESOURCE_EXHAUSTED", "--token-share"):
        greedy.Upload([{"header": spec(large) | {"striped": True}}])
    unread.cancel()


def test_a_lone_token_has_no_share(start_server, tmp_path):
    (tmp_path / "tokens").write_text("only\n")
    server = start_server("--token-file", tmp_path / "tokens", "--token-share=0.001")
    stub = RawStub(server.address, metadata=bearer("only"))
    header = {"dtype": 1, "shape": [stub.ListDevices().devices[0].budget_bytes // 100]}
    assert stub.Upload([{"header": header | {"striped": True}}]).handle


def test_handles(shared):
    _, greedy, other = shared("--host-memory=64MiB", "--token-share=0.1")
    tiny = np.zeros(1, np.uint8)
    with refused("RESOURCE_EXHAUSTED", "handles (--token-share)"):
        for _ in range(1000):
            greedy.upload(tiny)
    assert other.upload(tiny)


def test_calls(shared):
    server, greedy, other = shared("--max-calls=4")
    messages = queue.Queue()
    upload = greedy.method("Upload")
    idle = [upload.future(iter(messages.get, None), metadata=greedy.metadata) for _ in range(3)]
    eventually(lambda: server.metric("calls_in_progress") == 3)
    with refused("UNAVAILABLE", "share of 3 calls", retry="later"):
        greedy.ListDevices()
    assert other.ListDevices().devices
    for _ in idle:
        messages.put(None)


def test_message_memory(shared):
    server, greedy, other = shared("--host-memory=96MiB", "--token-share=0.4")
    # An open stream keeps 8 MiB of the 24.
    with RawConnection(server.address) as stream:
        stream.start("Upload", 100, bearer("greedy"))
        eventually(lambda: server.metric("message_memory_bytes") == 8 << 20)
        with refused("UNAVAILABLE", "--token-share", retry="later"):
            greedy.Slice(input=inline(POINTS))
        assert np.array_equal(array_of(other.Slice(input=inline(POINTS)).output), POINTS)
    eventually(lambda: server.metric("message_memory_bytes") == 0)
    # By itself a call may exceed the share.
    large = np.zeros(7 << 20, np.uint8)
    assert array_of(greedy.Slice(input=inline(large)).output).size == large.size


def test_queue(shared):
    _, greedy, other = shared("--max-queue=2", "--token-share=0.5")
    rows = {"handle": greedy.upload(np.random.default_rng(3).random((300_000, 64), np.float32))}
    search = {"points": rows, "queries": rows, "k": 1, "keep": True}
    calls = [greedy.method("Knn").future(search, metadata=greedy.metadata) for _ in range(3)]
    with refused("UNAVAILABLE", "queued calls (--token-share)", retry="later"):
        eventually(lambda: next((call for call in calls if call.done()), None)).result()
    assert array_of(other.Histogram(input=inline(np.zeros(3, np.uint8))).counts)[0] == 3
    for call in calls:
        call.cancel()


def test_leases_have_a_limit(start_server):
    stub = RawStub(start_server("--max-lease=1m").address)
    with refused("INVALID_ARGUMENT", "to 60 (--max-lease)"):
        stub.upload(POINTS[0], lease_seconds=61)
    assert stub.Describe(handles=[stub.upload(POINTS[0])]).handles[0].lease_seconds == 60
