"""Attributes, ids and conditions as people hold them arrive exactly, or are refused."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import clserve

POINTS = np.float32([[0], [1], [2]])
BIG = 2**53 + 1


def stored(client, attributes):
    """The types, and each attribute's values as a search fetches them."""
    index = client.create_index(POINTS, attributes=attributes)
    fetched = client.knn(index, [[0]], 3, fetch=True).attributes
    return dict(index.attribute_types), {name: row[0].tolist() for name, row in fetched.items()}


def columns_of(values):
    """A column with a gap, in each library."""
    arrow = pa.array(values)
    yield from (
        values,
        tuple(values),
        np.fromiter(values, object),
        arrow,
        pa.chunked_array([arrow]),
    )
    yield from (pl.Series(values), pd.Series(values, dtype=object))
    yield arrow.to_pandas(types_mapper=pd.ArrowDtype)
    if not isinstance(values[0], list):
        yield from (pd.array(values), arrow.dictionary_encode())
        yield np.ma.array([values[0], values[0], values[2]], mask=[0, 1, 0])
        yield pd.Series(values, dtype=object).astype("category")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([BIG, None, -(2**63)], "int64"),
        ([0.1, None, -np.inf], "float64"),
        ([True, None, False], "bool"),
        (["", None, "NA \0é😀"], "string"),
        ([["b", "a"], None, []], "string_list"),
    ],
)
def test_a_column_with_a_gap(client, values, kind):
    for column in columns_of(values):
        types, got = stored(client, {"v": column})
        assert (types, repr(got)) == ({"v": kind}, repr({"v": values})), repr(column)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([1, 2, 3], ">u2")[::-1], [3, 2, 1]),
        (np.float32([0.1, np.nan, 1]), [float(np.float32(0.1)), None, 1.0]),
        ([BIG, float("nan"), np.int8(1)], [BIG, None, 1]),
        ([1, 0.5, Decimal("0.25")], [1.0, 0.5, 0.25]),
        (np.array(["a", "b", "c"]), ["a", "b", "c"]),
        (pd.Series(["a", np.nan, "c"]), ["a", None, "c"]),
        ([{"b", "a"}, ("c",), np.array(["d"])], [["a", "b"], ["c"], ["d"]]),
        (pa.array([[], [], []], pa.list_(pa.string())), [[], [], []]),
        (pa.array([["a"], ["b"], ["c"]]).to_pandas(), [["a"], ["b"], ["c"]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_columns(client, column, expected):
    assert repr(stored(client, {"v": column})[1]) == repr({"v": expected})


def test_a_column_with_no_value_leaves_its_type_open(client):
    assert stored(client, {"a": [None] * 3, "b": np.full(3, np.nan)}) == ({}, {})


def test_tables(client):
    columns = {"n": [1, 2, BIG], "s": ["a", None, "c"]}
    records = [{"n": 1, "s": "a"}, {"n": 2}, {"s": "c", "n": BIG}]
    masked = np.ma.array([(1, "a"), (2, "b"), (BIG, "c")], [("n", "i8"), ("s", "U1")])
    masked["s"][1] = np.ma.masked
    frames = pd.DataFrame(columns, [7, 3, 5]), pl.DataFrame(columns), pl.LazyFrame(columns)
    for table in records, masked, pa.table(columns), pa.Table.from_pandas(frames[0]), *frames:
        assert stored(client, table)[1] == columns, repr(table)
    numbers = {"a": [1, 2, 3], "b": [4, 5, 6]}
    assert stored(client, pd.DataFrame(numbers))[1] == numbers


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"v": [BIG, 0.5, None]}, "no one type holds"),
        ({"v": np.uint64([2**63, 0, 0])}, "does not fit int64"),
        ({"v": [Decimal("0.1")] * 3}, "no one type holds"),
        ({"v": [True, 2, 3]}, "mixes bool and int"),
        ({"v": pd.Series([True, 2, 3])}, "mixes bool and int"),
        ({"v": ["a", 1, None]}, "mixes int and str"),
        ({"v": [[1], [2], [3]]}, "only strings"),
        ({"v": np.zeros((3, 2))}, "only strings"),
        ({"v": [["a", None], [], []]}, "only strings"),
        ({"v": [b"a", b"b", b"c"]}, "decode them"),
        ({"v": ["\udc80", "", ""]}, "not Unicode"),
        ({"v": np.zeros(3, "M8[ns]")}, "dates"),
        ({"v": pd.Series(pd.to_datetime(["2024-01-01", None, None]))}, "dates|missing"),
        ({"v": [datetime.date(2024, 1, 1)] * 3}, "holds a date; convert it to a number"),
        ({"v": [{"a": 1}] * 3}, "dict"),
        ({"v": "abc"}, "one string"),
        ({"v": 5}, "one value for each row"),
        ({"v": {1, 2, 3}}, "set"),
        ({"a": [1, 2, 3], "b": [1]}, "has 1 values"),
        ({0: [1, 2, 3]}, "a name of its own"),
        (pd.DataFrame([[1, 2]] * 3, columns=["a", "a"]), "a name of its own"),
        ([1, 2, 3], "a dict for each row"),
        (np.zeros(3), "a dict of columns"),
    ],
)
def test_what_cannot_be_taken_exactly_is_refused(client, attributes, message):
    with pytest.raises(clserve.ConversionError, match=message):
        client.create_index(POINTS, attributes=attributes)


def test_frames_whose_rows_are_in_other_orders_are_refused(client):
    frame = pd.DataFrame({"x": [0.0, 1.0], "key": ["b", "a"]})
    other = frame.sort_values("key")
    for labels in (
        {"attributes": other[["key"]]},
        {"attributes": {"k": other.key}},
        {"ids": other.key},
    ):
        with pytest.raises(clserve.ConversionError, match="row labels in different places"):
            client.create_index(frame[["x"]], **labels)


@pytest.mark.parametrize(
    "make",
    [list, np.array, pd.Index, pd.Categorical, pa.array, pl.Series],
    ids=lambda f: f.__name__,
)
def test_string_ids(client, make):
    ids = ["007", "", "é😀"]
    index = client.create_index(POINTS, ids=make(ids))
    assert client.knn(index, [[0]], 3).ids.tolist() == [ids]
    assert client.knn(index, [[0]], 1, deny_ids=make(ids[:2])).ids.tolist() == [ids[2:]]
    with pytest.raises(clserve.ConversionError, match="none is missing"):
        client.create_index(POINTS, ids=make(["a", None, "c"]))


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ({"n": BIG}, [1]),
        ({"n": np.int64(BIG)}, [1]),
        ({"n": pa.scalar(BIG)}, [1]),
        ({"n": {"$gt": float(2**53)}}, [1]),
        ({"n": {"$lt": np.uint64(2**64 - 1)}}, [0, 1]),
        ({"n": {"$in": np.array([BIG, 5])}}, [1]),
        ({"n": {"$in": pd.Series([BIG, None], dtype="Int64")}}, [1, 2]),
        ({"n": {"$nin": {2**53}}}, [1, 2]),
        ({"n": pd.NA}, [2]),
        ({"x": 0.1}, [0]),
        ({"x": np.float64(0.1)}, [0]),
        ({"x": np.float32(0.1)}, [1]),
        ({"x": np.array(0.1)}, [0]),
        ({"x": np.inf}, [2]),
        ({"x": {"$gt": np.float32("-inf"), "$lt": np.inf}}, [0, 1]),
        ({"b": np.True_}, [0]),
        ({"s": np.str_('"é\n')}, [2]),
        ({"$or": ({"b": True}, {"s": {"$in": {"z": 1}.keys()}})}, [0, 1]),
        ('{"b": false}', [1, 2]),
        ({}, [0, 1, 2]),
    ],
    ids=str,
)
def test_where_changes_no_value(client, where, rows):
    attributes = {
        "n": [2**53, BIG, None],
        "x": [0.1, float(np.float32(0.1)), np.inf],
        "b": [True, False, False],
        "s": ["y", "z", '"é\n'],
    }
    index = client.create_index(POINTS, attributes=attributes)
    indices = client.knn(index, [[0]], 3, where=where).indices[0]
    assert indices[indices >= 0].tolist() == rows


def containing_itself():
    where = {}
    where["$not"] = where
    return where


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"x": Decimal("0.1")}, "no one type holds|cannot hold"),
        ({"x": np.longdouble(1) / 3}, "astype"),
        ({"x": datetime.date(2024, 1, 1)}, "dates"),
        ({"x": {"$in": np.zeros(2, "M8[ns]")}}, "dates"),
        ({"x": b"a"}, "bytes"),
        ({"x": "\udc80"}, "not Unicode"),
        ({1: 2}, "keys must be strings"),
        ([{"x": 1}], "must be a dict"),
        ("", "must be a dict"),
        (containing_itself(), "nested"),
    ],
)
def test_a_where_that_json_would_change_is_refused(client, where, message):
    with pytest.raises(clserve.ConversionError, match=message):
        client.knn("any", [[0]], 1, where=where)
