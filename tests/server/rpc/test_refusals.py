"""Requests that are wrong before any operation looks at them."""

import grpc
import numpy as np
import pytest

from raw_stub import RawStub, inline, refused

X = inline(np.arange(6, dtype=np.uint8))
ROWS = inline(np.ones((3, 2), np.float32))
NAN_ROW = inline(np.full((1, 2), np.nan, np.float32))
FIXED = {"tensor": {"dtype": 2, "data": b"x", "fraction_bits": 2}}
ELSEWHERE = "@" + "0" * 16 + ":" + "0" * 32
INVALID = "INVALID_ARGUMENT"
EXHAUSTED = "RESOURCE_EXHAUSTED"


def tensor(**fields):
    return {"input": {"tensor": {"dtype": 1} | fields}}


def histogram_of(value, **fields):
    return {"histogram": {"input": value} | fields}


def step(index, output=0):
    return {"step": {"index": index, "output": output}}


def line(*shape):
    return inline(np.ones(shape, np.uint8))


# fmt: off
REFUSALS = [
    ("Histogram", {}, INVALID, "input is missing"),
    ("Histogram", tensor(dtype=0), INVALID, "input.dtype is 0"),
    ("Histogram", tensor(dtype=99), INVALID, "input.dtype is 99"),
    ("Histogram", tensor(shape=[2**32, 2**32]), INVALID, "overflows"),
    ("Histogram", tensor(shape=[0, 2**62, 2**62]), INVALID, "overflows"),
    ("Histogram", tensor(shape=[-1]), INVALID, "negative"),
    ("Histogram", tensor(shape=[1] * 9, data=b"x"), INVALID, "9 axes"),
    ("Histogram", tensor(shape=[1] * 100_000), INVALID, "more than 65536 fields"),
    ("Histogram", tensor(shape=[3], data=b"xx"), INVALID, "input.data has 2 bytes"),
    ("Histogram", tensor(data=b"x", fraction_bits=2), INVALID, "fraction_bits is 2"),
    ("Histogram", {"input": X, "device": "fpga"}, INVALID, "malformed"),
    ("Histogram", {"input": X, "device": "gpu:99"}, INVALID, "matches none"),
    ("Histogram", {"input": X, "lease_seconds": -1}, INVALID, "lease_seconds is -1"),
    ("Histogram", {"input": X, "lease_seconds": np.nan}, INVALID, "lease_seconds is nan"),
    ("Histogram", {"input": step(0)}, INVALID, "step.index is 0"),
    ("Histogram", {"input": {"handle": "nothing\n" * 9999}}, "NOT_FOUND", "'nothing\\nnothing"),
    ("Histogram", {"input": {"handle": ELSEWHERE}}, "FAILED_PRECONDITION", "another server"),
    ("Histogram", {"input": {"shared": {"dtype": 1, "region": "x"}}}, "NOT_FOUND", "no region"),
    ("Multiply", {"a": X, "b": X, "rounding": 9}, INVALID, "rounding is 9"),
    ("Multiply", {"a": X, "b": X, "overflow": -1}, INVALID, "overflow is -1"),
    ("Multiply", {"a": X, "b": X, "output_dtype": 12}, INVALID, "output_dtype is 12"),
    ("Multiply", {"a": FIXED, "b": FIXED, "scale": 0.5000001}, INVALID, "scale is 0.5000001"),
    ("Multiply", {"a": line(20_000, 1), "b": line(20_000)}, EXHAUSTED, "the reply takes"),
    ("Multiply", {"a": line(10**6, 1), "b": line(10**6), "keep": True}, EXHAUSTED, "would take"),
    ("Knn", {"queries": ROWS, "k": 1}, INVALID, "neither"),
    ("Knn", {"index": "a", "points": ROWS, "queries": ROWS, "k": 1}, INVALID, "both"),
    ("Knn", {"index": "absent", "queries": ROWS, "k": 1}, "NOT_FOUND", "absent"),
    ("Knn", {"index": "../up", "queries": ROWS, "k": 1}, INVALID, "name"),
    ("Knn", {"index": "a", "options": {"metric": 3}, "queries": ROWS, "k": 1}, INVALID, "options"),
    ("Knn", {"points": ROWS, "options": {"metric": 99}, "queries": ROWS, "k": 1},
     INVALID, "metric"),
    ("Knn", {"points": line(10**6, 1), "queries": line(10**6, 1), "k": 10**6, "keep": True},
     EXHAUSTED, "would take"),
    ("CreateIndex", {"name": "a/b", "points": ROWS}, INVALID, "name"),
    ("CreateIndex", {"name": "x" * 129, "points": ROWS}, INVALID, "name"),
    ("DeleteIndex", {"name": "absent"}, "NOT_FOUND", "absent"),
    ("ListIndexes", {"page_size": -1}, INVALID, "page_size"),
    ("Run", {}, INVALID, "steps has 0"),
    ("Run", {"steps": [histogram_of(X)] * 65}, INVALID, "steps has 65"),
    ("Run", {"steps": [histogram_of(X, real_bins={"count": 2**23})] * 64}, EXHAUSTED,
     "steps[2]: this step brings the bins"),
    ("Run", {"steps": [{}] * 100_000}, INVALID, "more than 65536 fields"),
    ("Run", {"steps": [{}, {}]}, INVALID, "steps[0]: no operation"),
    ("Run", {"steps": [histogram_of(X), {"multiply": {"a": line(10**6, 1), "b": line(10**6)}}],
             "keep": True}, EXHAUSTED, "steps[1]: uint8"),
    ("Run", {"steps": [histogram_of(X), {"knn": {"points": ROWS, "queries": NAN_ROW, "k": 1}}]},
     INVALID, "steps[1]: queries"),
    ("Run", {"steps": [histogram_of(X), histogram_of(step(1))]}, INVALID, "steps[1]: input.step"),
    ("Run", {"steps": [histogram_of(X), histogram_of(step(0, 1))]}, INVALID, "output is 1"),
    ("Run", {"steps": [histogram_of(X, device="cpu")]}, INVALID, "RunRequest"),
    ("Run", {"steps": [histogram_of(X)], "return_steps": [1]}, INVALID, "return_steps has 1"),
    ("Run", {"steps": [histogram_of(X)], "return_steps": [0, 0]}, INVALID, "once"),
]
# fmt: on


@pytest.mark.parametrize(("method", "fields", "code", "text"), REFUSALS, ids=lambda v: str(v)[:24])
def test_is_refused(stub, method, fields, code, text):
    with refused(code, text):
        getattr(stub, method)(**fields)


@pytest.mark.parametrize("size", [3, 100_000])
def test_bytes_that_are_no_message(stub, size):
    with refused(INVALID):
        stub.channel.unary_unary("/clserve.v1.Compute/Histogram")(b"\xff" * size)


def test_an_unknown_method(stub):
    with refused("UNIMPLEMENTED", "Transpose"):
        stub.channel.unary_unary("/clserve.v1.Compute/Transpose")(b"")


def test_a_call_with_no_message(stub):
    with refused(INVALID, "without a request"):
        stub.channel.stream_unary("/clserve.v1.Compute/Histogram")(iter([]))


def test_compression_which_could_unpack_to_any_size(stub):
    with refused("UNIMPLEMENTED"):
        stub.method("Histogram")({"input": line(10**6)}, compression=grpc.Compression.Gzip)


@pytest.mark.parametrize(
    ("announced", "code", "text"),
    [("3", INVALID, "allows 3"), ("few", INVALID, "'few'"), (str(2**40), EXHAUSTED, "1 TiB")],
)
def test_a_wrong_announcement(stub, announced, code, text):
    stub.metadata = [("clserve-message-bytes", announced)]
    with refused(code, text):
        stub.Histogram(input=X)
    stub.metadata = ()


def test_text_that_is_not_utf8_is_refused_and_leaves_no_line_in_the_log(server):
    # A health check needs no token, so anyone could fill the log this way.
    check = RawStub(server.address).channel.unary_unary("/grpc.health.v1.Health/Check")
    with refused(INVALID, "not a well-formed"):
        check(b"\x0a\x01\xff")
    assert "UTF-8" not in server.log()
