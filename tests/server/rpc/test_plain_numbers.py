"""Tensors that are sent and asked for as lists of numbers."""

import numpy as np
import pytest

from clserve._wire import DTYPES
from raw_stub import RawStub, array_of, inline, refused, spec

PLAIN = {"plain_numbers": True}
LISTS = {"int64": "integers", "uint64": "unsigned_integers"}


def plain(dtype, values, field="numbers"):
    return {"tensor": spec(np.empty(np.shape(values), dtype)) | {field: np.ravel(values).tolist()}}


@pytest.mark.parametrize("dtype", [np.dtype(dtype).name for dtype in DTYPES.values()])
def test_the_extremes_of_every_type_go_both_ways_unchanged(stub, dtype):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    others = [limits.smallest_subnormal, np.nan, -np.inf, -0.0] if "float" in dtype else [0, 1]
    array = np.array([limits.min, limits.max, *others], dtype).reshape(2, -1)
    field = LISTS.get(dtype, "numbers")

    sent = stub.Slice(input=plain(dtype, array, field)).output
    assert array_of(sent).tobytes() == array.tobytes()
    tensor = stub.Slice(input=inline(array), delivery=PLAIN).output.tensor
    assert (tensor.data, tensor.shape) == (b"", list(array.shape))
    assert np.array(getattr(tensor, field), dtype).tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_decimals_are_rounded_to_a_float_type(stub, dtype):
    values = [0.1, 2049, 1e-60, 65519]
    output = stub.Slice(input=plain(dtype, values)).output
    assert array_of(output).tolist() == np.array(values).astype(dtype).tolist()


@pytest.mark.parametrize(
    ("dtype", "field", "value", "reason"),
    [
        ("uint8", "numbers", 256, "range"),
        ("uint8", "numbers", -1, "range"),
        ("int32", "numbers", 0.5, "not a whole number"),
        ("int32", "numbers", np.nan, "not a whole number"),
        ("int64", "numbers", np.inf, "range"),
        ("int64", "numbers", 2**53 + 1, "give it in integers"),
        ("float16", "numbers", 65520, "range"),
        ("float32", "numbers", 1e39, "range"),
        ("uint64", "integers", -1, "range"),
        ("int64", "unsigned_integers", 2**63, "range"),
        ("float32", "integers", 2**24 + 1, "would be rounded"),
        ("float64", "unsigned_integers", 2**64 - 1, "would be rounded"),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(stub, dtype, field, value, reason):
    given = plain(dtype, np.array([1, value], object), field)
    for text in (f"input.{field}[1] is ", reason):
        with refused("INVALID_ARGUMENT", text):
            stub.Slice(input=given)


def test_the_elements_are_in_one_field_and_fill_the_shape(stub):
    tensor = plain("uint8", [1, 2])["tensor"]
    for more in ({"data": b"12"}, {"integers": [1, 2]}):
        with refused("INVALID_ARGUMENT", "more than one of"):
            stub.Slice(input={"tensor": tensor | more})
    with refused("INVALID_ARGUMENT", "input.numbers has 2 entries, but uint8 [3] has 3"):
        stub.Slice(input={"tensor": tensor | {"shape": [3]}})


def test_an_index_is_made_searched_and_read_in_plain_numbers(stub):
    big = 2**63 - 1
    points, ids = plain("float32", [[0, 0], [3, 4]]), plain("int64", [big, -big], "integers")
    name = stub.CreateIndex(points=points, ids=ids).index.name
    stub.Upsert(name=name, points=plain("float32", [[0.5, 0]]), ids=plain("int64", [7]))

    found = stub.Radius(index=name, queries=plain("int8", [[0, 0]]), radius=9, delivery=PLAIN)
    assert found.offsets.tensor.integers == [0, 3]
    assert found.indices.tensor.integers == [big, 7, -big]
    assert found.distances.tensor.numbers == [0, 0.5, 5]
    wanted = {"integers": plain("int64", [-big], "integers")}
    assert stub.GetRows(name=name, ids=wanted, **PLAIN).rows.points.numbers == [3, 4]
    (scanned,) = stub.ScanRows(name=name, **PLAIN)
    assert scanned.rows.points.numbers == [0, 0, 3, 4, 0.5, 0]
    stub.DeleteIndex(name=name)


def test_long_lists_are_taken_and_count_against_the_limit_of_a_message(start_server):
    stub = RawStub(start_server("--max-message-bytes=1MiB").address)
    values = np.arange(100_000) % 251
    output = stub.Slice(input=plain("uint8", values, "integers"), delivery=PLAIN).output
    assert output.tensor.numbers == values.tolist()

    # As bytes this reply would fit.
    with refused("RESOURCE_EXHAUSTED", "the reply"):
        stub.Slice(input=inline(np.zeros(200_000, np.uint8)), delivery=PLAIN)
