"""Writes to a named index, beside what the disk under its data directory can do."""

import asyncio
import itertools
import os
import tempfile
import time
from pathlib import Path
from timeit import timeit

import grpc
import numpy as np

from clserve._wire import pb
from raw_stub import inline

WIDTH = 128
BATCH_ROWS = 100_000
BATCHES = 8
WRITERS = 64
UPSERT = "/clserve.v1.Compute/Upsert"

_ids = itertools.count(10**9)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, WIDTH), np.float32)


def beside_synced_files(bench, write, data, runs):
    """The median seconds of `write`, and of making a file of `data` and syncing it.

    The two take turns, since a disk's speed drifts. The files stay to the end, as an index's do:
    one that takes over the pages of a removed file can be several times as fast.
    """

    def write_file():
        with (Path(folder) / str(next(_ids))).open("wb", buffering=0) as file:
            file.write(data)
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory(prefix=".probe-", dir=bench.server.data_dir) as folder:
        write()
        with bench.alone():
            times = [(timeit(write, number=1), timeit(write_file, number=1)) for _ in range(runs)]
    return np.median(times, axis=0).tolist()


def request_maker(name):
    """Messages are spliced from bytes, so that making them costs the client next to nothing."""
    common = pb.UpsertRequest(name=name, points=inline(rows(1))).SerializeToString()
    own = pb.UpsertRequest(ids=inline(np.array([-1])), change={"request_id": "#" * 20})
    own = own.SerializeToString()

    def make():
        number = next(_ids)
        mine = own.replace(b"#" * 20, b"%020d" % number)
        return common + mine.replace(b"\xff" * 8, number.to_bytes(8, "little"))

    return make


def one_write(bench, name):
    make = request_maker(name)
    with grpc.insecure_channel(bench.server.address) as channel:
        upsert = channel.unary_unary(UPSERT)
        return beside_synced_files(bench, lambda: upsert(make()), bytes(4 * WIDTH), runs=500)


async def write_rate(bench, name, writers):
    make, start = request_maker(name), time.perf_counter()

    async def write(upsert):
        count = 0
        while time.perf_counter() < start + 3 * bench.seconds:
            await upsert(make())
            count += 1
        return count

    async with grpc.aio.insecure_channel(bench.server.address) as channel:
        upsert = channel.unary_unary(UPSERT)
        counts = await asyncio.gather(*(write(upsert) for _ in range(writers)))
    return sum(counts) / (time.perf_counter() - start)


def create(bench, name, count):
    piece = rows(min(count, 50_000))
    pieces = (piece for _ in range(count // len(piece)))
    bench.client.create_index(pieces, name, ids=np.random.default_rng(0).permutation(count))


def single_rows(bench):
    largest = 20_000 if bench.quick else 10_000_000 if bench.gpu else 500_000
    for count in (largest // 10, largest):
        name = f"writes-{count}"
        create(bench, name, count)
        write, sync = (1e3 * seconds for seconds in one_write(bench, name))
        bench.report(
            f"One row added to {count:,} x {WIDTH}",
            "ms",
            write,
            target=3 * sync + 1,
            note=f"a file sync takes {sync:.2f} ms",
        )
        if count == largest:
            with bench.alone():
                one, many = (asyncio.run(write_rate(bench, name, n)) for n in (1, WRITERS))
            segments = bench.client.get_index(name).segments
            note = f"one writer: {one:,.0f}; {segments} segments after it"
            bench.report(
                f"{WRITERS} writers of one row", "rows/s", many, target=10 * one, note=note
            )
        bench.client.delete_index(name)


def batches(bench):
    count = BATCH_ROWS // 50 if bench.quick else BATCH_ROWS
    batch = rows(count)
    create(bench, "batches", count)
    firsts = itertools.count(count, count)

    def upsert():
        bench.client.upsert("batches", batch, np.arange(count) + next(firsts))

    times = beside_synced_files(bench, upsert, batch.data, runs=BATCHES)
    rate, disk = (batch.nbytes / 1e6 / seconds for seconds in times)
    note = f"synced writes of a file: {disk:,.0f}"
    bench.report(f"Batches of {count:,} rows", "MB/s", rate, target=disk / 2, note=note)
    bench.client.delete_index("batches")


def run(bench):
    if bench.wants("one row", "writers"):
        single_rows(bench)
    if bench.wants("batches"):
        batches(bench)
