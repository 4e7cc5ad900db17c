"""Named indexes through kills, damage and a full disk."""

import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from launcher import BIN, Process, Server


def points_of(version):
    rng = np.random.default_rng(version)
    return rng.standard_normal((rng.integers(100, 3000), 8), dtype=np.float32)


def store(client, name, version, replace=False):
    """The ids tell which version a search met."""
    points = points_of(version)
    return client.create_index(points, name, ids=np.full(len(points), version), replace=replace)


def searched_version(client, name):
    return client.knn(name, np.zeros((1, 8), np.float32), 1).indices.item()


def connect(server):
    return clserve.Client(server.address, retries=0, timeout=120, transport="inline")


def test_numpy_reads_the_points_and_ids(server, client):
    store(client, "for-numpy", 5)
    path = server.data_dir / "for-numpy.npy"
    assert_array_equal(np.load(path), points_of(5), strict=True)
    points = np.load(path, mmap_mode="r")
    ids = np.fromfile(path, "<i8", len(points), offset=points.offset + points.nbytes)
    assert_array_equal(ids, np.full(len(points), 5))
    client.delete_index("for-numpy")


def test_a_damaged_index_is_reported_and_the_others_work(start_server, tmp_path):
    flags = ("--data-dir", tmp_path, "--warm-up=false")
    with Server(*flags) as first, connect(first) as client:
        for version, name in enumerate(["flipped", "intact", "truncated"]):
            store(client, name, version)
    np.load(tmp_path / "flipped.npy", mmap_mode="r+")[0, 0] += 1
    (tmp_path / "truncated.npy").write_bytes((tmp_path / "truncated.npy").read_bytes()[:-1])

    with connect(start_server(*flags)) as client:
        for name in ("flipped", "truncated"):
            with pytest.raises(clserve.DataLossError, match=name):
                searched_version(client, name)
        assert searched_version(client, "intact") == 1
        assert "damaged" in client.list_indexes()[2].error
        store(client, "flipped", 3, replace=True)
        assert searched_version(client, "flipped") == 3


def test_a_file_that_is_cut_short_under_a_running_server_ends_only_its_index(start_server):
    server = start_server("--device-memory=4MiB")
    points = np.random.default_rng(0).standard_normal((200_000, 8), np.float32)
    with connect(server) as client:
        client.create_index(points, "cut", options=clserve.IndexOptions(algorithm="brute_force"))
        store(client, "intact", 1)
        assert client.knn("cut", points[-1:], 1).indices.item() == len(points) - 1
        os.truncate(server.data_dir / "cut.npy", 1000)
        with pytest.raises((clserve.UnavailableError, clserve.DataLossError), match="cut"):
            client.knn("cut", points[-1:], 1)
        assert searched_version(client, "intact") == 1


def test_indexes_larger_than_the_memory_are_searched_and_replaced(start_server, tmp_path):
    flags = ("--data-dir", tmp_path, "--host-memory=64MiB", "--device-memory=16MiB")
    points = np.random.default_rng(0).standard_normal((100_000, 128), np.float32)
    options = {"options": clserve.IndexOptions(algorithm="brute_force"), "transport": "auto"}
    with connect(start_server(*flags)) as client:
        assert client.server_info().host_budget_bytes < points.nbytes
        client.create_index(points, "large", **options)
        unnamed = client.create_index(points, **options)
        assert client.knn(unnamed, points[-1:], 1).indices.item() == len(points) - 1
    with connect(start_server(*flags, "--preload=large")) as client:
        assert client.knn("large", points[-1:], 1).indices.item() == len(points) - 1
        client.create_index(points[::-1], "large", replace=True, **options)
        assert client.knn("large", points[-1:], 1).indices.item() == 0
        assert client.get_index("large").host_bytes == 0


@pytest.mark.long
def test_a_full_disk_fails_the_call_and_keeps_the_old_index(tmp_path):
    on_small_disk = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@" --data-dir "$0"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", on_small_disk, tmp_path]
    command += [BIN / "clserved", "--listen=127.0.0.1:0", "--metrics-listen", "", "--warm-up=false"]
    with Process(command) as server, connect(server) as client:
        kept = store(client, "a", 1)
        with pytest.raises(clserve.ResourceExhaustedError, match="No space left"):
            client.create_index(np.ones((50_000, 8), np.float32), "a", replace=True)
        assert [index.generation for index in client.list_indexes()] == [kept.generation]
        assert searched_version(client, "a") == 1
        store(client, "b", 2)

        # Something else fills the disk to its last byte.
        folder = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        with pytest.raises(OSError, match="No space left"):
            (folder / "filler").write_bytes(bytes(1 << 20))
        client.delete_index("a")
        assert [index.name for index in client.list_indexes()] == ["b"]


class ChangingIndex:
    """One name, and the versions that may be on the disk under it. None is no index."""

    def __init__(self, name, versions):
        self.name, self.versions = name, versions
        self.acknowledged = self.attempted = None
        self.generation = self.changes = 0
        self.random = random.Random(name)

    def change_until_killed(self, client, under_way):
        while True:
            exists = self.acknowledged is not None
            deleting = exists and self.random.random() < 0.3
            self.attempted = None if deleting else next(self.versions)
            try:
                if deleting:
                    client.delete_index(self.name)
                else:
                    generation = store(client, self.name, self.attempted, exists).generation
                    assert generation > self.generation
                    self.generation = generation
            except clserve.UnavailableError:
                return
            self.acknowledged = self.attempted
            self.changes += 1
            under_way.set()

    def check(self, client, listed, folder):
        found = searched_version(client, self.name) if self.name in listed else None
        assert found in (self.acknowledged, self.attempted)
        if found is not None:
            assert_array_equal(np.load(folder / f"{self.name}.npy"), points_of(found))
            generation = listed[self.name].generation
            assert generation >= self.generation
            assert (generation == self.generation) == (found == self.acknowledged)
            self.generation = generation
        self.acknowledged = self.attempted = found


@pytest.mark.long
def test_200_kills_lose_no_acknowledged_change_and_show_no_partial_one(tmp_path):
    kills, moments, versions = 200, random.Random(1), itertools.count()
    indexes = [ChangingIndex(name, versions) for name in "abcd"]
    folder = tmp_path / "data"
    flags = ("--data-dir", folder, "--shm-socket", tmp_path / "shm", "--warm-up=false")
    for life in range(kills + 1):
        with ThreadPoolExecutor(4) as pool, Server(*flags) as server, connect(server) as client:
            listed = {index.name: index for index in client.list_indexes()}
            assert set(listed) <= set("abcd")
            for index in indexes:
                index.check(client, listed, folder)
            if life == kills:
                break
            under_way = threading.Event()
            writers = [pool.submit(i.change_until_killed, client, under_way) for i in indexes]
            assert under_way.wait(120)
            time.sleep(moments.uniform(0, 0.05))
            server.process.kill()
            for writer in writers:
                writer.result()
    interrupted = len(list((folder / ".partial").iterdir()))
    print(f"{sum(index.changes for index in indexes)} changes, {interrupted} writes cut short")
    assert interrupted > 0
