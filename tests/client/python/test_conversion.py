"""What callers hold becomes an array with the same values, or is refused with the cure."""

import array
import collections
import sys
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import clserve
import programs
from clserve._arrays import convert
from launcher import ROOT

# The first integer that float64 cannot hold.
BIG = 2**53 + 1
ROWS = [[1, 2], [3, 4]]
XY = {"x": [1, 3], "y": [2, 4]}
FIXED_LISTS = pa.list_(pa.float32(), 2)


class OnlyDlpack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class Encoded(np.ndarray):
    """Stores each field less one, as a FITS table stores unsigned integers less an offset."""

    def __getitem__(self, label):
        return np.asarray(self)[label] + 1


class OnlyLength:
    def __len__(self):
        return 1


def assert_same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


TAKEN = {
    "booleans": ([True, False], np.array([True, False])),
    "booleans stored as 255": (np.uint8([255, 0]).view(bool), np.array([True, False])),
    "a NumPy scalar": (np.float16(1.5), np.array(1.5, np.float16)),
    "an empty list": ([], np.float64([])),
    "integers and floats": ([[1, 0.5]], np.float64([[1, 0.5]])),
    "a big integer and a whole float": ([BIG, 2.0], np.int64([BIG, 2])),
    "past int64": ([2**64 - 1, 1], np.uint64([2**64 - 1, 1])),
    "past uint64": ([2**70, -1], np.float64([2**70, -1])),
    "scalars of both signs": ([np.uint64(BIG), np.int8(-1)], np.int64([BIG, -1])),
    "rows of both signs": ([np.uint64([BIG]), np.int8([-1])], np.int64([[BIG], [-1]])),
    "a row and a list": ([np.float32([1, 2]), (3, 4)], np.float64(ROWS)),
    "a range": (range(2**63 - 1, 2**63 + 1), np.uint64([2**63 - 1, 2**63])),
    "a deque": (collections.deque([BIG, 1.0]), np.int64([BIG, 1])),
    "a buffer": (array.array("h", [7, -8]), np.int16([7, -8])),
    "fractions": ([Decimal("0.5"), Fraction(1, 4)], np.float64([0.5, 0.25])),
    "objects": (np.array([[BIG, np.int8(1)]], object), np.int64([[BIG, 1]])),
    "big-endian and strided": (np.arange(4, dtype=">i2")[::-2], np.int16([3, 1])),
    "nothing masked": (np.ma.masked_equal(np.uint8([1, 2]), 9), np.uint8([1, 2])),
    "bfloat16": (np.array([2.0**100], ml_dtypes.bfloat16), np.float32([2.0**100])),
    "bfloat16 scalars": ([ml_dtypes.bfloat16(1.5)], np.float32([1.5])),
    "float8": (np.array([0.5], ml_dtypes.float8_e5m2), np.float32([0.5])),
    "int4": (np.array([-3], ml_dtypes.int4), np.int8([-3])),
    "DLPack": (OnlyDlpack(np.int32(ROWS).T), np.int32(ROWS).T),
    "pandas, default labels": (pd.DataFrame(ROWS), np.int64(ROWS)),
    "pandas, NaN": (pd.Series([np.nan, 1]), np.float64([np.nan, 1])),
    "pandas, nullable": (pd.Series([BIG], dtype="Int64"), np.int64([BIG])),
    "pandas, nullable booleans": (pd.array([True], "boolean"), np.array([True])),
    "pandas, Arrow-backed": (pd.Index([BIG], dtype="uint64[pyarrow]"), np.uint64([BIG])),
    "pandas, categories": (pd.Series([BIG, 5], dtype="category"), np.int64([BIG, 5])),
    "pandas, vectors": (pd.Series(list(np.float32(ROWS))), np.float32(ROWS)),
    "pandas, a frame of vectors": (pd.DataFrame({"v": ROWS}), np.int64(ROWS)),
    "pandas, Arrow lists": (pd.Series(ROWS, dtype=pd.ArrowDtype(FIXED_LISTS)), np.float32(ROWS)),
    "Arrow, chunks": (pa.chunked_array([[1], [BIG]]), np.int64([1, BIG])),
    "Arrow, a scalar": (pa.scalar(BIG), np.array(BIG)),
    "Arrow, a dictionary": (pa.array([7, 9, 7]).dictionary_encode(), np.int64([7, 9, 7])),
    "Arrow, fixed lists": (pa.array([None, *ROWS], FIXED_LISTS)[1:], np.float32(ROWS)),
    "Arrow, no lists": (pa.array([], FIXED_LISTS), np.empty((0, 2), np.float32)),
    "Arrow, variable lists": (pa.array([[0], *ROWS, [None]])[1:3], np.int64(ROWS)),
    "Arrow, nested lists": (pa.chunked_array([[ROWS], [ROWS]]), np.int64([ROWS, ROWS])),
    "Arrow, tensors": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(
            np.int8([ROWS, ROWS]) * np.int8([[[1]], [[2]]])
        )[1:],
        np.int8([ROWS]) * 2,
    ),
    "Polars, lists": (pl.Series([[0], *ROWS])[1:], np.int64(ROWS)),
    "Polars, arrays": (pl.Series(np.float32(ROWS)), np.float32(ROWS)),
    "Polars, 128 bits": (pl.Series([BIG], dtype=pl.Int128), np.int64([BIG])),
}


@pytest.mark.parametrize("case", TAKEN)
def test_values_reach_the_server_unchanged(client, case):
    value, expected = TAKEN[case]
    uploaded = client.upload(value)
    assert uploaded.columns == ()
    assert np.asarray(uploaded).tobytes() == expected.tobytes()
    assert_same(client.slice(value, ...), expected)


TABLES = {
    "pandas": (pd.DataFrame(XY), "i8"),
    "pandas, mixed": (pd.DataFrame(XY).astype({"x": "u1", "y": "f4"}), "f4"),
    "pandas, both signs": (pd.DataFrame(XY).astype({"x": "u8"}), "i8"),
    "pandas, nullable": (pd.DataFrame(XY).astype({"x": "Int64", "y": "Float32"}), "f8"),
    "pandas, Arrow-backed": (pd.DataFrame(XY).astype("float32[pyarrow]"), "f4"),
    "pandas, objects": (pd.DataFrame(XY).astype(object), "i8"),
    "Arrow": (pa.table(XY), "i8"),
    "Arrow, a batch": (pa.record_batch(XY), "i8"),
    "Arrow, structs": (pa.table(XY).to_struct_array(), "i8"),
    "Arrow, with row labels": (pa.table(pd.DataFrame(XY, index=[70, 5]).iloc[[0, 1]]), "i8"),
    "Polars": (pl.DataFrame(XY).cast({"y": pl.Float32}), "f8"),
    "Polars, lazy": (pl.LazyFrame(XY), "i8"),
    "Polars, structs": (pl.DataFrame(XY).to_struct(), "i8"),
    "structured": (np.array([(1, 2), (0, 0), (3, 4)], [("x", ">f4"), ("y", ">f4")])[::2], ">f4"),
    "structured, mixed": (np.rec.fromrecords([(1, 2.0), (3, 4.0)], names="x,y"), "f8"),
    "structured, encoded": (
        np.array([(0, 1), (2, 3)], [("x", "i2"), ("y", "i2")]).view(Encoded),
        "i2",
    ),
    "structured, picked": (np.rec.fromrecords([(2, 1), (4, 3)], names="y,x")[["x", "y"]], "i8"),
}


@pytest.mark.parametrize("case", TABLES)
def test_tables_keep_their_values_and_names(case):
    table, dtype = TABLES[case]
    converted = convert(table, "points")
    assert_same(converted.array, np.array(ROWS, dtype))
    assert converted.columns == ("x", "y")


INEXACT = {"id": [BIG], "x": [0.5]}
REFUSED = {
    "a big integer and a fraction": ([[BIG, 0.5]], "no one type.*convert it to float64"),
    "both ends of 64 bits": ([2**64 - 1, -1], "no one type"),
    "the top of int64": ([np.int64([2**63 - 1]), np.float64([0.5])], "no one type"),
    "a huge integer": (10**400, "no one type"),
    "a decimal": (pa.array([Decimal("0.1")]), "no one type"),
    "pandas, inexact": (pd.DataFrame(INEXACT), "columns of float64 and int64.*Leave out"),
    "Arrow, inexact": (pa.table(INEXACT), "columns of float64 and int64"),
    "Polars, inexact": (pl.DataFrame(INEXACT), "columns of float64 and int64"),
    "None": ([1, None], "missing"),
    "masked": (np.ma.masked_equal([1, 2], 1), r"filled\(\)"),
    "masked rows": ([np.ma.masked_equal([1, 2], 1)], r"filled\(\)"),
    "a masked element": ([1.0, np.ma.masked], r"filled\(\)"),
    "masked records": (np.ma.array([(1, 2)], "i4,i4", mask=[(0, 1)]), r"filled\(\)"),
    "pandas, NA": (pd.DataFrame({"x": pd.array([1, None])}), r"column 'x' .*fillna\(\)"),
    "pandas, NA in a list": (pd.Series([[1, pd.NA]]), "missing"),
    "pandas, no category": (pd.Series([1, None], dtype="category"), "missing"),
    "Arrow, null": (pa.array([1.0, None]), r"fill_null\(\)"),
    "Arrow, null in a run": (pc.run_end_encode(pa.array([1, None])), "missing"),
    "Arrow, a null list": (pa.array([[1, 2], None], FIXED_LISTS), "missing"),
    "Arrow, null in a list": (pa.array([[1.0, None]], FIXED_LISTS), "missing"),
    "Polars, null": (pl.DataFrame({"x": [1.0, None]}), r"column 'x' .*fill_null\(\)"),
    "Polars, null in a list": (pl.Series([[1.0, None]]), "missing"),
    "uneven lists": ([[1, 2], [3]], "different lengths"),
    "Arrow, uneven lists": (pa.array([[1], [2, 3, 4]]), "different lengths"),
    "Polars, uneven lists": (pl.Series([[1], [2, 3, 4]]), "different lengths"),
    "lists beside numbers": (pa.table({"id": [1, 2], "v": ROWS}), "column 'v' .* alone"),
    "complex": ([1j], "complex128.*real"),
    "longdouble": (np.ones(1, np.longdouble), r"astype\(float\)"),
    "a longdouble in a list": ([1, np.longdouble(2)], r"astype\(float\)"),
    "text": (["1"], "text"),
    "a column of text": (pd.DataFrame({"x": [1], "name": ["1"]}), "column 'name' .* text"),
    "dates": (np.array(["2020-01-01"], "M8[D]"), "only histogram"),
    "a duration among integers": ([1, np.timedelta64(1, "s")], "no one type"),
    "sparse": (sparse.eye(2), r"toarray\(\)"),
    "a set": ({1, 2}, "is a set"),
    "an object": (OnlyLength(), "of class OnlyLength"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_argument_and_the_cure(case):
    value, message = REFUSED[case]
    with pytest.raises(clserve.ConversionError, match=message) as refusal:
        convert(value, "queries")
    assert "queries" in str(refusal.value)


def test_random_mixtures_are_exact_or_refused(rng):
    integers = [
        sign * 2**bits + step
        for sign in (1, -1)
        for bits in (0, 24, 53, 63, 64)
        for step in (-1, 0, 1)
    ]
    numbers = [*integers, *map(float, integers), 0.1, float("inf")]
    taken = 0
    for _ in range(2000):
        row = [numbers[i] for i in rng.integers(len(numbers), size=2)]
        fits = any(
            all(map(holds, row))
            for holds in (
                lambda n: float(n) == n,
                lambda n: -(2**63) <= n < 2**63 and n == int(n),
                lambda n: 0 <= n < 2**64 and n == int(n),
            )
        )
        for value in row, np.array(row, object), [np.array(n) for n in row]:
            if fits:
                assert convert(value, "values").array.tolist() == row
                taken += 1
            else:
                with pytest.raises(clserve.ConversionError):
                    convert(value, "values")
    assert 0 < taken < 6000


def test_every_entry_point_refuses_alike(client):
    bad, good, pipeline = [[BIG, 0.5]], np.zeros((1, 2)), clserve.Pipeline()
    fitted = clserve.NearestNeighbors(1, target=client).fit(good)
    calls = [
        *[("values", call) for call in (client.upload, client.share, client.histogram)],
        ("values", lambda v: client.slice(v, 0)),
        ("values", lambda v: client.upload(clserve.FixedPoint(v, 1))),
        ("values", pipeline.histogram),
        ("b", lambda v: client.multiply(good, v)),
        ("a", lambda v: pipeline.multiply(v, good)),
        ("queries", lambda v: client.knn(good, v, 1)),
        ("points", lambda v: pipeline.knn(v, good, 1)),
        ("points", client.create_index),
        ("batch 0 of points", lambda v: client.create_index(iter([v]))),
        ("ids", lambda v: client.create_index(good, ids=v)),
        ("the other side of the comparison", client.upload(good).__eq__),
        ("X", fitted.kneighbors),
        ("X", fitted.fit),
    ]
    for name, call in calls:
        with pytest.raises(clserve.ConversionError, match=f"all the values of {name} exactly"):
            call(bad)


def test_device_arrays_are_fetched_where_only_the_host_can_use_them(client):
    edges = client.upload([0, 2, 4])
    assert client.histogram([edges, edges], edges).counts.tolist() == [2, 4]


def test_scalars_of_any_type(client):
    points, options = np.float32([[0], [1], [5]]), clserve.IndexOptions(leaf_size=np.uint8(2))
    found = client.knn(points, [[0]], np.uint8(3), max_distance=Decimal(2), options=options)
    assert found.indices.tolist() == [[0, 1, -1]]
    for scale in Fraction(1, 255), np.array(1 / 255), np.float32(1 / 255):
        assert client.multiply(np.uint8([255]), 255, scale=scale) == [255]
    bins = clserve.IntegerBins(*np.uint8([2, 200, 100]))
    result = client.histogram(np.uint8([[255]]), bins, per_axis=np.array([0]))
    assert (result.counts.tolist(), result.edges.tolist()) == ([[0, 1]], [200, 250, 300])
    for k, message in (1.5, "k is 1.5"), (2**70, "k is"), ([1, 2], "k has shape"):
        with pytest.raises(clserve.ConversionError, match=message):
            client.knn(points, [[0]], k)


@pytest.mark.parametrize(
    ("a", "b", "product"),
    [
        (np.uint8([3, 200]), 2, np.uint8([6, 255])),
        (np.int16([3, 200]), [2, -1], np.int16([6, -200])),
        (np.uint8([3, 200]), np.int64(2), np.uint8([6, 255])),
        (np.uint8([3, 200]), np.int16(2), np.int16([6, 400])),
        (np.uint8([3, 200]), 0.5, np.float32([1.5, 100])),
        (np.uint8([3, 200]), [0.5, 2], np.float32([1.5, 400])),
        (np.float32([3]), np.float64(0.1), np.float32([3]) * np.float32(0.1)),
        (np.float64([3]), np.float32(0.5), np.float64([1.5])),
        (np.float32([3]), Fraction(1, 2), np.float32([1.5])),
        (np.float16([3]), 2, np.float16([6])),
        ([100, 200], np.uint8(2), np.int32([200, 400])),
        ([100, 200], [True, False], np.int32([100, 0])),
        ([1, 2], 0.1, np.float64([0.1, 0.2])),
        (np.float32(0.1), np.float16(2), np.array(2 * float(np.float32(0.1)))),
        (np.array([True, False]), 7, np.uint8([7, 0])),
        (np.array([True, False]), np.array([True, True]), np.uint8([1, 0])),
        *[(np.array([True, False]), np.array([5, 7], t), np.array([5, 0], t)) for t in "bBhHiefd"],
    ],
)
def test_a_factor_with_no_type_of_its_own_suits_the_other(client, a, b, product):
    assert_same(client.multiply(a, b), product)
    assert_same(client.multiply(b, a), product)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (np.uint8([1]), 256, "b = 256 does not fit uint8"),
        (np.uint8([1]), [1, -1], "does not fit uint8"),
        (np.float16([1e-3]), 1e5, "does not fit float16"),
        (np.float32([1e30]), 1e-50, "does not fit float32"),
        ([100_000], 100_000, "may not fit int32"),
        (np.int64([3]), 2, "is int64; .* accepts up to int32"),
    ],
)
def test_a_factor_that_does_not_fit_is_refused(client, a, b, message):
    with pytest.raises(ValueError, match=message):
        client.multiply(a, b)


def test_a_pipeline_reads_converted_inputs_at_each_run(client):
    mask, weights = np.zeros(2, bool), np.ones(2, ml_dtypes.bfloat16)
    masked, factor, pipeline = np.ma.array(np.float32([1, 1])), [1, 1], clserve.Pipeline()
    pipeline.multiply(pipeline.multiply(mask, weights), pipeline.multiply(masked, factor))
    mask[0], weights[0], factor[0] = True, 3, 100
    assert_same(client.run(pipeline), np.float32([3, 0]))
    masked[1] = np.ma.masked
    with pytest.raises(clserve.ConversionError, match="a has missing values"):
        client.run(pipeline)


def test_a_shared_array_of_booleans_is_read_in_place(client):
    mask = client.shared_array(np.array([2, 3]), bool)
    mask[:] = [True, False, True]
    assert np.shares_memory(convert(mask, "values").array, mask)
    assert client.histogram(mask, transport="shared").counts.tolist() == [2, 4]


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in torch.bfloat16, torch.float8_e4m3fn, torch.float32:
        tensor = torch.tensor(ROWS).to(dtype).requires_grad_()
        assert_same(convert(tensor.T, "values").array, np.float32(ROWS).T)
        assert_same(convert(list(tensor), "values").array, np.float32(ROWS))
    with pytest.raises(clserve.ConversionError, match="to_dense"):
        convert(torch.eye(2).to_sparse(), "values")


def test_converting_imports_no_other_library():
    program = """
import sys
from clserve._arrays import convert
convert([[1, 2.5], range(2)], "values"), convert(bytearray(2), "values")
print({"pandas", "pyarrow", "polars", "torch", "ml_dtypes", "scipy"} & set(sys.modules))
"""
    env = {"PYTHONPATH": str(ROOT / "client/python")}
    assert programs.run(sys.executable, "-c", program, env=env) == "set()\n"


def test_a_switch_refuses_text(client):
    points = np.eye(3)
    for name, call in {
        "replace": lambda no: client.create_index(points, "switched", replace=no),
        "spread": lambda no: client.create_index(points, options=clserve.IndexOptions(spread=no)),
        "return_sums": lambda no: client.knn(points, points, 1, return_sums=no),
        "sort": lambda no: client.radius(points, points, 1, sort=no),
        "keep": lambda no: client.multiply(points, points, keep=no),
        "insecure": lambda no: clserve.Client(client.target, insecure=no),
    }.items():
        with pytest.raises(clserve.ConversionError, match=f"{name} is 'no'; it must be True or"):
            call("no")


def test_rows_are_not_taken_for_their_points(client):
    with pytest.raises(clserve.ConversionError, match=r"queries is a Rows.*pass its points"):
        client.knn(ROWS, clserve.Rows(ROWS), 1)


def test_a_k_that_no_device_could_take_is_refused_with_the_limit(client):
    with pytest.raises(clserve.ResourceExhaustedError, match=f"at most {2**31 - 1}"):
        client.knn(ROWS, ROWS, 2**40)
