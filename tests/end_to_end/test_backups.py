"""The data directory as operators meet it: backups, restores, old files and permissions."""

import os
import shutil
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from launcher import ROOT
from programs import eventually
from raw_stub import RawStub, array_of, inline, spec

# Written by clserve 0.1.0. They must never be changed.
FORMAT_1 = ROOT / "tests/server/index/data"


def back_up(data_dir, folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["sh", "-c", 'cp *.npy "$0"', folder], cwd=data_dir, check=True)


def restore(file, data_dir, name):
    shutil.copy2(file, data_dir / ".restoring")
    (data_dir / ".restoring").rename(data_dir / f"{name}.npy")


def store(stub, name, version, **fields):
    points = np.full((100, 2), version, np.float32)
    return stub.CreateIndex(name=name, points=inline(points), replace=True, **fields).index


def searched(stub, name):
    """The version that answers, and its generation."""
    reply = stub.Knn(index=name, queries=inline(np.zeros((1, 2), np.float32)), k=1)
    return round(array_of(reply.distances).item() / 2**0.5), reply.generation


def test_files_of_format_1_open_whole_in_place_and_when_restored(start_server, tmp_path):
    shutil.copy(FORMAT_1 / "format1_plain.npy", tmp_path / "plain.npy")
    stub = RawStub(start_server("--data-dir", tmp_path, "--preload=plain").address)
    newer = store(stub, "cosine", 1).generation
    restore(FORMAT_1 / "format1_cosine.npy", tmp_path, "cosine")

    cosine, plain = stub.ListIndexes().indexes
    assert (plain.generation, plain.rows, plain.has_ids) == (1798909212717453, 3, False)
    options = cosine.options
    assert (options.metric, options.algorithm, options.splitting, options.leaf_size) == (3, 2, 2, 2)
    assert cosine.generation > newer
    found = stub.Knn(index="plain", queries=inline(np.zeros((1, 2), np.float32)), k=3)
    assert array_of(found.distances).tolist() == [[0, 2.5, 5]]
    found = stub.Knn(index="cosine", queries=inline(np.array([[0, 3, 1]], np.uint8)), k=3)
    assert array_of(found.indices).tolist() == [[-20, 1 << 40, 10]]
    assert (tmp_path / "plain.npy").read_bytes() == (FORMAT_1 / "format1_plain.npy").read_bytes()
    assert store(stub, "plain", 2).generation > plain.generation


def test_copying_the_npy_files_backs_up_every_kind_of_index(start_server, tmp_path):
    first = start_server()
    stub = RawStub(first.address)
    rows = np.arange(6, dtype=np.int16).reshape(3, 2)
    store(stub, "columns", 1, columns=["ra", "dec"], ids=inline(np.arange(100) + 5))
    stub.CreateIndex(name="empty", points=inline(rows[:0]))
    header = spec(rows[:0]) | {"open_ended": True, "create_index": {"name": "streamed"}}
    stub.Upload([{"header": header, "data": rows.tobytes(), "ids": np.arange(7, 10).tobytes()}])
    store(stub, "deleted", 1)
    stub.DeleteIndex(name="deleted")
    back_up(first.data_dir, tmp_path)

    restored = RawStub(start_server("--data-dir", tmp_path).address)
    assert restored.ListIndexes() == stub.ListIndexes()
    assert searched(restored, "columns") == searched(stub, "columns")
    found = restored.Knn(index="streamed", queries=inline(rows), k=1)
    assert array_of(found.indices).tolist() == [[7], [8], [9]]
    assert_array_equal(np.load(tmp_path / "streamed.npy"), rows, strict=True)


def test_a_backup_during_changes_is_whole_and_never_stale(start_server, tmp_path):
    server = start_server()
    stub, stop, acknowledged = RawStub(server.address), threading.Event(), [1]
    store(stub, "a", 1)

    def keep_replacing():
        while not stop.is_set():
            store(stub, "a", acknowledged[-1] + 1)
            acknowledged.append(acknowledged[-1] + 1)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_replacing)
        try:
            while len(acknowledged) < 20 and not writer.done():
                at_least = acknowledged[-1]
                # cp itself skips a file that is replaced just as it opens it, and says so.
                shutil.copyfile(server.data_dir / "a.npy", tmp_path / "a.npy")
                (version,) = np.unique(np.load(tmp_path / "a.npy"))
                assert version >= at_least
        finally:
            stop.set()
        writer.result()


def test_a_backup_is_restored_under_a_running_server_whose_log_has_moved_on(start_server, tmp_path):
    server = start_server()
    stub = RawStub(server.address)
    store(stub, "a", 1)
    back_up(server.data_dir, tmp_path)
    last = store(stub, "a", 2).generation
    restore(tmp_path / "a.npy", server.data_dir, "a")
    eventually(lambda: searched(stub, "a")[0] == 1)
    restored = searched(stub, "a")[1]
    assert restored > last

    stub.DeleteIndex(name="a", change={"if_generation": restored})
    restore(tmp_path / "a.npy", server.data_dir, "a")
    version, generation = searched(stub, "a")
    assert (version, generation > restored) == (1, True)


@pytest.mark.parametrize("truncate", [True, False])
@pytest.mark.parametrize("loaded_from_disk", [True, False])
def test_a_file_written_in_place_never_gives_wrong_neighbours(
    start_server, tmp_path, loaded_from_disk, truncate
):
    # The device has room for the screen only, so searches read the rows from the file.
    flags = ["--device-memory=16MiB", "--data-dir", tmp_path]
    stub, path = RawStub(start_server(*flags).address), tmp_path / "a.npy"
    backed_up = np.random.default_rng(0).random((50_000, 64), np.float32)

    def upload(points):
        header = spec(points) | {"create_index": {"name": "a", "replace": True}}
        stub.Upload(
            [{"header": header}, *({"data": part.tobytes()} for part in np.split(points, 10))]
        )

    def nearest():
        try:
            return (
                array_of(stub.Knn(index="a", queries=inline(backed_up[:3]), k=1).indices)
                .ravel()
                .tolist()
            )
        except grpc.RpcError as error:
            return error.code().name

    upload(backed_up)
    backup = path.read_bytes()
    upload(backed_up[::-1])
    if loaded_from_disk:
        stub = RawStub(start_server(*flags).address)
    assert nearest() == [49_999, 49_998, 49_997]
    # This search begins the half second in which the server does not look at the directory.
    time.sleep(0.5)
    nearest()
    with path.open("wb" if truncate else "r+b", buffering=0) as file:
        file.write(backup[:-50])
        for _ in range(2):
            assert nearest() in ("UNAVAILABLE", "DATA_LOSS")
        file.write(backup[-50:])
    assert nearest() == [0, 1, 2]


def test_index_files_are_closed_to_others_in_a_directory_that_stays_open(start_server, tmp_path):
    plain, sticky = tmp_path / "plain", tmp_path / "sticky"
    for folder, mode in ((plain, 0o755), (sticky, 0o1777)):
        folder.mkdir()
        folder.chmod(mode)
        shutil.copy(FORMAT_1 / "format1_plain.npy", folder / "old.npy")
        np.save(folder / "users.npy", np.eye(2))
        for path in folder.iterdir():
            path.chmod(0o644)

    def open_to_others(folder):
        return [path.name for path in folder.iterdir() if path.stat().st_mode & stat.S_IRWXO]

    (sticky / ".generation").touch(0o600)
    start_server("--data-dir", sticky)
    stub = RawStub(start_server("--data-dir", plain).address)
    store(stub, "new", 1)
    stub.ListIndexes()
    assert open_to_others(plain) == open_to_others(sticky) == ["users.npy"]
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in (plain, sticky)] == [0o755, 0o1777]


def test_the_data_directory_is_for_its_owner_and_group_only(start_server, tmp_path):
    new, old = tmp_path / "new", tmp_path / "old"
    old.mkdir()
    old.chmod(0o755)
    (old / ".generation").touch(0o600)
    usual = os.umask(0)
    try:
        servers = {folder: start_server("--data-dir", folder) for folder in (new, old)}
    finally:
        os.umask(usual)
    for folder, server in servers.items():
        for version in (1, 2):
            store(RawStub(server.address), "a", version)
        modes = [path.stat().st_mode for path in [folder, *folder.rglob("*")] if path.exists()]
        assert not any(mode & stat.S_IRWXO for mode in modes)
        assert (folder / "a.npy").stat().st_mode & stat.S_IRGRP
