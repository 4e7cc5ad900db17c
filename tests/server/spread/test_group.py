"""Servers in a group, on loopback."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from spread_checks import (
    METRICS,
    POINTS,
    QUERIES,
    SPREAD,
    assert_same,
    check_every_question,
    check_merge_order,
    check_metric,
    check_pipeline,
    check_short_rows,
    make_changed_index,
)

import clserve
from groups import Group
from launcher import BIN
from programs import attempt, eventually, fetch, free_address, make_certificate
from raw_stub import RawStub, inline, refused, spec


def await_parts(client, name, parts):
    eventually(lambda: client.knn(name, QUERIES[:1], 1).parts == parts)


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    with Group(3, tmp_path_factory.mktemp("group"), "--device-memory=16MiB") as running:
        clients = [clserve.Client(address, timeout=120) for address in running.addresses]
        clients[0].create_index(POINTS, "plain", options=SPREAD)
        for client in clients:
            await_parts(client, "plain", 3)
        running.clients = clients
        yield running


def rows_held(client, name):
    return sum(held.searchable_rows for held in client.get_index(name).residences)


def test_any_server_answers_every_question_as_one_would(group, server, client):
    whole = make_changed_index(client, "", None)
    generation = make_changed_index(group.clients[0], "changed", SPREAD).generation
    assert group.clients[2].knn("changed", QUERIES, 1, min_generation=generation).parts == 3
    check_every_question(group.servers[2], "changed", server, whole.name)


def test_parts_merge_by_sums_and_then_by_order(group):
    check_merge_order(group.clients[0], "merged")


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_has_the_bits_of_one_server(group, client, metric):
    check_metric(group.clients[1], metric, client, metric)


def test_rows_that_suit_short_screens_have_the_bits_of_one_server(group, client):
    check_short_rows(group.clients[0], "short", client)


def test_all_parts_search_the_generation_of_the_first_server(group):
    writer = group.clients[1]
    first = writer.create_index(POINTS, "written", options=SPREAD).generation
    for i in range(20):
        row = np.full((1, 20), 10 + i, np.float32)
        number = writer.upsert("written", row).first_number
        found = writer.knn("written", row, 1)
        assert (found.indices.item(), found.distances.item(), found.parts) == (number, 0, 3)
    assert writer.knn("written", row, 1, at_generation=first).indices.item() < len(POINTS)


def test_values_of_one_server_reach_the_others(group, client):
    ours = group.clients[0]
    check_pipeline(ours, "plain", client)
    allowed = np.arange(0, 60_000, 3)
    found = ours.knn("plain", ours.share(QUERIES), 4, allow_ids=ours.upload(allowed))
    assert_same(found, client.knn(POINTS, QUERIES, 4, allow_ids=allowed))
    with pytest.raises(clserve.InvalidArgumentError, match="row 0"):
        ours.knn("plain", QUERIES * np.nan, 1)


def test_queries_and_results_that_take_many_chunks_arrive_whole(group, client):
    queries = np.random.default_rng(2).random((15_000, POINTS.shape[1]), np.float32)
    assert_same(group.clients[1].knn("plain", queries, 20), client.knn(POINTS, queries, 20))


def test_only_a_named_index_that_is_too_large_for_one_server_is_spread(group, client):
    ours = group.clients[0]
    assert ours.knn(ours.create_index(POINTS, "small"), QUERIES, 1).parts == 1
    assert ours.knn(ours.create_index(POINTS, options=SPREAD), QUERIES, 1).parts == 1
    # How many rows one server holds depends on the screens of its device.
    points = np.random.default_rng(0).random((150_000, 128), np.float32)
    unnamed = ours.create_index(points)
    assert ours.knn(unnamed, points[:1], 1).parts == 1
    most_held = rows_held(ours, unnamed)
    unnamed.release()
    assert 0 < most_held < len(points)
    points = points[: most_held * 3 // 2]
    found = ours.knn(ours.create_index(points, "large"), points[::3000], 5)
    assert_same(found, client.knn(points, points[::3000], 5))
    assert found.parts == 3
    assert sum(rows_held(each, "large") for each in group.clients) == len(points)


def test_the_share_of_a_server_that_is_frozen_or_killed_goes_to_the_others(group, client):
    ours, expected = group.clients[0], client.knn(POINTS, QUERIES, 7)
    for number, harm in (1, signal.SIGSTOP), (2, signal.SIGKILL):
        victim = group.servers[number].process
        os.kill(victim.pid, harm)
        try:
            found = ours.knn("plain", QUERIES, 7)
        finally:
            victim.send_signal(signal.SIGCONT)
        assert_same(found, expected)
        assert found.parts >= 2
        await_parts(ours, "plain", 3 if harm == signal.SIGSTOP else 2)
    # A process that has used a GPU takes a while to die, and keeps its port until then.
    victim.wait()
    group.start(2)
    for each in ours, group.clients[1]:
        await_parts(each, "plain", 3)
    assert_same(ours.knn("plain", QUERIES, 7), expected)


def test_metrics_count_the_parts_of_each_peer(start_server, tmp_path):
    ours, theirs, metrics = free_address(), free_address(), free_address()
    flags = "--peers", f"ipv4:{ours},{theirs}", "--data-dir", tmp_path
    other = start_server("--listen", theirs, *flags)
    start_server("--listen", ours, "--metrics-listen", metrics, *flags)

    def readings():
        series = rf'^clserve_peer_(\w+){{peer="{theirs}"}} (.+)$'
        page = fetch(metrics, "/metrics")
        return {name: float(value) for name, value in re.findall(series, page, re.MULTILINE)}

    client = clserve.Client(ours)
    client.create_index(POINTS, "plain", options=SPREAD)
    assert client.knn("plain", QUERIES, 1).parts == 2
    now = readings()
    assert now.pop("part_seconds_total") > 0
    assert now == {"up": 1, "parts_total": 1, "moved_parts_total": 0}
    other.stop()
    eventually(lambda: readings()["up"] == 0)


def test_a_part_ends_with_the_call_that_it_serves(group):
    ours = group.clients[0]
    # Many seconds of work for each server.
    queries = np.random.default_rng(1).random((300_000, 20), np.float32)
    ours.create_index(queries, "long", options=clserve.IndexOptions(spread=True))
    idle = [each.server_info().host_used_bytes for each in group.clients[1:]]

    def peers_hold_the_queries():
        used = [each.server_info().host_used_bytes for each in group.clients[1:]]
        return [now - before > queries.nbytes / 2 for now, before in zip(used, idle, strict=True)]

    stub = RawStub(group.addresses[0])
    call = stub.method("Knn").future({"index": "long", "queries": inline(queries), "k": 1})
    eventually(lambda: all(peers_hold_the_queries()))
    assert call.cancel()
    eventually(lambda: not any(peers_hold_the_queries()))
    for number in 1, 2:
        assert "share_moved" not in group.servers[number].log()


def test_servers_that_are_full_of_searches_still_answer_each_other(tmp_path, client):
    with Group(2, tmp_path, "--max-calls=1") as group:
        clients = [
            clserve.Client(address, retries=1000, timeout=120) for address in group.addresses
        ]
        clients[0].create_index(POINTS, "plain", options=SPREAD)
        for each in clients:
            await_parts(each, "plain", 2)
        expected = client.knn(POINTS, QUERIES, 2)
        with ThreadPoolExecutor(2) as pool:
            for results in pool.map(
                lambda c: [c.knn("plain", QUERIES, 2) for _ in range(50)], clients
            ):
                for found in results:
                    assert_same(found, expected)
                    assert found.parts == 2


@pytest.mark.parametrize("mutual", [False, True])
def test_parts_use_tls_and_have_the_callers_rights(tmp_path, mutual):
    cert, key = make_certificate(tmp_path, "group")
    (tmp_path / "tokens").write_text("secret-all\nsecret-team read team.\n")
    flags = ["--tls-cert", cert, "--tls-key", key, "--token-file", tmp_path / "tokens"]
    own = {"tls_cert": cert, "tls_key": key} if mutual else {}
    with Group(2, tmp_path / "data", *flags, *["--tls-client-ca", cert] * mutual) as group:
        admin, team = (
            clserve.Client(group.addresses[0], token=token, tls_ca=cert, **own)
            for token in ("secret-all", "secret-team")
        )
        for name in "team.own", "other":
            admin.create_index(POINTS, name, options=SPREAD)
        await_parts(team, "team.own", 2)
        with pytest.raises(clserve.PermissionDeniedError):
            team.knn("other", QUERIES, 1)


def test_a_part_needs_a_token_and_a_group(server, start_server, tmp_path):
    (tmp_path / "tokens").write_text("secret\n")
    own = free_address()
    guarded = start_server("--listen", own, "--peers", own, "--token-file", tmp_path / "tokens")
    for asked, code in (guarded, "UNAUTHENTICATED"), (server, "FAILED_PRECONDITION"):
        with refused(code):
            RawStub(asked.address).channel.unary_unary("/clserve.group.Group/SearchPart")(b"")


def test_a_server_with_another_directory_answers_for_nothing(start_server, client):
    addresses, metrics = [free_address(), free_address()], free_address()
    peers = f"--peers=ipv4:{','.join(addresses)}"
    server = start_server("--listen", addresses[0], "--metrics-listen", metrics, peers)
    start_server("--listen", addresses[1], peers)
    ours, other = (clserve.Client(address) for address in addresses)
    ours.create_index(POINTS, "same", options=SPREAD)
    other.create_index(POINTS[::-1], "same", options=SPREAD)
    expected = client.knn(POINTS, QUERIES, 3)

    def has_met_the_other():
        assert_same(ours.knn("same", QUERIES, 3), expected)
        return "another data directory" in server.log()

    eventually(has_met_the_other)
    assert re.search(r"^clserve_peer_moved_parts_total\S+ [1-9]", fetch(metrics, "/metrics"), re.M)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--peers ipv4:127.0.0.1", "HOST:PORT"),
        ("--peers ipv4:127.0.0.1:1,", "--peers"),
        ("--peers dns://127.0.0.1/localhost:1 --insecure", "dns:///NAME:PORT"),
        ("--peers 127.0.0.1:1 --advertise 0.0.0.0:1", "give --advertise"),
        ("--advertise 127.0.0.1:1", "without --peers"),
        ("--peers dns://127.0.0.1/localhost:1", "--tls-cert"),
        ("--peers 127.0.0.1:1 --peer-name a", "--tls-cert"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    usual = ["--listen=127.0.0.1:0", "--metrics-listen", "", "--data-dir", tmp_path]
    done = attempt(BIN / "clserved", *usual, *flags.split(), timeout=120)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_plain_numbers_and_the_trace_reach_the_other_servers(tmp_path):
    with Group(2, tmp_path, "--log-level=debug") as pair:
        with clserve.Client(pair.addresses[0], timeout=120) as client:
            client.create_index(POINTS, "traced", options=SPREAD)
            await_parts(client, "traced", 2)
            expected = client.knn("traced", QUERIES, 3)
        stub = RawStub(pair.addresses[0], metadata=[("x-request-id", "one-search")])
        queries = {"tensor": spec(QUERIES) | {"numbers": QUERIES.ravel().tolist()}}
        found = stub.Knn(index="traced", queries=queries, k=3, delivery={"plain_numbers": True})
        assert found.indices.tensor.integers == expected.indices.ravel().tolist()
        eventually(lambda: 'request_id="one-search"' in pair.servers[1].log())
