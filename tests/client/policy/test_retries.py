"""Deadlines and retries, and changes that are applied once."""

import threading

import numpy as np
import pytest
from policy_support import MIB, changes, fails_with, refusal

import clserve
from clserve._wire import pb
from programs import eventually, free_address


@pytest.mark.parametrize(
    ("answer", "retries", "tries", "outcome"),
    [
        ({"advice": "later"}, 2, 3, "UNAVAILABLE"),
        ({"advice": "elsewhere"}, 1, 18, "UNAVAILABLE"),
        ({"advice": "elsewhere"}, 0, 1, "UNAVAILABLE"),
        ({"message": "no luck; try again, or try another replica"}, 1, 2, "UNAVAILABLE"),
        ({"code": "CANCELLED"}, 1, 2, "UNAVAILABLE"),
        ({"code": "UNKNOWN"}, 1, 2, "UNAVAILABLE"),
        ({"code": "INTERNAL"}, 5, 1, "INTERNAL"),
        ({"code": "FAILED_PRECONDITION"}, 5, 1, "FAILED_PRECONDITION"),
        ({"code": "RESOURCE_EXHAUSTED"}, 5, 1, "RESOURCE_EXHAUSTED"),
    ],
)
def test_how_often_a_call_is_tried(connect, proxy, answer, retries, tries, outcome):
    proxy.intercept = refusal("Slice", **answer)
    with fails_with(f"{outcome}.*no luck"):
        connect(proxy.address, retries=retries).echo(bytes=8)
    assert len(proxy.calls) == tries


def test_a_deadline_covers_the_pauses_and_names_the_last_refusal(connect, proxy):
    proxy.intercept = refusal("Slice", advice="later")
    library = connect(proxy.address, retries=1_000_000)
    assert library.server_id()

    def ends_between_tries():
        with fails_with("DEADLINE_EXCEEDED") as failure:
            library.echo(bytes=8, timeout=0.5)
        return "between tries" in str(failure.value) and "no luck" in str(failure.value)

    # On a slow machine the deadline may pass during a try.
    eventually(ends_between_tries)


def test_a_deadline_ends_a_stalled_call(connect, proxy):
    ended = threading.Event()
    proxy.intercept = lambda call, context: ended.wait(60)
    library = connect(proxy.address)
    for call in library.echo, library.upload:
        with fails_with("DEADLINE_EXCEEDED"):
            call(bytes=8, timeout=0.2)
    ended.set()
    assert library.echo(bytes=8, timeout=1e300)


def test_an_absent_server_is_named(connect):
    address = free_address()
    with fails_with(f"UNAVAILABLE.*{address}"):
        connect(address, retries=1).server_id()


@pytest.mark.parametrize("method", ["Upload", "Download"])
def test_a_broken_stripe_restarts_the_call_and_leaves_nothing(
    connect, other_server, start_proxy, method
):
    proxy = start_proxy(other_server)
    proxy.intercept = refusal(method, [2])
    library = connect(proxy.address)
    assert library.echo(bytes=9 * MIB)
    with clserve.Client(other_server.address) as observer:
        eventually(lambda: observer.server_info().handles == 0)


def test_a_busy_server_gets_fewer_stripes(connect, proxy):
    refuse = refusal("Upload", advice="later")

    def take_one_call_at_a_time(call, context):
        if call.method == "Upload" and pb.UploadRequest.FromString(call.requests[0]).stripe.offset:
            refuse(call, context)

    proxy.intercept = take_one_call_at_a_time
    assert connect(proxy.address).echo(bytes=9 * MIB)


def test_a_call_that_overtakes_a_release_waits_for_the_room(connect, proxy):
    refused, released = threading.Event(), threading.Event()
    refuse = refusal("Slice", code="RESOURCE_EXHAUSTED")

    def intercept(call, context):
        if call.method == "Release":
            refused.wait(60)
            released.set()
        elif call.method == "Slice" and not released.is_set():
            refused.set()
            refuse(call, context)

    proxy.intercept = intercept
    library = connect(proxy.address)
    library.upload(bytes=8)
    library.drop_held()
    assert library.echo(bytes=8)


def test_the_regions_of_a_lost_call_are_not_filled_again(connect, server, client, start_proxy):
    proxy = start_proxy(server, shm_socket=client.server_info().shm_socket)
    proxy.intercept = refusal("Slice", [2])
    library = connect(proxy.address)
    assert library.echo(bytes=MIB)
    assert library.echo(bytes=MIB)
    _, lost, last = (pb.SliceRequest.FromString(call.requests[0]) for call in proxy.seen("Slice"))
    regions = [[r.input.shared.region, r.delivery.shared.region] for r in (lost, last)]
    assert len({*regions[0], *regions[1]} - {""}) == 4


def test_every_try_of_a_change_has_its_id_and_its_age(connect, proxy, name):
    library = connect(proxy.address)
    proxy.intercept = refusal("CreateIndex", [1], advice="later")
    library.create(name=name, rows=3)
    proxy.intercept = refusal("DeleteIndex", [1], advice="later")
    library.delete(name=name)
    created, deleted = changes(proxy, "CreateIndex"), changes(proxy, "DeleteIndex")
    for first, second in created, deleted:
        assert first.request_id == second.request_id != ""
        assert second.age_seconds > first.age_seconds + 0.05
    assert created[0].request_id != deleted[0].request_id


@pytest.mark.parametrize(("method", "batches"), [("CreateIndex", {}), ("Upload", {"batches": 2})])
def test_a_creation_whose_reply_is_lost_is_applied_once(
    connect, proxy, client, name, method, batches
):
    library = connect(proxy.address)
    lose, generations = refusal(method, [1, 3]), []

    def note_the_generation(call, context):
        if call.method == method:
            generations.append(client.get_index(name).generation)
            lose(call, context)

    proxy.intercept_reply = note_the_generation
    for replace in False, True:
        created = library.create(name=name, rows=3, replace=replace, **batches)
        assert created["generation"] == generations[-2] == generations[-1]
    assert len(generations) == 4


def test_a_retried_deletion_spares_a_newer_index(connect, proxy, client, name):
    library = connect(proxy.address)
    library.create(name=name, rows=3)
    lose = refusal("DeleteIndex")

    def create_again_and_lose_the_reply(call, context):
        if len(proxy.seen("DeleteIndex")) == 1:
            client.create_index(np.ones((5, 1)), name)
            lose(call, context)

    proxy.intercept_reply = create_again_and_lose_the_reply
    library.delete(name=name)
    assert library.get(name=name)["rows"] == 5


def test_a_change_may_depend_on_the_generation(connect, server, name):
    library = connect(server.address)
    generation = library.create(name=name, rows=3, if_generation=0)["generation"]
    with fails_with("ABORTED"):
        library.create(name=name, rows=4, replace=True, if_generation=0)
    with fails_with("ABORTED"):
        library.delete(name=name, if_generation=generation + 1)
    library.create(name=f"{name}.other", rows=1)
    assert library.list(name=name) == [name, f"{name}.other"]
    library.delete(name=name, if_generation=generation)
    assert library.list(name=name) == [f"{name}.other"]


def test_batches_that_were_refused_early_are_sent_again(connect, proxy, client, name):
    proxy.intercept = refusal("Upload", [1], advice="later")
    assert connect(proxy.address).create(name=name, rows=150_000, batches=3)["rows"] == 450_000
    places = [0, 149_999, 150_000, 449_999]
    found = client.knn(name, np.float64(places)[:, None], 1)
    assert (-found.indices.ravel()).tolist() == places
    assert not found.distances.any()
    for call in proxy.seen("Upload"):
        assert max(call.sizes) <= int(call.metadata["clserve-message-bytes"])


def test_batches_that_cannot_be_sent_again_are_not_retried(connect, proxy, name):
    proxy.intercept = refusal("Upload", [1])
    library = connect(proxy.address)
    with fails_with("UNAVAILABLE"):
        library.create(name=name, rows=MIB // 16, batches=17)
    assert len(proxy.seen("Upload")) == 1
    assert library.list(name=name) == []


def test_a_source_that_fails_makes_no_index(connect, server, name):
    library = connect(server.address)
    with fails_with("INVALID_ARGUMENT: the source broke"):
        library.create(name=name, rows=1000, batches=3, fail_at=2)
    assert library.create(name=name, rows=1, if_generation=0)["rows"] == 1
    unnamed = library.create(name="", rows=2, batches=2)
    assert library.get(name=unnamed["name"])["rows"] == 4


def test_a_source_may_pause_for_longer_than_the_server_waits(connect, start_server):
    library = connect(start_server("--message-timeout=2s").address, retries=0)
    assert library.create(name="slow", rows=1000, batches=1, pause=4)["rows"] == 1000
