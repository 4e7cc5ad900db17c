"""Indexes that change, against a plain list of rows, through restarts, kills and a full disk."""

import copy
import json
import random
import shutil
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import clserve
from launcher import BIN, Server
from programs import eventually
from raw_rows import Table, points_of, values_of
from raw_stub import RawStub, array_of, inline, refused

WIDTH = 4
# Each condition, and what it means for a row's attributes.
CONDITIONS = [
    ({"group": 1}, lambda row: row["group"] == 1),
    ({"group": {"$ne": 2}}, lambda row: row["group"] != 2),
    (
        {"tags": "b", "group": {"$lt": 3}},
        lambda row: "b" in (row["tags"] or []) and row["group"] < 3,
    ),
    ({"tags": {"$exists": False}}, lambda row: row["tags"] is None),
]


class Model:
    """The live rows in the order of writing, which is all that an index means."""

    def __init__(self):
        self.rows, self.next_number = [], 0

    def remove(self, doomed):
        before = len(self.rows)
        self.rows = [row for row in self.rows if not doomed(row)]
        return before - len(self.rows)

    def apply(self, change, reply):
        if "rows" in change:
            numbered = enumerate(change["rows"], self.next_number)
            new = {row["id"]: row | {"number": number} for number, row in numbered}
            assert reply.first_number == self.next_number
            assert reply.replaced_rows == self.remove(lambda row: row["id"] in new)
            self.rows += sorted(new.values(), key=lambda row: row["number"])
            self.next_number += len(change["rows"])
        elif "ids" in change:
            assert reply.deleted_rows == self.remove(lambda row: row["id"] in change["ids"])
        else:
            assert reply.deleted_rows == self.remove(CONDITIONS[change["where"]][1])
        assert reply.index.rows == len(self.rows)

    def check_rows(self, index, **fields):
        parts = [part.rows for part in index.scan(**fields)]
        assert [p for rows in parts for p in points_of(rows).tolist()] == self.column("point")
        assert [i for rows in parts for i in values_of(rows.ids)] == self.column("id")
        for name in set(parts[0].attributes) - {"text"}:
            found = [value for rows in parts for value in values_of(rows.attributes[name])]
            assert found == self.column(name)

    def column(self, name):
        return [row[name] for row in self.rows]

    def check_search(self, index, rng, **fields):
        """Coordinates are small integers, so sums are exact and ties are many."""
        where, matches = rng.choice([*CONDITIONS, (None, lambda row: True)])
        rows, k = [row for row in self.rows if matches(row)], rng.choice([1, 10, 40])
        query = np.array([random_point(rng)], np.float32)
        if where:
            fields["filter"] = {"where": json.dumps(where)}
        found = index.stub.Knn(index=index.name, queries=inline(query), k=k, **fields)
        points = np.array([row["point"] for row in rows], np.float32).reshape(-1, WIDTH)
        sums = np.square(points - query).sum(axis=1)
        best = np.argsort(sums, kind="stable")[:k]
        labels = [rows[i]["number" if isinstance(rows[i]["id"], str) else "id"] for i in best]
        assert array_of(found.indices)[0].tolist() == labels + [-1] * (k - len(best))
        assert array_of(found.distances)[0, : len(best)].tobytes() == np.sqrt(sums[best]).tobytes()


def random_point(rng):
    return [float(rng.randrange(-3, 4)) for _ in range(WIDTH)]


def random_change(rng, id_type):
    def ids(count):
        return [id_type(rng.randrange(600)) for _ in range(count)]

    kind = rng.random()
    if kind < 0.03:
        return {"where": rng.randrange(len(CONDITIONS))}
    if kind < 0.25:
        return {"ids": ids(rng.choice([1, 5, 60]))}
    rows = [
        {
            "id": one,
            "point": random_point(rng),
            "group": rng.randrange(8),
            "tags": rng.choice([None, [], ["a"], ["a", "b"]]),
        }
        for one in ids(rng.choice([1, 1, 1, 3, 30, 300]))
    ]
    # Much text makes a change too large for the log, or soon fills the recent segments.
    return {"rows": rows, "text": rng.choice([0] * 8 + [700_000, 1 << 20])}


def send(index, change, request_id):
    once = {"request_id": request_id}
    if "ids" in change:
        return index.delete(change["ids"], change=once)
    if "where" in change:
        return index.delete(where=CONDITIONS[change["where"]][0], change=once)
    columns = {name: [row[name] for row in change["rows"]] for name in change["rows"][0]}
    columns["text"] = [None] * (len(change["rows"]) - 1) + ["x" * change["text"] or None]
    points, ids = np.array(columns.pop("point"), np.float32), columns.pop("id")
    attributes = {n: values for n, values in columns.items() if any(v is not None for v in values)}
    return index.upsert(points, ids, once, **attributes)


def through(index, server):
    other = copy.copy(index)
    other.stub = RawStub(server.address)
    return other


@pytest.mark.parametrize(("name", "id_type"), [("docs", str), ("docs", int), ("", str)])
def test_random_changes_follow_a_plain_list_of_rows(start_server, tmp_path, name, id_type):
    rng, model, flags = random.Random(1), Model(), ("--data-dir", tmp_path, "--warm-up=false")
    servers = [start_server(*flags) for _ in range(2 if name else 1)]
    index = Table(RawStub(servers[0].address), name, np.zeros((0, WIDTH), np.float32))
    views, sent = [through(index, server) for server in servers], []
    for step in range(1, 151):
        change = random_change(rng, id_type)
        reply = send(rng.choice(views), change, f"step {step}")
        model.apply(change, reply)
        sent.append((change, f"step {step}", reply, copy.copy(model)))
        model.rows = list(model.rows)
        newest = {"min_generation": reply.index.generation}
        if step % 3 == 0:
            model.check_search(rng.choice(views), rng, freshness=newest)
        if step % 10 == 0:
            model.check_rows(rng.choice(views), freshness=newest)
            change, request_id, reply, earlier = rng.choice(sent[-10:])
            again = send(rng.choice(views), change, request_id)
            # Attributes that have appeared since may be reported too.
            for message in (again, reply):
                message.index.ClearField("attribute_types")
            assert again == reply
            at = {"at_generation": reply.index.generation}
            earlier.check_rows(rng.choice(views), freshness=at)
            earlier.check_search(rng.choice(views), rng, freshness=at)
        if name and step % 50 == 25:
            servers[0].process.kill()
            servers = [servers[1], start_server(*flags)]
            views = [through(index, server) for server in servers]
    eventually(lambda: all(view.info().segments <= 6 for view in views))
    model.check_rows(views[-1], freshness=newest)


def test_changes_and_compaction_outlast_a_restart(start_server, tmp_path):
    flags = ("--data-dir", tmp_path, "--warm-up=false")
    with Server(*flags) as first:
        stub = RawStub(first.address)
        compacted = Table(stub, "compacted", [0, 5], [1, 2])
        compacted.delete([1])
        generation = compacted.upsert([9], [3]).index.generation
        compacted.wait_for_compaction()
        filtered = Table(stub, "filtered", [0, 1], tenant=["x", "y"])
        filtered.delete(where={"tenant": "x"})
        filtered.upsert([2], tenant=["x"])
        Table(stub, "whole", [0], ["a"], year=[2020])
    assert [path.name for path in tmp_path.glob("*.npy")] == ["whole.npy"]
    server = start_server(*flags)
    listed = RawStub(server.address).ListIndexes().indexes
    assert [(one.name, one.rows) for one in listed] == [
        ("compacted", 2),
        ("filtered", 2),
        ("whole", 1),
    ]
    assert listed[0].generation == generation
    assert through(compacted, server).nearest(3)[0] == [2, 3, -1]
    assert through(filtered, server).rows() == [(1, 1), (2, 2)]


def test_single_queries_give_the_rows_of_a_large_change_their_screen(start_server):
    points = np.random.default_rng(0).standard_normal((140_000, 20), np.float32)
    with clserve.Client(start_server("--device-memory", "16MiB").address) as client:
        client.create_index(points[:95_000], "grown")
        client.upsert("grown", points[95_000:])
        assert client.knn("grown", points[-1:], 1).indices.tolist() == [[len(points) - 1]]
        (residence,) = client.get_index("grown").residences
    assert residence.full_rows < residence.searchable_rows == len(points)


def test_a_replica_fits_rows_to_an_index_that_another_has_just_replaced(start_server, tmp_path):
    first, second = (start_server("--data-dir", tmp_path, "--warm-up=false") for _ in range(2))
    index = Table(RawStub(first.address), "a", [0])
    other = through(index, second)
    upserted = other.upsert([1], change={"request_id": "old"})
    wider = np.ones((1, 2), np.float32)
    Table(index.stub, "a", wider, create={"replace": True})
    last = other.upsert(wider).index
    assert last.rows == 2
    with refused("ABORTED", "collected"):
        other.scan(freshness={"at_generation": upserted.index.generation})
    deleted = index.stub.DeleteIndex(name="a").generation
    assert deleted > last.generation
    with refused("NOT_FOUND"):
        other.get([0], freshness={"min_generation": deleted})
    assert other.upsert([1], change={"request_id": "old"}) == upserted
    assert not list(tmp_path.glob(".log/a/*.npy"))


def test_a_backup_during_changes_is_one_generation_and_restores_under_a_server(
    start_server, tmp_path
):
    server, rng, stop = start_server("--warm-up=false"), random.Random(2), threading.Event()
    index = Table(RawStub(server.address), "docs", np.zeros((0, WIDTH), np.float32))
    Table(index.stub, "whole", [3, 4])
    states = {index.made.generation: Model()}

    def keep_changing():
        model = Model()
        while not stop.is_set():
            change = random_change(rng, str)
            reply = send(index, change, "")
            model.apply(change, reply)
            states[reply.index.generation] = copy.copy(model)
            model.rows = list(model.rows)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_changing)
        try:
            eventually(lambda: len(states) > 30 or writer.done())
            command = [BIN / "clserved", "--data-dir", server.data_dir, "--backup", tmp_path]
            report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            count = len(states)
            eventually(lambda: len(states) > count + 3 or writer.done())
        finally:
            stop.set()
        writer.result()
    saved = states[int(report.splitlines()[0].split()[-1])]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["docs.npy", "whole.npy"]
    assert np.load(tmp_path / "docs.npy").tolist() == saved.column("point")

    shutil.copy(tmp_path / "docs.npy", server.data_dir / ".restoring")
    (server.data_dir / ".restoring").rename(server.data_dir / "docs.npy")
    restored = index.info().generation
    assert restored > max(states)
    saved.check_rows(index, freshness={"min_generation": restored})
    saved.check_search(index, rng)
    change = {"rows": [{"id": "new", "point": [0.0] * WIDTH, "group": 0, "tags": []}], "text": 0}
    saved.apply(change, send(index, change, ""))
    saved.check_rows(index)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 512 MiB, in the mount namespace of a process that only waits."""
    mount = 'mount -t tmpfs -o size=512m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


@pytest.mark.long
def test_two_replicas_lose_nothing_and_repeat_nothing_through_200_kills(small_disk):
    flags = ("--data-dir", small_disk / "data", "--warm-up=false")
    servers, rng, stop = [Server(*flags), Server(*flags)], random.Random(3), threading.Event()
    index = Table(RawStub(servers[0].address), "docs", np.zeros((0, WIDTH), np.float32))
    views, made, failures = [through(index, server) for server in servers], {}, {}

    def write(seed):
        own = random.Random(seed)
        while not stop.is_set():
            change, request_id, replies = random_change(own, str), str(uuid.uuid4()), []
            # One reply in five counts as lost, so the change is sent again after it was made.
            while not replies or own.random() < 0.2:
                try:
                    replies.append(send(own.choice(views), change, request_id))
                except grpc.RpcError as error:
                    code = error.code().name
                    assert code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"), error
                    failures[code] = failures.get(code, 0) + 1
                    time.sleep(0.01)
            assert all(reply == replies[0] for reply in replies)
            made[replies[0].index.generation] = (change, replies[0])

    def fill_the_disk():
        with pytest.raises(OSError, match="No space"), (small_disk / "filler").open("ab") as file:
            while True:
                file.write(bytes(1 << 16))

    try:
        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(write, seed) for seed in range(4)]
            try:
                for kill in range(200):
                    time.sleep(rng.uniform(0, 0.2))
                    if kill % 20 in (10, 11):
                        fill_the_disk()
                    if kill % 20 == 12:
                        (small_disk / "filler").unlink()
                    victim = rng.randrange(2)
                    servers[victim].process.kill()
                    servers[victim].stop()
                    servers[victim] = Server(*flags)
                    views[victim] = through(index, servers[victim])
                    assert not any(writer.done() and writer.result() for writer in writers)
            finally:
                stop.set()
                (small_disk / "filler").unlink(missing_ok=True)
            for writer in writers:
                writer.result()

        # Each generation is one acknowledged change, so none was made twice.
        first, model = index.made.generation + 1, Model()
        assert sorted(made) == list(range(first, first + len(made)))
        for generation in sorted(made):
            model.apply(*made[generation])
        servers.append(Server(*flags))
        for server in servers:
            view = through(index, server)
            assert view.info().generation == max(made)
            model.check_rows(view, freshness={"min_generation": max(made)})
            model.check_search(view, rng)
        print(f"{len(made)} changes; failed tries: {failures}")
        assert set(failures) == {"UNAVAILABLE", "RESOURCE_EXHAUSTED"}
    finally:
        for server in servers:
            server.stop()
