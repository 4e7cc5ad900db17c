"""Two PoCL devices, and named indexes under memory pressure and damage."""

import numpy as np
import pytest

from raw_stub import RawStub, array_of, inline, refused

RNG = np.random.default_rng(3)
# Whole numbers, so that NumPy's integers give the exact answer.
POINTS = RNG.integers(0, 100, (20_000, 64))
QUERIES = RNG.integers(0, 100, (1500, 64))


def floats(rows):
    return inline(rows.astype(np.float32))


def nearest(points, queries):
    squares = (points**2).sum(1) - 2 * queries.astype(float) @ points.T.astype(float)
    return squares.argmin(1).tolist()


def search(stub, index, queries, **fields):
    reply = stub.Knn(index=index, queries=floats(queries), k=1, **fields)
    return array_of(reply.indices)[:, 0].tolist(), reply.execution.device


@pytest.fixture
def two_devices(server, start_server):
    if RawStub(server.address).ListDevices().devices[0].id != "pocl:cpu:0":
        pytest.skip("needs PoCL")
    return RawStub(start_server("--warm-up=false", env={"POCL_DEVICES": "pthread pthread"}).address)


def test_a_large_search_uses_both_devices_and_a_selector_picks_one(two_devices):
    stub = two_devices
    index = stub.CreateIndex(points=floats(POINTS)).index.name
    expected = nearest(POINTS, QUERIES)
    assert search(stub, index, QUERIES, device="cpu:1") == (expected, "pocl:cpu:1")
    # Only a search that is expected to take long is split.
    found, devices = search(stub, index, np.tile(QUERIES, (10, 1)))
    assert found == expected * 10
    assert sorted(devices.split(",")) == ["pocl:cpu:0", "pocl:cpu:1"]

    spoilt = np.tile(QUERIES, (10, 1)).astype(np.float32)
    spoilt[14_000, 3] = np.nan
    with refused("INVALID_ARGUMENT", "row 14000"):
        search(stub, index, spoilt)

    handle = stub.upload(np.arange(256, dtype=np.uint8), device="cpu:1")
    for device, used in [("", "pocl:cpu:1"), ("cpu:0", "pocl:cpu:0")]:
        reply = stub.Histogram(input={"handle": handle}, device=device)
        assert (array_of(reply.counts).tolist(), reply.execution.device) == ([1] * 256, used)


def test_named_indexes_make_room_for_each_other(start_server):
    stub = RawStub(
        start_server("--warm-up=false", "--device-memory=16MiB", "--host-memory=64MiB").address
    )
    # Twice what the device and the host can hold together.
    indexes = {f"index{i}": np.roll(POINTS, i, axis=0)[:16_000] for i in range(28)}
    for name, points in indexes.items():
        stub.CreateIndex(name=name, points=floats(points))
    for name, points in indexes.items():
        assert search(stub, name, QUERIES[:3])[0] == nearest(points, QUERIES[:3])


def test_a_damaged_index_is_reported_and_the_others_work(start_server):
    first = start_server("--warm-up=false")
    for name in ("good", "flipped", "cut"):
        RawStub(first.address).CreateIndex(name=name, points=floats(POINTS[:100]))
    (flipped,), (cut,) = first.data_dir.glob("flipped*"), first.data_dir.glob("cut*")
    data = bytearray(flipped.read_bytes())
    data[1000] ^= 1
    flipped.write_bytes(data)
    cut.write_bytes(data[:-5])

    second = start_server("--warm-up=false", "--data-dir", first.data_dir)
    stub = RawStub(second.address)
    for name in ("flipped", "cut"):
        with refused("DATA_LOSS", name):
            search(stub, name, QUERIES[:3])
    assert "DATA_LOSS" in second.log()
    assert "DATA_LOSS" in stub.ListIndexes().indexes[0].error
    assert search(stub, "good", QUERIES[:3])[0] == nearest(POINTS[:100], QUERIES[:3])
    stub.CreateIndex(name="cut", points=floats(POINTS[:50]), replace=True)
    assert search(stub, "cut", QUERIES[:3])[0] == nearest(POINTS[:50], QUERIES[:3])
