"""Upsert, DeleteRows, GetRows and ScanRows as a stock stub sends them, with and without a name."""

import uuid

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from raw_rows import Table, labels, points_of, values_of
from raw_stub import RawStub, refused, spec

INVALID = "INVALID_ARGUMENT"


@pytest.fixture(params=["unnamed", "named"])
def table(request, server):
    stub, made = RawStub(server.address), []

    def make(*args, **kwargs):
        name = f"rows-{uuid.uuid4()}" if request.param == "named" else ""
        made.append(Table(stub, name, *args, **kwargs))
        return made[-1]

    yield make
    for one in made:
        stub.DeleteIndex(name=one.name)


def test_an_upsert_replaces_every_row_with_its_id_and_the_last_of_a_call_wins(table):
    index = table([0, 1, 2], ["a", "b", "a"], year=[1, 2, 3])
    assert points_of(index.get(["a"]).rows).tolist() == [[2]]
    done = index.upsert([5, 6, 7], ["a", "c", "a"], tags=[["x"], [], ["y", "z"]])
    assert (done.replaced_rows, done.first_number, done.index.rows) == (2, 3, 3)
    assert done.index.generation == index.made.generation + 1
    assert dict(done.index.attribute_types) == {"year": 1, "tags": 5}
    assert index.rows() == [("b", 1), ("c", 6), ("a", 7)]
    got = index.get(["a", "absent", "b"])
    assert list(got.found) == [True, False, True]
    assert values_of(got.rows.attributes["year"]) == [None, None, 2]
    assert values_of(got.rows.attributes["tags"]) == [["y", "z"], None, None]


def test_rows_without_ids_are_numbered_onward_and_no_number_is_used_twice(table):
    index = table([0, 1])
    index.upsert([2])
    assert index.delete([1, 2, 99]).deleted_rows == 2
    index.wait_for_compaction()
    assert index.upsert([3]).first_number == 3
    with refused(INVALID, "these are strings"):
        index.upsert([4], ["a"])
    assert index.upsert([5], [0]).replaced_rows == 1
    with refused(INVALID, "new rows need them"):
        index.upsert([6])
    assert index.rows() == [(3, 3), (0, 5)]


def test_an_empty_index_takes_the_kind_of_its_first_ids_and_keeps_it(table):
    index = table(ids=[])
    assert index.nearest(1, filter={"deny_ids": {"strings": ["a"]}})[0] == [-1]
    assert index.upsert([1], ["a"]).index.has_string_ids
    with refused(INVALID, "the rows' ids are strings"):
        index.delete([1])
    index.delete(["a"])
    with refused(INVALID, "has string ids"):
        index.upsert([1], [1])
    (only,) = index.scan()
    assert (only.index.rows, list(only.rows.points.shape)) == (0, [0, 1])


def test_values_are_converted_only_if_the_index_can_hold_them(table):
    small, reals = table(np.zeros((0, 1), np.uint8)), table()
    small.upsert(np.array([[255.0], [3]]))
    reals.upsert(np.array([[0.1]]))
    for index, bad in [(small, 256), (small, -1), (small, 0.5), (reals, 2**24 + 1), (reals, 1e39)]:
        with refused(INVALID, "row 1 has the value"):
            index.upsert(np.array([[0], [bad]]))
    with refused(INVALID, "row 1 has a NaN"):
        reals.upsert([1, np.nan])
    with refused(INVALID, "row 400000 has a NaN"):
        reals.upsert(np.append(np.zeros(400_000, np.float32), np.float32("nan"))[:, None])
    with refused(INVALID, "must have 1 coordinates"):
        reals.upsert(np.zeros((1, 2), np.float32))
    assert (small.rows(), reals.rows()) == ([(0, 255), (1, 3)], [(0, np.float32(0.1))])


@pytest.mark.parametrize(
    ("metric", "dtype", "extreme", "bad", "reason"),
    [
        ("EUCLIDEAN", np.float32, [6e18, 0], [7e18, 0], "could overflow"),
        ("EUCLIDEAN", np.float16, [65504, 0], [0, -np.inf], "an infinity"),
        ("EUCLIDEAN", np.int64, [2**60, 0], [0, -(2**53) - 1], "cannot hold exactly"),
        ("COSINE", np.float32, [3e38, 0], [0, -0.0], "all zeros"),
        ("HAVERSINE", np.float64, [np.pi / 2, 4], [-1.5708, 0], "a latitude"),
    ],
)
def test_new_rows_are_accepted_up_to_the_limits_of_their_metric(
    table, metric, dtype, extreme, bad, reason
):
    index = table(np.zeros((0, 2), dtype), create={"options": {"metric": f"METRIC_{metric}"}})
    index.upsert(np.array([[1, 1], extreme], dtype))
    with refused(INVALID, reason):
        index.upsert(np.array([[1, 1], bad], dtype))
    assert index.info().rows == 2


def test_columns_are_matched_by_name(table):
    index = table(np.zeros((0, 2), np.float32), create={"columns": ["ra", "dec"]})
    index.upsert(np.array([[1, 2]], np.float32), columns=["dec", "ra"])
    assert points_of(index.get([0]).rows).tolist() == [[2, 1]]
    with refused(INVALID, "no column 'dec'"):
        index.upsert(np.array([[1, 2]], np.float32), columns=["ra", "z"])


def test_an_index_without_column_names_refuses_rows_that_have_them(table):
    index = table(np.zeros((0, 2), np.float32))
    with refused(INVALID, "make the index from a frame or table with those columns"):
        index.upsert(np.array([[1, 2]], np.float32), columns=["dec", "ra"])
    assert index.info().rows == 0


def test_an_attribute_keeps_its_first_type_and_limits_are_stated(table):
    index = table([0], ["a"], score=[0.5], year=[2020])
    index.upsert([1], ["b"], score=[3], text=["x" * 2**20])
    for fields, text in [
        ({"year": [0.5]}, "keeps its first type"),
        ({"score": [2**53 + 1]}, "cannot hold"),
        ({"text": ["x" * (2**20 + 1)]}, "more than 1 MiB"),
        ({"$a": [1]}, "does not start with $"),
        ({"n" * 129: [1]}, "1 to 128 bytes"),
        ({f"a{i}": [1] for i in range(254)}, "the 256 that"),
        ({"year": [1, 2]}, "has 2 values"),
    ]:
        with refused(INVALID, text):
            index.upsert([2], ["c"], **fields)
    with refused(INVALID, "more than 1 KiB"):
        index.upsert([2], ["c" * 1025])
    assert index.column("score") == [0.5, 3.0]
    assert index.column("text") == [None, "x" * 2**20]


def test_a_deletion_by_condition_removes_rows_and_not_later_ones(table):
    index = table([0, 1, 2], tenant=["x", "y", None])
    for empty in ({}, {"$and": [{}]}):
        with refused(INVALID, "no condition"):
            index.delete(where=empty)
    with refused(INVALID, "either ids or where"):
        index.stub.DeleteRows(name=index.name)
    assert index.delete(where={"tenant": "x"}).deleted_rows == 1
    index.upsert([3], tenant=["x"])
    assert index.rows() == [(1, 1), (2, 2), (3, 3)]
    assert index.rows(where='{"tenant": {"$ne": "y"}}') == [(2, 2), (3, 3)]


def test_a_retry_reports_its_first_try_and_a_condition_aborts(table):
    index = table([0], [1])
    once = {"request_id": "upsert", "if_generation": index.made.generation}
    first = index.upsert([1], [1], once)
    deleted = index.delete([1], change={"request_id": "delete"})
    index.upsert([2], [1])
    assert index.upsert([1], [1], once) == first
    assert index.delete([1], change={"request_id": "delete"}) == deleted
    with refused(INVALID, "id of its own"):
        index.delete([1], change={"request_id": "upsert"})
    with refused("ABORTED", "if_generation"):
        index.upsert([3], [1], once | {"request_id": "other"})
    assert index.rows() == [(1, 2)]


def test_recent_generations_stay_readable(table):
    index = table([0], [0])
    generations = [index.upsert([i], [i % 3]).index.generation for i in range(1, 6)]
    index.wait_for_compaction()
    assert index.rows(freshness={"at_generation": index.made.generation}) == [(0, 0)]
    at = {"at_generation": generations[2]}
    assert index.rows(freshness=at) == [(1, 1), (2, 2), (0, 3)]
    assert index.get([0], freshness=at).generation == index.info(freshness=at).generation
    assert index.get([0], freshness={"min_generation": generations[0]}).generation == generations[4]
    with refused("FAILED_PRECONDITION", "has only reached"):
        index.info(freshness={"min_generation": generations[4] + 1})


@pytest.mark.parametrize("open_ended", [False, True])
def test_uploads_create_and_upsert_with_labels_in_any_pieces(table, open_ended):
    points = np.arange(6000, dtype=np.float64).reshape(-1, 2)
    index = table(np.zeros((0, 2), np.float32))
    texts = [f"{i:2000}" for i in range(3000)]

    def upload(**target):
        header = spec(points[:0] if open_ended else points) | {"open_ended": open_ended} | target
        data = points.tobytes()
        messages = [{"header": header, "data": data[:5]}, {"data": data[5:]}]
        for i in range(0, 3000, 30):
            attributes = {"text": texts[i : i + 30]} | ({"late": [i] * 30} if i > 2900 else {})
            ids = [str(row) for row in range(i, i + 30)]
            messages.append({"labels": {"rows": 30} | labels(ids, attributes)})
        with refused(INVALID, "the labels cover 2970 rows"):
            index.stub.Upload(messages[:-1])
        return index.stub.Upload(messages)

    def check():
        assert index.rows() == [(str(i), 2 * i) for i in range(3000)]
        assert index.column("text") == texts
        assert index.column("late")[2909:2911] == [None, 2910]

    assert upload(upsert={"name": index.name}).upsert.index.rows == 3000
    check()
    index.stub.DeleteIndex(name=index.name)
    name = index.name if index.name.startswith("rows-") else ""
    index.name = upload(create_index={"name": name}).index.name
    check()


def test_a_request_may_have_more_ids_than_it_may_have_fields(table):
    count = 200_000
    ids = [str(i) for i in range(count)]
    index = table(np.arange(count, dtype=np.float32).reshape(-1, 1), ids)
    done = index.upsert(-np.arange(count).reshape(-1, 1), ids[1:] + ids[1:2], flag=[True] * count)
    assert (done.replaced_rows, done.index.rows) == (count - 1, count)
    parts = index.scan()
    assert len(parts) > 1 and all(part.ByteSize() <= 2**21 + 1000 for part in parts)
    assert_array_equal(points_of(index.get(ids[:3]).rows).ravel(), [0, 1 - count, -1])
    assert index.delete(ids[2:]).deleted_rows == count - 2


def test_searches_follow_deletions_replacements_and_compaction(table):
    index = table(range(5), range(5))
    index.delete([0, 1, 2])
    assert index.nearest(3) == ([3, 4, -1], [3, 4, np.inf])

    index = table([0, 1, 2], [10, 20, 30])
    index.delete([10])
    index.wait_for_compaction()
    assert index.nearest(2, query=1) == ([20, 30], [0, 1])

    index = table([0, 3], [1, 2])
    index.upsert([10], [1])
    assert index.nearest(3) == ([2, 1, -1], [3, 10, np.inf])
    assert index.nearest(1, freshness={"at_generation": index.made.generation}) == ([1], [0])

    index = table(np.zeros((5000, 1), np.float32))
    index.delete(range(4997))
    assert index.nearest(4)[0] == [4997, 4998, 4999, -1]


def test_roles_and_prefixes_cover_the_calls_on_rows(start_server, tmp_path):
    tokens = {"all": "write", "reader": "read", "other": "write other."}
    (tmp_path / "tokens").write_text("".join(f"{t * 8} {rights}\n" for t, rights in tokens.items()))
    address = start_server("--token-file", tmp_path / "tokens", "--warm-up=false").address
    stubs = {t: RawStub(address, metadata=[("authorization", f"Bearer {t * 8}")]) for t in tokens}
    index = Table(stubs["all"], "docs", [0])
    header = spec(np.zeros((0, 1), np.float32)) | {"upsert": {"name": "docs"}}
    writes = [
        lambda: index.upsert([1]),
        lambda: index.delete([0]),
        lambda: index.stub.Upload([{"header": header}]),
    ]
    reads = [index.scan, lambda: index.get([0])]
    for token, denied in [("other", writes + reads), ("reader", writes)]:
        index.stub = stubs[token]
        for call in denied:
            with refused("PERMISSION_DENIED"):
                call()
    assert (index.rows(), list(index.get([0]).found)) == ([(0, 0)], [True])


def test_rows_that_fit_no_device_are_checked_too(start_server):
    stub = RawStub(start_server("--device-memory=16MiB", "--warm-up=false").address)
    points = np.ones((80_000, 64), np.float32)
    index = Table(stub, "a", points[:1])
    points[-1, 0] = np.inf
    with refused(INVALID, "row 79999 has a NaN or an infinity"):
        index.upsert(points)
    assert index.upsert(points[:-1]).index.rows == 80_000
