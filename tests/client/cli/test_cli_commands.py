"""The commands of clserve, against NumPy."""

import json
import shlex
import signal
import socket
from contextlib import closing
from subprocess import PIPE

import numpy as np
import pytest
from PIL import Image

from clserve._wire import pb
from launcher import ROOT
from naive_knn import nearest
from proxy import Proxy

PHOTO = np.asarray(Image.open(ROOT / "examples/photo.png"))
POINTS, QUERIES = (
    np.loadtxt(ROOT / "examples" / name, delimiter=",", skiprows=1)
    for name in ["points.csv", "queries.csv"]
)
SEARCH = ["knn", "--points", "points.csv", "--queries", "queries.csv"]


def test_a_colour_image_has_a_histogram_for_each_channel(cli):
    counts = np.array([np.bincount(PHOTO[..., i].ravel(), minlength=256) for i in range(3)])
    result = cli.json("histogram", "photo.png")
    assert result["counts"] == counts.tolist()
    assert result["labels"] == ["red", "green", "blue"]
    result = cli.json("histogram", "photo.png", "--bins", 4, "--flat")
    assert result["counts"] == counts.reshape(3, 4, 64).sum((0, 2)).tolist()
    assert result["edges"] == [0, 64, 128, 192, 256]


@pytest.mark.parametrize(
    ("flags", "bins", "bounds"),
    [
        ([], 256, None),
        (["--bins", 7, "--range", "-1:1/2"], 7, (-1, 0.5)),
        (["--bins", 7, "--range", "0:"], 7, (0, POINTS.max())),
        (["--edges", "-1,0,2.5"], [-1, 0, 2.5], None),
    ],
)
def test_real_bins(cli, flags, bins, bounds):
    counts, edges = np.histogram(POINTS, bins, bounds)
    result = cli.json("histogram", "points.csv", *flags)
    assert (result["counts"], result["edges"]) == (counts.tolist(), edges.tolist())
    assert result["below"] == [(edges[0] > POINTS).sum()]


def test_integer_bins_of_a_table(cli):
    result = cli.json("histogram", "-", "--integer-bins", "3,-1,4", stdin=b"-2\n-1\n0\n1\n2\n3\n")
    assert (result["counts"], result["edges"]) == ([2, 1, 1], [-1, 1, 2, 3])


def test_integer_edges_are_exact(cli):
    start, step = 17 * 10**17 + 1, 10**9
    edges = [start, start + step, start + 2 * step]
    values = "\n".join(map(str, [edges[1] - 1, edges[1], edges[2] + 1])).encode()
    for flags in [
        ["--edges", ",".join(map(str, edges))],
        ["--bins", 2, "--range", f"{edges[0]}:{edges[2]}"],
    ]:
        result = cli.json("histogram", "-", *flags, stdin=values)
        assert (result["counts"], result["above"], result["edges"]) == ([1, 1], [1], edges)
        assert f"{edges[0]} to {edges[1]}" in cli.run("histogram", "-", *flags, stdin=values)[0]


def test_outer_edges_may_be_infinite(cli):
    words = ["histogram", "-", "--edges", "-inf,0.5,inf"]
    result = cli.json(*words, stdin=b"-1e300\n1\n2\n")
    assert (result["counts"], result["edges"]) == ([1, 2], ["-Infinity", 0.5, "Infinity"])
    assert "-inf to 0.5" in cli.run(*words, stdin=b"1\n")[0]


def test_two_tables_multiply_by_name(cli):
    (cli.folder / "a.csv").write_text("x,y\n1,2\n")
    for header, product in [("Y,x", [100, 20]), ("wx,wy", [10, 200])]:
        (cli.folder / "b.csv").write_text(f"{header}\n10,100\n")
        assert cli.json("multiply", "a.csv", "b.csv")["product"] == [product]
    (cli.folder / "b.csv").write_text("y,z\n10,100\n")
    assert "--columns 1-" in cli.error("multiply", "a.csv", "b.csv")
    assert cli.json("multiply", "a.csv", "b.csv", "--columns", "1-")["product"] == [[10, 200]]


def test_a_histogram_is_drawn(cli):
    out, _ = cli.run("histogram", "-", "--edges", "0,1,2", stdin=b"1\n0\n1\n5\n")
    rows = [line for line in out.splitlines() if "│" in line]
    assert [row.split("│")[0].split() for row in rows] == [
        ["0", "to", "1", "1"],
        ["1", "to", "2", "2"],
    ]
    assert rows[1].count("█") // 2 == rows[0].count("█") > 0
    assert "1 above" in out

    plain, _ = cli.run("histogram", "photo.png")
    assert plain.count("└") == 3 and "\033" not in plain
    assert max(map(len, plain.splitlines()[:-1])) <= 80
    assert "\033[31m" in cli.on_terminal("histogram", "photo.png", stream="stdout")[0]
    cli.env["NO_COLOR"] = "1"
    assert "\033" not in cli.on_terminal("histogram", "photo.png", stream="stdout")[0]


def test_a_grey_mask_multiplies_each_channel(cli):
    cli.run("multiply", "photo.png", "vignette.png", "--scale", "1/255", "-o", "out.png")
    mask = np.asarray(Image.open(cli.folder / "vignette.png"), float)[..., None]
    np.testing.assert_array_equal(Image.open(cli.folder / "out.png"), np.rint(PHOTO * mask / 255))


def test_multiply_flags_reach_the_server(cli):
    np.save(cli.folder / "a.npy", np.array([3, 200], np.uint8))
    square = ["multiply", "a.npy", "a.npy", "--scale", "0.75"]
    assert cli.json(*square)["product"] == [7, 255]
    assert cli.json(*square, "--rounding", "to-zero", "--overflow", "wrap")["product"] == [6, 48]
    assert cli.json(*square, "--output-dtype", "int16")["product"] == [7, 30000]
    np.save(cli.folder / "floats.npy", QUERIES.astype(np.float32))
    assert "--dtype" in cli.error("multiply", "floats.npy", "queries.csv")


@pytest.mark.parametrize("text", ["1:, ::-1, ..., 0", "-1", "-3:, None, 5:1:-2", "0, 0, 0", "5:2"])
def test_slices_are_numpys(cli, text):
    expected = eval(f"PHOTO[{text}]")
    result = cli.json("slice", "photo.png", text)
    assert (result["output"], result["shape"]) == (expected.tolist(), list(expected.shape))


def test_a_slice_picks_the_right_rows(cli):
    array = np.arange(15).reshape(5, 3)
    np.save(cli.folder / "a.npy", array)
    random = np.random.default_rng(1)
    bounds = ["", "", -(2**70), -6, -5, -2, -1, 0, 1, 3, 4, 5, 2**70]
    for _ in range(60):
        text = "{}:{}:{}, 1".format(*random.choice(bounds, 2), random.choice([-3, -2, -1, 1, 2]))
        assert cli.json("slice", "a.npy", f"[{text}]")["output"] == eval(f"array[{text}]").tolist()
    assert "for an axis of size 5" in cli.error("slice", "a.npy", "5")
    assert "[5, 3]" in cli.error("slice", "a.npy", "1, 1, 1")


def test_values_are_exact_in_json_and_aligned_in_text(cli):
    values = np.array([0.1, -0.0, 1e30, np.nan, -np.inf], np.float32)
    np.save(cli.folder / "a.npy", values)
    output = cli.json("slice", "a.npy", ":")["output"]
    assert np.array(output, float).tobytes() == values.astype(float).tobytes()
    np.save(cli.folder / "b.npy", np.array([[2**64 - 1, 2], [3, 4]], np.uint64))
    assert cli.json("slice", "b.npy", "0")["output"] == [2**64 - 1, 2]
    assert cli.run("slice", "queries.csv", "1:")[0].startswith(
        "[[   1 -0.5 0.25]\n [  -2    1  1.5]]\n"
    )
    assert "shortened" in cli.run("slice", "photo.png", "...")[0]


def test_knn(cli):
    indices, distances = (array.tolist() for array in nearest(POINTS, QUERIES, 5))
    result = cli.json(*SEARCH, "-k", 5)
    assert result["indices"] == indices
    np.testing.assert_allclose(result["distances"], distances, rtol=1e-14)
    assert cli.run(*SEARCH)[0].splitlines()[1].split()[:3] == ["0", "1", str(indices[0][0])]
    cli.run(*SEARCH, "-k", 5, "-o", "i.csv", "--distances", "d.npy")
    assert np.loadtxt(cli.folder / "i.csv", int, delimiter=",").tolist() == indices
    assert np.load(cli.folder / "d.npy").tolist() == result["distances"]
    assert "each needs a file" in cli.error(*SEARCH, "-o", "x.npy", "--distances", "./x.npy")
    result = cli.json(*SEARCH, "--max-distance", "1e-6")
    assert (result["indices"][0], result["distances"][0]) == ([-1], ["Infinity"])


def test_a_watched_search_shows_progress_and_gives_the_same_answer(cli, server):
    def resume_once_drawn(shown):
        if b" s)" in shown:
            server.process.send_signal(signal.SIGCONT)

    queries = np.random.default_rng(1).normal(size=(9000, 3))
    np.save(cli.folder / "q.npy", queries)
    cli.run("index", "create", "cli-watched", "points.csv")
    for source in [["--index", "cli-watched"], ["--points", "points.csv"]]:
        words = ["knn", *source, "--queries", "q.npy", "-k", 5, "--json"]
        server.process.send_signal(signal.SIGSTOP)
        try:
            shown, out = cli.on_terminal(*words, stream="stderr", on_output=resume_once_drawn)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert "0% of 9,000 queries" in shown or source[0] == "--points"
        assert shown.endswith("\r\033[K")
        assert json.loads(out)["indices"] == nearest(POINTS, queries, 5)[0].tolist()
    cli.run("index", "delete", "cli-watched")


def test_devices_and_health(cli):
    device = cli.json("devices")["devices"][0]
    assert device["name"] in cli.run("devices")[0]
    for service in [[], [""], ["liveness"], ["--service", "liveness"]]:
        assert cli.json("health", *service)["serving"]
    assert not cli.json("health", "unheard-of", status=1)["serving"]


def test_health_gives_up_on_a_stalled_server(cli, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert "did not answer within 0.2 s" in cli.error("health", "--timeout", 0.2)
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("transport", ["inline", "stream", "shared"])
def test_every_transport(cli, transport):
    assert (
        cli.json("slice", "photo.png", "::-1", "--transport", transport)["output"]
        == PHOTO[::-1].tolist()
    )


def test_a_killed_command_would_not_hold_memory_for_long(cli, server):
    with closing(Proxy([server.address], shm_socket="")) as proxy:
        cli.run("histogram", "photo.png", "--transport", "stream", "--server", proxy.address)
    upload = pb.UploadRequest.FromString(proxy.seen("Upload")[0].requests[0])
    assert upload.header.lease_seconds == 30


def test_a_token_is_asked_for_and_sent(cli, start_server):
    (cli.folder / "tokens").write_text("a-token-for-this-test\n")
    guarded = start_server("--token-file", cli.folder / "tokens", "--warm-up=false")
    cli.env["CLSERVE_SERVER"] = guarded.address
    assert "CLSERVE_TOKEN" in cli.error("devices")
    assert cli.json("health")["serving"]
    cli.env["CLSERVE_TOKEN"] = "a-token-for-this-test"
    assert cli.json("devices")["devices"]


def test_a_token_does_not_go_to_another_host_in_the_clear(cli, server):
    # A target that chooses a name server counts as another host. This one leads only to our server.
    address = f"dns://{server.address}/{server.address}"
    cli.env |= {"CLSERVE_SERVER": address, "CLSERVE_TOKEN": "a-token-for-this-test"}
    assert "--insecure" in cli.error("devices")
    assert cli.json("devices", "--insecure")["devices"]
    cli.env["CLSERVE_CLIENT_INSECURE"] = "1"
    assert cli.json("devices")["devices"]


def test_an_unreachable_server_gets_one_line(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for words in [["health"], ["histogram", "photo.png", "--retries", 0]]:
            message = cli.error(*words, "--server", address)
            assert address in message and "`clserved`" in message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["histogram"], "input is required"),
        (["histgram", "photo.png"], "histgram"),
        (["histogram", "photo.png", "--bins", "many"], "'many' is not an integer"),
        (["histogram", "photo.png", "--bins", 3, "--edges", "1,2"], "excludes"),
        (["multiply", "a", "b", "--scale", "0,5"], "'0,5' is not a number"),
        (["slice", "photo.png", "1, ::0"], "entry 2: its step is 0"),
        (["knn", "--queries", "queries.csv"], "either --points or --index"),
        ([*SEARCH, "--metric", "canberra"], "not one of euclidean"),
    ],
)
def test_usage_errors(cli, words, message):
    assert message in cli.error(*words, status=2)


@pytest.mark.parametrize("word", ["--help", "--version", "devices"])
def test_output_that_cannot_be_written_is_a_failure(cli, word):
    with open("/dev/full", "wb") as full, cli.start(word, stdout=full, stderr=PIPE) as process:
        assert b"standard output" in process.stderr.read()
    assert process.returncode == 1


def test_the_examples_in_help_run(cli):
    examples = []
    for command in [[], ["histogram"], ["multiply"], ["slice"], ["knn"], ["index"]]:
        lines = cli.run(*command, "--help")[0].partition("Examples:")[2].splitlines()
        found = [shlex.split(line)[1:] for line in lines if line.startswith("  clserve ")]
        assert found, command
        examples += found
    for words in examples:
        cli.run(*words)
