"""The runner and the service benchmark still work. Their figures are not judged here."""

import json
import subprocess
import sys

import numpy as np
import pytest

from baseline import compare, format_comparison
from harness import Bench, Recalled
from knn_check import Shortlists, check_neighbours, recall_of, sums_of
from launcher import BIN, ROOT


def quick_rows(folder, *arguments):
    options = ["--quick", "--seconds=0.05", "--server-flags=--warm-up=false"]
    command = [sys.executable, ROOT / "tests/bench/runner.py", *options, *arguments]
    subprocess.run([*command, "--json", folder / "rows"], check=True)
    return json.loads((folder / "rows").read_text())["rows"]


def test_runs_the_cases_asked_for(tmp_path):
    rows = quick_rows(tmp_path, "service", "--no-peers", "-k", "one client|download over TCP")
    assert [(row["case"], row["unit"]) for row in rows] == [
        ("4 KiB histogram, one client", "us"),
        ("4 KiB histogram, one client, Python", "us"),
        ("one large download over TCP", "GB/s"),
        ("one large download over TCP, Python", "GB/s"),
    ]


def test_times_the_steps_of_pipelines(tmp_path):
    rows = quick_rows(tmp_path, "pipelines", "--no-peers", "-k", "lookup|disc")
    assert [row["case"].split()[0] for row in rows] == ["lookup", "histogram"]


def test_jobs_agree_with_their_peers(tmp_path):
    cases = "Rows: |cross-match .csv|index export|KDTree query_pairs|Step take .256"
    rows = quick_rows(tmp_path, "rows", "commands", "stand_ins", "odd_steps", "-k", cases)
    assert {row["case"].split()[0] for row in rows} == {"Rows:", "Command", "KDTree", "Step"}
    assert all(row["lead"] > 0 for row in rows)


@pytest.mark.long
def test_a_group_is_compared_with_one_server(tmp_path):
    rows = quick_rows(tmp_path, "group")
    assert len(rows) == 3 and all(row["peers"]["one server"] > 0 for row in rows)


def test_radius_searches_agree_with_their_peer(tmp_path, client):
    on_gpu = client.devices()[0].type == "gpu"
    usual, of_weights = ("PyTorch", "PyTorch") if on_gpu else ("scikit-learn", "SciPy")
    *rows, weighted = quick_rows(tmp_path, "radius", "-k", "x 3,")
    assert weighted["peers"][of_weights] > 0
    assert len(rows) == 4 and all(row["peers"][usual] > 0 for row in rows)


@pytest.mark.parametrize(
    ("unit", "target", "met", "lead"), [("ms", 1.5, False, 3 / 9), ("GB/s", 8, True, 9 / 4)]
)
def test_a_speedup_is_over_the_best_peer(server, unit, target, met, lead):
    bench = Bench(server)
    peers = {"one": lambda: 3, "two": lambda: 4, "absent": lambda: __import__("no_such_peer")}
    row = bench.report("case", unit, 9, peers=peers, target=5, speedup=2)
    assert (row.target, row.met, row.peers["absent"]) == (target, met, "no no_such_peer")
    assert row.lead == lead


def test_a_time_in_the_server_is_never_set_against_a_peer(server):
    peers = {"peer": lambda: 4}
    row = Bench(server).report("case", "ms", 1, peers=peers, whole_call=lambda: 8, speedup=1)
    assert (row.ours, row.lead, row.met) == (1, 0.5, False)


def test_a_peers_recall_stands_beside_its_speed(server):
    points, queries = np.array([[1.0], [2.0], [-2.0], [5.0]]), np.zeros((3, 1))
    nearest = np.array([[0, 1]] * 3)
    # A tie counts. A farther row, a repeated one and a missing one do not.
    for found, recall in [([0, 2], 1), ([0, 3], 0.5), ([0, 0], 0.5), ([-1, -1], 0)]:
        assert recall_of(np.array([found] * 2), nearest, points, queries) == recall
    row = Bench(server).report("case", "queries/s", 8, peers={"peer": lambda: Recalled(4, 0.5)})
    assert (row.lead, row.cells()[4]) == (2, "peer 4 (recall 0.500)")


def test_real_data_is_read_from_a_folder(tmp_path):
    np.save(tmp_path / "sift-900.npy", np.random.default_rng(0).integers(256, size=(900, 8)))
    options = ["--no-peers", "--rows=500", "--data-folder", tmp_path, "-k", "sift"]
    rows = quick_rows(tmp_path, "knn_real", *options)
    assert rows[0]["case"] == "real sift 500 x 8, m=20"


def test_compares_two_builds(tmp_path):
    other = ["--baseline", BIN, "--baseline-python", ROOT / "client/python"]
    rows = quick_rows(tmp_path, "service", "-k", "one client", *other)
    assert [row["speed"] for row in rows] == [row["baseline"] / row["ours"] for row in rows]
    assert len(rows) == 2


def test_a_comparison_starts_with_what_is_missing_or_slower():
    def rows(**figures):
        return [{"case": case, "unit": case, "ours": figure} for case, figure in figures.items()]

    records = compare(rows(rate=4, ms=4, s=1), rows(rate=2, ms=2, us=1, s=1))
    lines = format_comparison(records).splitlines()[2:]
    assert [line.replace("|", " ").split()[-1] for line in lines] == [
        "MISSING",
        "SLOWER",
        "1.00x",
        "2.00x",
    ]


@pytest.mark.parametrize("wrong", [[0, 2, -1], [1, 0, -1], [0, 0, -1], [0, -1, -1], [0, 1, 2]])
def test_wrong_neighbours_are_noticed(wrong):
    def check(indices):
        points = np.array([[1.0], [2.0], [3.0]])
        check_neighbours("case", points, np.zeros(1), np.array(indices), max_distance=2.5)

    check([0, 1, -1])
    with pytest.raises(AssertionError):
        check(wrong)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("missed", [0, 20_000, 40_010])
def test_shortlists_notice_a_missed_neighbour(metric, missed):
    points = np.random.default_rng(0).standard_normal((40_011, 16), np.float32)
    queries = points[[missed]] + np.float32(0.1)
    order = np.argsort(sums_of(queries[0], points, metric))[None]
    right, wrong = order[:, :10], order[:, 1:11]
    assert right[0, 0] == missed
    for first_answer in right, wrong:
        shortlists = Shortlists(points, queries, first_answer, metric)
        shortlists.check("case", right)
        with pytest.raises(AssertionError):
            shortlists.check("case", wrong)
