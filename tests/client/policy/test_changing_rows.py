"""Changes of rows that are applied once, reads that see them, and calls larger than a message."""

import numpy as np
import pytest
from policy_support import KIB, MIB, changes, fails_with, refusal

from clserve._wire import pb


@pytest.fixture
def library(connect, proxy, name):
    """It calls through the proxy, and has made the empty index `name`."""
    connected = connect(proxy.address)
    connected.create(name=name, rows=0)
    return connected


def freshness(proxy, method):
    kind = getattr(pb, f"{method}Request")
    return [kind.FromString(call.requests[0]).freshness for call in proxy.seen(method)]


def test_every_try_of_a_change_of_rows_has_its_id(library, proxy, name):
    proxy.intercept = refusal("Upsert", [1], advice="later")
    library.upsert(name=name, rows=3)
    proxy.intercept = refusal("DeleteRows", [1], advice="later")
    library.delete_rows(name=name, rows=2)
    for first, second in changes(proxy, "Upsert"), changes(proxy, "DeleteRows"):
        assert first.request_id == second.request_id != ""
        assert second.age_seconds > first.age_seconds + 0.05


@pytest.mark.parametrize(("method", "batches"), [("Upsert", {}), ("Upload", {"batches": 1})])
def test_a_retried_upsert_does_not_bring_back_a_deleted_row(
    library, proxy, client, name, method, batches
):
    lose = refusal(method)

    def delete_a_row_and_lose_the_reply(call, context):
        if call.method == method and len(proxy.seen(method)) == 1:
            client.delete_rows(name, ["row 0"])
            lose(call, context)

    proxy.intercept_reply = delete_a_row_and_lose_the_reply
    assert library.upsert(name=name, rows=3, **batches)["removed"] == 0
    assert len(proxy.seen(method)) == 2
    assert client.get_rows(name, ["row 0", "row 1"]).found.tolist() == [False, True]


@pytest.mark.parametrize("which", [{"rows": 2}, {"where": {"text": "x"}}], ids=str)
def test_a_retried_deletion_spares_a_newer_row(library, proxy, client, name, which):
    library.upsert(name=name, rows=2)
    lose = refusal("DeleteRows")

    def write_again_and_lose_the_reply(call, context):
        if len(proxy.seen("DeleteRows")) == 1:
            client.upsert(name, [[0.0]], ["row 0"], {"text": ["x"]})
            lose(call, context)

    proxy.intercept_reply = write_again_and_lose_the_reply
    assert library.delete_rows(name=name, **which)["removed"] == 2
    assert client.get_index(name).rows == 1


def test_a_change_of_rows_may_depend_on_the_generation(library, name):
    generation = library.upsert(name=name, rows=3)["generation"]
    for change in library.upsert, library.delete_rows:
        with fails_with("ABORTED"):
            change(name=name, rows=1, if_generation=generation - 1)
    assert library.delete_rows(name=name, rows=1, if_generation=generation)["rows"] == 2


def test_an_upsert_whose_source_fails_changes_nothing(library, name):
    with fails_with("INVALID_ARGUMENT: the source broke"):
        library.upsert(name=name, rows=1000, batches=3, fail_at=2)
    assert library.get(name=name)["rows"] == 0


def test_every_read_asks_for_the_clients_last_change(library, proxy, name):
    library.upsert(name=name, rows=3)
    generation = library.delete_rows(name=name, rows=1)["generation"]
    assert library.nearest(name=name) == "row 1"
    library.get(name=name)
    library.get_rows(name=name, rows=1)
    library.scan_rows(name=name)
    for method in "Knn", "GetIndex", "GetRows", "ScanRows":
        assert freshness(proxy, method) == [pb.Freshness(min_generation=generation)]
    library.delete(name=name)
    with fails_with("NOT_FOUND"):
        library.get(name=name)
    assert freshness(proxy, "GetIndex")[-1].min_generation > generation


def test_a_client_reads_its_changes_through_another_replica(connect, start_server, start_proxy):
    first = start_server()
    proxy = start_proxy(first, start_server("--data-dir", first.data_dir))
    library = connect(proxy.address)
    library.create(name="own", rows=0)
    # The proxy takes the replicas in turn, so each read goes to the one that did not write.
    for rows in range(2, 5):
        library.upsert(name="own", rows=rows)
        assert library.get_rows(name="own", rows=rows) == rows
        library.delete_rows(name="own", rows=rows - 1)
        assert library.nearest(name="own") == f"row {rows - 1}"
    library.delete(name="own")
    with fails_with("NOT_FOUND"):
        library.nearest(name="own")


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("batches", [{}, {"batches": 1}], ids=["whole", "batches"])
def test_calls_larger_than_a_message(connect, start_server, named, batches):
    library = connect(start_server("--max-message-bytes=4MiB").address)
    name = library.create(name="large" * named, rows=0)["name"]
    rows = 3000
    assert library.upsert(name=name, rows=rows, text_bytes=2 * KIB, **batches)["rows"] == rows
    assert library.get_rows(name=name, rows=rows) == rows
    assert library.scan_rows(name=name) == rows
    assert library.nearest(name=name, deny=rows - 1) == f"row {rows - 1}"
    assert library.nearest(name=name, deny=100_000, transport="stream") is None
    assert library.delete_rows(name=name, rows=100_000, transport="stream")["removed"] == rows


def test_a_row_with_more_text_than_a_chunk(library, proxy, name):
    assert library.upsert(name=name, rows=2, batches=2, text_bytes=MIB)["rows"] == 4
    [call] = proxy.seen("Upload")
    assert MIB < max(call.sizes) <= int(call.metadata["clserve-message-bytes"])


def test_one_generation_answers_all_the_batches_of_a_get(library, proxy, client, name):
    generation = library.upsert(name=name, rows=3000)["generation"]

    def delete_all_after_the_first(call, context):
        if len(proxy.seen("GetRows")) == 1:
            client.delete_rows(name, where={"text": "x"})

    proxy.intercept_reply = delete_all_after_the_first
    assert library.get_rows(name=name, rows=3000) == 3000
    assert freshness(proxy, "GetRows")[1:] == [pb.Freshness(at_generation=generation)]


def test_a_get_whose_generation_is_collected_starts_again(library, proxy, name):
    library.upsert(name=name, rows=3000)
    proxy.intercept = refusal("GetRows", [2], code="ABORTED")
    assert library.get_rows(name=name, rows=3000) == 3000
    assert [bool(f.at_generation) for f in freshness(proxy, "GetRows")] == [False, True] * 2


def test_a_scan_that_breaks_off_goes_on_at_its_generation(library, proxy, client, name):
    generation = library.upsert(name=name, rows=3000, text_bytes=2 * KIB)["generation"]
    proxy.intercept_message = refusal("ScanRows", [3])
    proxy.intercept_reply = lambda *_: client.upsert(name, np.zeros((1, 1)), ["row 5"])
    assert library.scan_rows(name=name) == 3000
    assert freshness(proxy, "ScanRows")[1:] == [pb.Freshness(at_generation=generation)]
