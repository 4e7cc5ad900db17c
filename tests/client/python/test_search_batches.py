"""Searches that are too large for one call."""

import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clserve
from clserve import _search_batches
from launcher import Server

ROWS = 3000
FIELDS = "offsets", "indices", "distances", "ids", "query_indices", "query_ids"


@pytest.fixture(scope="module")
def small():
    """A client of a server on which all pairs of ROWS points, or k = ROWS, do not fit."""
    flags = "--host-memory", "96MiB", "--device-memory", "32MiB", "--max-message-bytes", "1MiB"
    with Server("--warm-up=false", *flags) as server, clserve.Client(server.address) as client:
        yield client


@pytest.fixture
def points(rng):
    return rng.normal(size=(ROWS, 3)).astype("f4")


def assert_same(found, expected):
    for field in FIELDS:
        if getattr(expected, field, None) is not None:
            assert_array_equal(getattr(found, field), getattr(expected, field), strict=True)
    assert found.attributes.keys() == expected.attributes.keys()
    for name, values in expected.attributes.items():
        assert_array_equal(found.attributes[name], values)


def check_in_batches(small, client, ask, **call):
    """`ask(client, **call)` is refused in one call, and gives what a large server does."""
    with pytest.raises(clserve.ResourceExhaustedError):
        ask(small, keep=True)
    assert_same(ask(small, **call), ask(client))


@pytest.mark.parametrize("transport", ["auto", "stream"])
def test_a_radius_that_holds_everything(small, client, points, transport):
    check_in_batches(
        small,
        client,
        lambda asked, **call: asked.radius(points, None, np.inf, **call),
        transport=transport,
    )
    assert small.server_info().handles == 0


def test_queries_and_radii_on_the_server(small, client, points):
    radii = np.where(np.arange(ROWS) % 50, np.inf, 0.1)

    def ask(asked, **call):
        return asked.radius(points, asked.upload(points), asked.upload(radii), **call)

    check_in_batches(small, client, ask)


def test_many_neighbours(small, client, points):
    def ask(asked, **call):
        found = asked.knn(points, points, ROWS, **call)
        # A list of nine million objects would take most of this test's time.
        found.ids = None
        return found

    check_in_batches(small, client, ask)


def test_batches_that_fit_a_message_keep_their_labels(small, client, points):
    labels = {"ids": [f"row {i}" for i in range(ROWS)], "attributes": {"n": np.arange(ROWS)}}
    asked = {"where": {"n": {"$gte": 100}}, "fetch": ["n", "absent"], "transport": "inline"}
    ours, theirs = small.create_index(points, **labels), client.create_index(points, **labels)
    assert_same(small.knn(ours, None, 60, **asked), client.knn(theirs, None, 60, **asked))
    assert_same(small.radius(ours, None, 0.7, **asked), client.radius(theirs, None, 0.7, **asked))


def test_counts_of_queries_that_do_not_fit_a_message(small, client, points, rng):
    queries = rng.normal(size=(150_000, 3)).astype("f4")
    for ask in (
        lambda asked: asked.radius_counts(points[:50], queries, 1, transport="inline"),
        lambda asked: asked.pair_counts(points[:50], queries, [0, 1, 2], transport="inline"),
    ):
        assert_array_equal(ask(small), ask(client), strict=True)
    queries[140_000, 0] = np.nan
    with pytest.raises(ValueError, match="in the batch that starts at query") as refusal:
        small.radius_counts(points[:50], queries, 1, transport="inline")
    words = str(refusal.value).replace(":", " ").split()
    assert sum(int(word) for word in words if word.isdigit()) == 140_000


def test_all_batches_see_one_generation(small, client, points, monkeypatch):
    index = small.create_index(points)
    update = _search_batches.Progress.update

    def change_the_index(*arguments):
        small.upsert(index, points[:10] * 0)
        update(*arguments)

    monkeypatch.setattr(_search_batches.Progress, "update", change_the_index)
    found = small.radius(index, None, 0.7, transport="inline")
    assert found.generation == index.generation < small.get_index(index).generation
    assert_same(found, client.radius(points, None, 0.7))


def test_what_no_batch_or_host_can_hold_is_refused(small, points, monkeypatch):
    with pytest.raises(clserve.ResourceExhaustedError, match="k is"):
        small.knn(points, points, 2**24)
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 1024, "SC_PAGE_SIZE": 4096}.get)
    with pytest.raises(clserve.ResourceExhaustedError, match=r"first 1,025 queries .* this host"):
        small.radius(points, points, np.inf)
    queries = np.tile(points, (4, 1))
    with pytest.raises(clserve.ResourceExhaustedError, match="going by a sample"):
        small.radius(points, queries, np.inf)
    # Long lists at the start say nothing of the rest.
    radii = np.where(np.arange(len(queries)) < 100, np.inf, 0)
    found = small.radius(points, queries, radii, transport="inline")
    assert_array_equal(np.diff(found.offsets), np.where(radii, ROWS, 1))


class Terminal(io.StringIO):
    def isatty(self):
        return True


NotebookCell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize("stream", [Terminal, NotebookCell, io.StringIO])
def test_progress_is_shown_only_to_a_person(small, points, monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", shown := stream())
    small.knn(points, points, 1)
    assert shown.getvalue() == ""
    small.knn(points, points, 60, transport="inline")
    if stream is io.StringIO:
        assert shown.getvalue() == ""
    else:
        assert shown.getvalue().startswith("\rclserve: searching, 1 of 3,000 queries")
        assert shown.getvalue().endswith("  \r")
