"""AsyncClient: the Client's calls, their cancellation and their types."""

import asyncio
import inspect
import sys
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from clserve._async_client import _MAX_CALLS
from launcher import ROOT, Server
from programs import eventually, fetch, free_address, run
from proxy import Proxy

POINTS = np.random.default_rng(3).random((2000, 8), np.float32)


async def until(check):
    await asyncio.to_thread(eventually, check)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.fixture
def aclient(client):
    return clserve.AsyncClient.of(client)


@pytest.fixture(scope="module")
def watched():
    """A server of these tests' own, whose `metric(name)` sums the series that start so."""
    metrics = free_address()
    with Server("--metrics-listen", metrics, env={"CLSERVE_WARM_UP": "false"}) as server:
        server.metric = lambda name: sum(
            float(line.split()[-1])
            for line in fetch(metrics, "/metrics").splitlines()
            if line.startswith(f"clserve_{name}")
        )
        yield server


@pytest.fixture
def held(server):
    """A proxy that holds each ListDevices until `release` is set."""
    proxy = Proxy([server.address], "")
    proxy.release = threading.Event()
    proxy.intercept = lambda call, _: call.method == "ListDevices" and proxy.release.wait(300)
    yield proxy
    proxy.release.set()
    proxy.close()


def test_it_has_every_call_of_the_client_with_its_parameters():
    for name, method in inspect.getmembers(clserve.Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            ours = getattr(clserve.AsyncClient, name)
            assert inspect.signature(ours).parameters == inspect.signature(method).parameters
            is_async = inspect.iscoroutinefunction(ours) or inspect.isasyncgenfunction(ours)
            assert is_async == (name != "__init__")


async def test_many_calls_at_once_get_their_own_answers(server):
    async with clserve.AsyncClient(server.address) as client:
        index = await client.create_index(POINTS)
        assert client.last_execution == index.execution
        rows = range(3 * _MAX_CALLS)
        found = await asyncio.gather(*(client.knn(index, POINTS[[row]], 1) for row in rows))
        assert [result.indices.item() for result in found] == list(rows)
        # Those searches were other tasks'.
        assert client.last_execution == index.execution
        with pytest.raises(clserve.NotFoundError):
            await client.get_index("async.absent")
    with pytest.raises(ValueError, match="closed"):
        await client.devices()


@pytest.mark.parametrize("transport", ["inline", "stream", "shared"])
async def test_large_arrays_travel_both_ways(aclient, transport):
    values = np.arange(3 << 20, dtype=np.int32)
    on_device = await aclient.upload(values, transport=transport)
    assert_array_equal(await aclient.download(on_device, transport=transport), values)


async def test_batches_come_from_and_go_to_async_iterators(aclient):
    async def batches(of):
        for part in np.split(of, 4):
            await asyncio.sleep(0)
            yield part

    ids = np.arange(len(POINTS)) * 3
    index = await aclient.create_index(batches(POINTS), ids=batches(ids))
    # Each copy's source needs a thread of the same client.
    copies = [aclient.create_index(aclient.scan_rows(index)) for _ in range(_MAX_CALLS + 1)]
    copy = (await asyncio.gather(*copies))[-1]
    scanned = [rows async for rows in aclient.scan_rows(copy)]
    assert_array_equal(np.concatenate([rows.points for rows in scanned]), POINTS)
    assert_array_equal(np.concatenate([rows.ids for rows in scanned]), ids)


async def test_a_source_that_raises_changes_nothing(aclient):
    async def batches():
        yield POINTS
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        await aclient.create_index(batches(), "async.broken")
    assert await aclient.list_indexes("async.broken") == []


async def test_cancelling_a_search_stops_the_server(watched):
    def cpu_ticks():
        fields = Path(f"/proc/{watched.process.pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    def is_idle():
        before = cpu_ticks()
        time.sleep(0.3)
        return cpu_ticks() == before

    async with clserve.AsyncClient(watched.address) as client:
        if (await client.devices())[0].id != "pocl:cpu:0":
            pytest.skip("needs PoCL, since a GPU ends this search at once")
        # Their 10^12 pairs take a CPU many minutes.
        points = np.random.default_rng(4).random((1_000_000, 8), np.float32)
        index = await client.create_index(
            points, options=clserve.IndexOptions("manhattan", "brute_force")
        )
        await client.knn(index, points[:100], 1)
        before = cpu_ticks()
        search = asyncio.create_task(client.knn(index, None, 1))
        await until(lambda: cpu_ticks() > before + 50)
        await cancel(search)
        await until(lambda: watched.metric('requests_total{code="CANCELLED",operation="Knn"}'))
        await until(is_idle)
        assert (await client.knn(index, points[5:6], 1)).indices.item() == 5


async def test_cancelling_an_upload_ends_its_source_and_makes_no_index(watched):
    has_ended = asyncio.Event()

    async def batches():
        try:
            yield POINTS
            await asyncio.Event().wait()
        finally:
            has_ended.set()

    async with clserve.AsyncClient(watched.address) as client:
        await client.server_info()
        upload = asyncio.create_task(client.create_index(batches(), "cancelled"))
        await until(lambda: watched.metric("calls_in_progress") == 1)
        await cancel(upload)
        await has_ended.wait()
        await until(lambda: watched.metric("calls_in_progress") == 0)
        assert await client.list_indexes() == []


async def test_leaving_a_scan_ends_its_stream(watched):
    async with clserve.AsyncClient(watched.address) as client:
        index = await client.create_index(np.zeros((200_000, 128), np.float32))
        scan = client.scan_rows(index)
        await anext(scan)
        assert watched.metric("calls_in_progress") >= 1
        await scan.aclose()
        await until(lambda: watched.metric("calls_in_progress") == 0)


async def test_a_cancelled_call_is_not_tried_again(held):
    async with clserve.AsyncClient(held.address) as client:
        has_ended = threading.Event()
        held.intercept = lambda _, context: context.add_callback(has_ended.set) and has_ended.wait()
        call = asyncio.create_task(client.devices())
        await until(lambda: held.calls)
        await cancel(call)
        await until(has_ended.is_set)
        # Longer than the pauses before two more tries.
        await asyncio.sleep(0.5)
        assert len(held.calls) == 1


async def test_a_refusal_to_go_elsewhere_costs_no_retry(held):
    def refuse_thrice(_, context):
        if len(held.calls) <= 3:
            context.set_trailing_metadata([("clserve-retry", "elsewhere")])
            context.abort(grpc.StatusCode.UNAVAILABLE, "the server is draining")

    held.intercept = refuse_thrice
    async with clserve.AsyncClient(held.address, retries=1) as client:
        assert await client.devices()
    assert len(held.calls) == 4


async def test_a_timeout_covers_the_wait_behind_other_calls(held):
    async with clserve.AsyncClient(held.address) as client:
        others = asyncio.gather(*(client.devices() for _ in range(_MAX_CALLS)))
        await until(lambda: held.calls)
        with pytest.raises(clserve.DeadlineExceededError, match="behind"):
            await client.server_info(timeout=0.05)
        held.release.set()
        assert all(await others)


def test_a_type_checker_sees_each_call(tmp_path):
    # Strict mypy fails on an `ignore` that no error needs.
    (tmp_path / "program.py").write_text("""
from typing import assert_type
import clserve

async def main() -> None:
    clserve.AsyncClient(retries="3")  # type: ignore[arg-type]
    async with clserve.AsyncClient("host:1", retries=3, timeout=1) as client:
        assert_type(await client.get_index("a", timeout=1), clserve.Index)
        assert_type((await client.knn("a", [[0]], 1)).generation, int)
        await client.knn("a", [[0]], "1")  # type: ignore[arg-type]
        await client.devices(time_out=1)  # type: ignore[call-arg]
        async for rows in client.scan_rows("a"):
            assert_type(rows, clserve.Rows)
""")
    package = {"MYPYPATH": f"{ROOT}/client/python"}
    run(sys.executable, "-m", "mypy", tmp_path / "program.py", env=package, cwd=ROOT)
