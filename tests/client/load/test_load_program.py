"""clserve-load as a program: its flags, its outputs and its exit status."""

import csv
import json
import os
import pty
import signal
import subprocess
from html.parser import HTMLParser

import pytest

from launcher import BIN
from programs import skip_if_sanitized


def command(server, *flags):
    brief = ["--shape", "32,48", "--warm-up", "0s"]
    return [BIN / "clserve-load", "--server", server.address, *brief, *map(str, flags)]


def load(server, *flags):
    return subprocess.run(command(server, *flags), capture_output=True, text=True, timeout=300)


def test_a_sweep_gives_the_same_figures_in_every_form(server, tmp_path):
    files = ["--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"]
    mix = ["--op", "histogram=2,slice"]
    done = load(server, *mix, "--rate", "100,200", "--duration", "200ms", "--json", *files)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert [run["requests"] for run in report["runs"]] == [20, 40]
    assert (report["errors"], report["wrong"], report["passed"]) == (0, 0, True)
    latency = report["latency_ms"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]

    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["operation"] for row in rows] == ["all", "histogram", "slice"] * 2
    assert float(rows[3]["latency_ms_p99"]) == report["runs"][1]["latency_ms"]["p99"]

    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "a.html").read_text())
    lines = [attributes["points"].split() for tag, attributes in tags if tag == "polyline"]
    assert [len(points) for points in lines[:3]] == [2, 2, 2]
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)


def test_poisson_arrivals_have_the_rate_and_follow_the_seed(server):
    flags = ["--rate", 2000, "--poisson", "--duration", "100ms", "--concurrency", 2, "--json"]
    counts = [json.loads(load(server, *flags, "--seed", s).stdout)["requests"] for s in (1, 1, 2)]
    assert counts[0] == counts[1] != counts[2]
    assert all(150 < count < 250 for count in counts)


def test_a_broken_threshold_exits_with_1(server):
    done = load(server, "--rate", 50, "--duration", "100ms", "--min-throughput", 1000)
    assert done.returncode == 1
    assert "FAILED: 50.0/s, 64 workers: throughput is" in done.stdout


def test_a_terminal_gets_a_live_line_and_ctrl_c_a_report(server):
    screen, terminal = pty.openpty()
    flags = ["--rate", 20, "--duration", "2m", "--json"]
    with subprocess.Popen(command(server, *flags), stdout=subprocess.PIPE, stderr=terminal) as test:
        os.close(terminal)
        assert b"0 errors  0 wrong" in os.read(screen, 1000)
        test.send_signal(signal.SIGINT)
        report = json.load(test.stdout)
    os.close(screen)
    assert test.returncode == 1
    assert "interrupted" in report["failures"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--op sort", "--op has 'sort'; use histogram"),
        ("--op knn=heavy", "not a number"),
        ("--op knn=0", "the weight of knn is 0"),
        ("--duration 5", "not a duration"),
        ("--concurrency 0", "--concurrency is 0"),
        ("--rate nan", "--rate is nan"),
        ("--find-rate", "needs --max-p99"),
        ("--data post", "'post' is not one of auto, inline, stream, shared, resident"),
        ("--csv /", "not a regular file"),
        ("--poisson", "needs --rate"),
        ("--points 5", "ROWS,DIMENSIONS"),
        ("--points 100000000000,1000", "quarter of this machine's memory"),
        ("--html /no/such/folder/a.html", "cannot write"),
        ("--op multiply --dtype uint64", "INVALID_ARGUMENT: multiply"),
    ],
)
def test_what_cannot_run_exits_with_2(server, flags, message):
    done = load(server, *flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("algorithm", ["brute-force", "Brute_Force"])
def test_choices_are_spelled_as_for_clserve(server, algorithm):
    search = ["--op", "knn", "--points", "50,3", "--algorithm", algorithm]
    done = load(server, *search, "--duration", "10ms")
    assert (done.returncode, done.stderr) == (0, "")


def test_it_fails_at_once_if_only_some_of_its_threads_can_start(server):
    skip_if_sanitized("AddressSanitizer cannot start in a limited address space")
    # Each thread's stack takes 1 GiB of address space, so only about 500 of them fit.
    limits = ["prlimit", f"--stack={1 << 30}", f"--as={512 << 30}"]
    words = [*limits, *command(server, "--op", "upload", "--concurrency", 4096)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 2 and "Resource temporarily unavailable" in done.stderr


def test_a_report_is_whole_or_absent(server, tmp_path):
    report = tmp_path / "a.html"
    report.write_text("old")
    words = command(server, "--duration", "10ms", "--html", report)
    done = subprocess.run(["prlimit", "--fsize=100", *words], capture_output=True, timeout=300)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert list(tmp_path.iterdir()) == [report]
    assert report.read_text() == "old"
