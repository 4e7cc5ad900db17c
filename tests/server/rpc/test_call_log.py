"""What the server's log says of calls."""

import re
import time

import numpy as np
import pytest

from launcher import Server
from programs import eventually
from raw_stub import RawStub, refused, spec

TRACE = "0af7651916cd43dd8448eb211c80319c"
TRACEPARENT = f"00-{TRACE}-b7ad6b7169203331-01"


def calls_in(log):
    """The fields of each line about a call, with their values still escaped."""
    lines = [line for line in log.splitlines() if " operation=" in line]
    field = re.compile(r'(\w+)=(?:"((?:[^"\\]|\\.)*)"|(\S+))')
    return [{key: quoted or bare for key, quoted, bare in field.findall(line)} for line in lines]


@pytest.fixture(scope="module")
def logged_with():
    """Makes a call that fails with some metadata, and gives the line about it."""
    with Server("--warm-up=false", "--log-level=debug") as server:

        def call(*metadata):
            earlier = len(calls_in(server.log()))
            with refused("NOT_FOUND"):
                RawStub(server.address, metadata=metadata).GetIndex(name="absent")
            (line,) = calls_in(server.log())[earlier:]
            assert (line["event"], line["code"]) == ("call_failed", "NOT_FOUND")
            return line

        yield call


@pytest.mark.parametrize(
    ("sent", "logged"),
    [
        (TRACEPARENT, TRACEPARENT),
        ("01" + TRACEPARENT[2:] + "-later-field", "01" + TRACEPARENT[2:]),
        (TRACEPARENT + "-more", "(malformed)"),
        (TRACEPARENT[:-1], "(malformed)"),
        (TRACEPARENT.upper(), "(malformed)"),
        ("ff" + TRACEPARENT[2:], "(malformed)"),
        (TRACEPARENT.replace(TRACE, "0" * 32), "(malformed)"),
        (f"00-{TRACE}-{'0' * 16}-01", "(malformed)"),
    ],
)
def test_only_a_valid_traceparent_is_repeated(logged_with, sent, logged):
    assert logged_with(("traceparent", sent))["traceparent"] == logged


def test_a_request_id_stays_one_value(logged_with):
    assert not {"request_id", "traceparent"} & logged_with().keys()
    line = logged_with(("x-request-id", 'a" level="error\\'))
    assert (line["request_id"], line["level"]) == (r"a\" level=\"error\\", "debug")
    assert logged_with(("x-request-id", "a" * 129))["request_id"] == "(malformed)"


@pytest.mark.parametrize(("limit", "lines"), [("50ms", 1), ("0", 0), ("1h", 0)])
def test_a_slow_call_is_logged_at_the_default_level(start_server, limit, lines):
    server = start_server(f"--slow-call={limit}")
    stub = RawStub(server.address, metadata=[("traceparent", TRACEPARENT), ("x-request-id", "r1")])

    def dawdling():
        yield {"header": spec(np.zeros(2, np.uint8))}
        # The server has begun the call once it holds the upload's memory.
        eventually(lambda: stub.usage()[1] > 0)
        time.sleep(0.06)
        yield {"data": b"12"}

    stub.Upload(dawdling())
    server.stop()
    uploads = [line for line in calls_in(server.log()) if line["operation"] == "Upload"]
    assert len(uploads) == lines
    for line in uploads:
        assert (line["event"], line["code"]) == ("slow_call", "OK")
        assert (line["traceparent"], line["request_id"]) == (TRACEPARENT, "r1")
        assert float(line["seconds"]) >= 0.05
