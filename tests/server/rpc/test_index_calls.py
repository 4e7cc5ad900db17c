"""Making, describing, listing and deleting indexes, on the wire."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from programs import eventually
from raw_stub import RawStub, Region, array_of, inline, refused, spec

POINTS = np.random.default_rng(1).standard_normal((300, 5), np.float32)
IDS = np.arange(300) * -7
COSINE = {"metric": "METRIC_COSINE"}
OPEN_ENDED = spec(POINTS[:0]) | {"open_ended": True}


@pytest.fixture
def stub(stub):
    yield stub
    for index in stub.ListIndexes().indexes:
        stub.DeleteIndex(name=index.name)


@pytest.fixture
def replica(own_server, start_server):
    """A stub of a second server on the same data directory."""
    return RawStub(start_server("--data-dir", own_server.data_dir).address)


def create(stub, name, version=0, **fields):
    """An index of one row, whose id is `version`."""
    return stub.CreateIndex(name=name, points=inline(POINTS[:1]), ids=inline([version]), **fields)


def nearest(stub, name, queries=POINTS[:1]):
    return array_of(stub.Knn(index=name, queries=inline(queries), k=1).indices)[:, 0].tolist()


def batches(**create_index):
    """Neither the points nor the ids are cut where a row ends."""
    data, ids = POINTS.tobytes(), IDS.tobytes()
    yield {"header": OPEN_ENDED | {"create_index": create_index}, "ids": ids[:3]}
    yield {"data": data[:1001]}
    yield {"data": data[1001:], "ids": ids[3:2000]}
    yield {"ids": ids[2000:]}


def test_a_retried_deletion_spares_the_index_that_another_client_has_made(stub, replica):
    create(stub, "a", 1)
    stub.DeleteIndex(name="a", change={"request_id": "lost reply"})
    replica.DeleteIndex(name="a", change={"request_id": "lost reply", "age_seconds": 1})
    create(stub, "a", 2)
    for server in (stub, replica):
        server.DeleteIndex(name="a", change={"request_id": "lost reply", "age_seconds": 2})
        assert nearest(server, "a") == [2]


@pytest.mark.parametrize("replace", [False, True])
def test_a_retried_creation_reports_its_first_try_and_changes_nothing(stub, replica, replace):
    again = {"replace": replace, "columns": list("abcde"), "change": {"request_id": f"{replace}"}}
    first = create(stub, "a", 1, **again).index
    assert create(replica, "a", 1, **again).index == first
    create(stub, "a", 2, replace=True)
    assert create(replica, "a", 1, **again).index == first
    assert replica.Upload(batches(name="a", **again)).index == first
    assert nearest(replica, "a") == [2]
    stub.DeleteIndex(name="a")
    assert create(replica, "a", 1, **again).index == first
    with refused("NOT_FOUND"):
        nearest(replica, "a")
    with refused("INVALID_ARGUMENT", "an id of its own"):
        stub.DeleteIndex(name="a", change=again["change"])


def test_tries_that_arrive_together_make_one_change(stub, replica):
    def attempt(server):
        return create(server, "a", change={"request_id": "together"}).index.generation

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(attempt, [stub, replica] * 3))) == 1


def test_retries_of_an_unnamed_index_make_and_delete_it_once(stub):
    handle = create(stub, "", change={"request_id": "make"}).index.name
    assert create(stub, "", change={"request_id": "make"}).index.name == handle
    with refused("ABORTED"):
        stub.DeleteIndex(name=handle, change={"if_generation": 2})
    for _ in range(2):
        stub.DeleteIndex(name=handle, change={"request_id": "delete", "if_generation": 1})
    with refused("NOT_FOUND"):
        stub.DeleteIndex(name=handle)


def test_if_generation_must_match_and_generations_only_grow(stub):
    with refused("ABORTED", "does not exist"):
        create(stub, "a", change={"if_generation": 5})
    first = create(stub, "a", 1, change={"if_generation": 0}).index.generation
    for wrong in (0, first - 1, first + 1):
        with refused("ABORTED", str(first)):
            create(stub, "a", 9, replace=True, change={"if_generation": wrong})
        with refused("ABORTED", str(first)):
            stub.DeleteIndex(name="a", change={"if_generation": wrong})
    assert nearest(stub, "a") == [1]
    second = create(stub, "a", 2, replace=True, change={"if_generation": first}).index.generation
    stub.DeleteIndex(name="a", change={"if_generation": second})
    assert first < second < create(stub, "a").index.generation


@pytest.mark.parametrize(
    ("fields", "code", "text"),
    [
        ({"change": {"request_id": "x", "age_seconds": 3601}}, "FAILED_PRECONDITION", "unknown"),
        ({"change": {"age_seconds": float("nan")}}, "INVALID_ARGUMENT", "age_seconds"),
        ({"change": {"request_id": "x" * 65}}, "INVALID_ARGUMENT", "request_id"),
        ({"change": {"request_id": "a\nb"}}, "INVALID_ARGUMENT", "request_id"),
        ({"columns": [*"abcd", "e" * 1025]}, "INVALID_ARGUMENT", "columns[4]"),
        ({"columns": ["a"]}, "INVALID_ARGUMENT", "columns"),
    ],
)
def test_a_bad_change_is_refused(stub, fields, code, text):
    with refused(code, text):
        create(stub, "a", **fields)
    assert not stub.ListIndexes().indexes


def test_a_replacement_does_not_lose_the_metric_by_default(stub):
    create(stub, "a", 1, options=COSINE)
    for metric in ("cosine", "euclidean"):
        with refused("FAILED_PRECONDITION", metric):
            create(stub, "a", 2, replace=True)
    assert nearest(stub, "a") == [1]
    create(stub, "a", 3, replace=True, options={"metric": "METRIC_EUCLIDEAN"})
    create(stub, "a", 4, replace=True)


def test_bad_points_never_replace_an_index(stub, own_server):
    create(stub, "a", 1)
    with refused("INVALID_ARGUMENT", "row 0"):
        stub.CreateIndex(name="a", points=inline(POINTS * np.nan), replace=True)
    assert nearest(stub, "a") == [1]
    eventually(lambda: not any((own_server.data_dir / ".partial").iterdir()))


def test_get_index_describes_without_loading(stub, replica, own_server):
    columns = ["ra", "dec", "", "é", "a,b"]
    made = stub.CreateIndex(name="a", points=inline(POINTS), columns=columns, options=COSINE).index
    assert made.disk_bytes == (own_server.data_dir / "a.npy").stat().st_size
    assert (list(made.columns), made.rows, made.options.metric) == (columns, 300, 3)
    assert replica.GetIndex(name="a").index == made == replica.ListIndexes().indexes[0]
    assert replica.usage() == (0, 0)
    (residence,) = stub.GetIndex(name="a").index.residences
    assert (residence.searchable_rows, residence.bytes > 0) == (300, True)

    handle = stub.CreateIndex(points=inline(POINTS), lease_seconds=77).index.name
    unnamed = stub.GetIndex(name=handle).index
    assert (unnamed.name, unnamed.lease_seconds, unnamed.disk_bytes) == (handle, 77, 0)
    stub.DeleteIndex(name=handle)
    with refused("NOT_FOUND", "absent"):
        stub.GetIndex(name="absent")


def test_an_empty_index_is_stored_and_searched(stub, replica, own_server):
    stub.CreateIndex(name="whole", points=inline(POINTS[:0]))
    stub.Upload([{"header": OPEN_ENDED | {"create_index": {"name": "streamed"}}}])
    for name in ("whole", "streamed"):
        assert nearest(stub, name) == nearest(replica, name) == [-1]
        assert np.load(own_server.data_dir / f"{name}.npy").shape == (0, 5)


def test_an_open_ended_upload_makes_a_named_or_an_unnamed_index(stub, own_server):
    for name in ("a", ""):
        index = stub.Upload(batches(name=name)).index
        assert (index.rows, index.has_ids) == (300, True)
        assert nearest(stub, index.name, POINTS) == IDS.tolist()
    stub.DeleteIndex(name=index.name)
    assert_array_equal(np.load(own_server.data_dir / "a.npy"), POINTS, strict=True)


def test_an_open_ended_upload_that_breaks_off_changes_nothing(stub, own_server):
    create(stub, "a", 1)
    partial, cancelled = own_server.data_dir / ".partial", threading.Event()

    def whole_rows_and_then_silence():
        yield from batches(name="a", replace=True)
        cancelled.wait()

    eventually(lambda: not any(partial.iterdir()))
    call = stub.method("Upload").future(whole_rows_and_then_silence())
    eventually(lambda: any(file.stat().st_size > POINTS.nbytes for file in partial.iterdir()))
    call.cancel()
    cancelled.set()
    eventually(lambda: not any(partial.iterdir()))
    assert nearest(stub, "a") == [1]


NAMED = {"create_index": {"name": "a"}}


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"header": OPEN_ENDED}, "needs header.create_index"),
        ({"header": OPEN_ENDED | spec(POINTS) | NAMED}, "[0, d]"),
        ({"header": OPEN_ENDED | NAMED, "data": bytes(21)}, "middle of a row"),
        ({"header": OPEN_ENDED | NAMED, "data": bytes(40), "ids": bytes(8)}, "each of the 2 rows"),
        ({"header": OPEN_ENDED | {"create_index": {"ids": inline([1])}}}, "each of the 0 rows"),
        ({"header": OPEN_ENDED | {"create_index": {"ids": inline([1])}}, "ids": b"1"}, "both"),
        ({"header": spec(POINTS) | NAMED, "ids": bytes(8)}, "needs header.open_ended"),
        ({"header": spec(POINTS), "ids": bytes(8)}, "needs header.open_ended"),
        ({"header": spec(POINTS) | NAMED, "data": bytes(20)}, "ended after 20 bytes"),
        ({"header": spec(POINTS[:1]) | NAMED, "data": bytes(40)}, "has sent 40 bytes"),
    ],
)
def test_a_malformed_upload_makes_no_index(stub, message, text):
    with refused("INVALID_ARGUMENT", text):
        stub.Upload([message])
    assert not stub.ListIndexes().indexes


def test_an_index_too_large_for_the_disk_is_refused_from_its_header(stub):
    with refused("RESOURCE_EXHAUSTED", "No space left"):
        stub.Upload([{"header": spec(POINTS) | {"shape": [1 << 48, 5]} | NAMED}])


def test_listings_take_a_prefix_and_go_on_through_any_replica(stub, replica):
    for name in ("a", "b.1", "b.2", "b.3", "c"):
        create(stub, name)
    first = stub.ListIndexes(prefix="b.", page_size=2)
    second = replica.ListIndexes(prefix="b.", page_size=2, page_token=first.next_page_token)
    assert [index.name for index in [*first.indexes, *second.indexes]] == ["b.1", "b.2", "b.3"]
    assert not second.next_page_token


def test_a_users_own_file_is_neither_listed_nor_changed(stub, own_server):
    path = own_server.data_dir / "x.npy"
    np.save(path, POINTS)
    assert not stub.ListIndexes().indexes
    with refused("NOT_FOUND", "x.npy"):
        stub.DeleteIndex(name="x")
    with refused("FAILED_PRECONDITION", "x.npy"):
        create(stub, "x", replace=True)
    assert_array_equal(np.load(path), POINTS)
    path.unlink()


def test_a_refused_region_unloads_no_index_that_holds_no_host_memory(start_server):
    server = start_server("--host-memory=1GiB")
    stub = RawStub(server.address)
    for name in "abcde":
        stub.CreateIndex(name=name, points=inline(POINTS))
    info = stub.GetServerInfo()
    held = Region(info.shm_socket, 2 << 20)
    assert held.answer.startswith(b"ok")
    assert Region(info.shm_socket, info.host_budget_bytes - (1 << 20)).answer.startswith(b"error")
    assert all(stub.GetIndex(name=name).index.residences for name in "abcde")


def test_an_unnamed_index_of_any_size_is_made_when_memory_is_short(start_server):
    # Some of these sizes fit the device but not the host, and leave no room for a screen.
    stub = RawStub(start_server("--device-memory=32MiB", "--host-memory=64MiB").address)
    rows = np.random.default_rng(2).random((34 * 4096, 64), np.float32)
    for mebibytes in (26, 28, 30, 34):
        points = rows[: mebibytes * 4096]
        data = ({"data": part.tobytes()} for part in np.split(points, mebibytes))
        index = stub.Upload([{"header": spec(points) | {"create_index": {}}}, *data]).index
        assert nearest(stub, index.name, points[-1:]) == [len(points) - 1]
        stub.DeleteIndex(name=index.name)
