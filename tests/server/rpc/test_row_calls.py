"""Upsert, DeleteRows, GetRows and ScanRows as a stock stub sends them, with and without a name."""

import json
import uuid

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clserve._wire import DTYPES
from programs import eventually
from raw_stub import RawStub, array_of, inline, refused, spec

INVALID = "INVALID_ARGUMENT"
# SeriesType's number and the field of its values.
SERIES = {int: (1, "integers"), float: (2, "reals"), bool: (3, "booleans"), str: (4, "strings")}


def series(values):
    kind = type(next(value for value in values if value is not None))
    message = {"present": [value is not None for value in values]}
    if kind is list:
        lists = [value or [] for value in values]
        members = [member for one in lists for member in one]
        return message | {"type": 5, "strings": members, "list_lengths": map(len, lists)}
    number, field = SERIES[kind]
    return message | {"type": number, field: [value or kind() for value in values]}


def values_of(message):
    values = [*message.integers, *message.reals, *message.booleans, *message.strings]
    if message.type == 5:
        members = iter(values)
        values = [[next(members) for _ in range(length)] for length in message.list_lengths]
    present = message.present or [True] * len(values)
    return [value if has else None for value, has in zip(values, present, strict=True)]


def points_of(rows):
    return np.frombuffer(rows.points.data, DTYPES[rows.points.dtype]).reshape(rows.points.shape)


def line(places):
    return places if isinstance(places, np.ndarray) else np.array(places, np.float32).reshape(-1, 1)


def labels(ids, attributes):
    fields = {"attributes": {name: series(values) for name, values in attributes.items()}}
    if ids is None:
        return fields
    if len(ids) and isinstance(ids[0], str):
        return fields | {"string_ids": ids}
    return fields | {"ids": inline(np.array(ids, np.int64))}


def wanted(ids):
    if len(ids) and isinstance(ids[0], str):
        return {"strings": ids}
    return {"integers": inline(np.array(ids, np.int64))}


class Table:
    """One index. Points are an array, or places on a line."""

    def __init__(self, stub, name, points=(), ids=None, create=None, **attributes):
        self.stub = stub
        fields = labels(ids, attributes) | (create or {})
        self.made = stub.CreateIndex(name=name, points=inline(line(points)), **fields).index
        self.name = self.made.name

    def upsert(self, points, ids=None, change=None, columns=(), **attributes):
        fields = labels(ids, attributes) | {"change": change, "columns": columns}
        return self.stub.Upsert(name=self.name, points=inline(line(points)), **fields)

    def delete(self, ids=None, where=None, change=None):
        which = {"where": json.dumps(where)} if ids is None else {"ids": wanted(ids)}
        return self.stub.DeleteRows(name=self.name, change=change, **which)

    def get(self, ids, **fields):
        return self.stub.GetRows(name=self.name, ids=wanted(ids), **fields)

    def scan(self, **fields):
        return list(self.stub.ScanRows(name=self.name, **fields))

    def rows(self, **fields):
        """Each row's id and first coordinate."""
        return [
            pair
            for part in self.scan(**fields)
            for pair in zip(values_of(part.rows.ids), points_of(part.rows)[:, 0], strict=True)
        ]

    def column(self, name):
        return [value for part in self.scan() for value in values_of(part.rows.attributes[name])]

    def nearest(self, k, query=0, **fields):
        found = self.stub.Knn(index=self.name, queries=inline(line([query])), k=k, **fields)
        return array_of(found.indices)[0].tolist(), array_of(found.distances)[0].tolist()

    def info(self, **fields):
        return self.stub.GetIndex(name=self.name, **fields).index

    def wait_for_compaction(self):
        eventually(lambda: self.info().dead_rows == 0)


@pytest.fixture(params=["unnamed"])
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
    assert index.upsert([1], ["a"]).index.has_string_ids
    with refused(INVALID, "has string ids"):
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
    with refused(INVALID, "must have 1 coordinates"):
        reals.upsert(np.zeros((1, 2), np.float32))
    assert (small.rows(), reals.rows()) == ([(0, 255), (1, 3)], [(0, np.float32(0.1))])


def test_columns_are_matched_by_name(table):
    index = table(np.zeros((0, 2), np.float32), create={"columns": ["ra", "dec"]})
    index.upsert(np.array([[1, 2]], np.float32), columns=["dec", "ra"])
    assert points_of(index.get([0]).rows).tolist() == [[2, 1]]
    with refused(INVALID, "no column 'dec'"):
        index.upsert(np.array([[1, 2]], np.float32), columns=["ra", "z"])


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
