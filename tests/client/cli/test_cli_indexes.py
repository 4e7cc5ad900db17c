"""Named indexes on the command line, and how queries are matched to points."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

from launcher import ROOT
from naive_knn import nearest

POINTS, QUERIES = (
    np.loadtxt(ROOT / "examples" / name, delimiter=",", skiprows=1)
    for name in ["points.csv", "queries.csv"]
)
SKY = b"key,ra,dec\n1001,10.68,41.27\n1002,41.0,11.0\n"


@pytest.fixture(params=["index", "points"])
def search_sky(cli, name, request):
    """The start of a search of points with the columns ra and dec."""
    (cli.folder / "sky.csv").write_text("ra,dec\n10.68,41.27\n41.0,11.0\n")
    if request.param == "points":
        return ["knn", "--points", "sky.csv", "--queries", "q.csv"]
    cli.run("index", "create", name, "sky.csv")
    return ["knn", "--index", name, "--queries", "q.csv"]


def test_named_indexes(cli):
    ids = [2**62 + 7 * row for row in range(len(POINTS))]
    rows = [f"star,{key},{x},{y},{z}\n" for key, (x, y, z) in zip(ids, POINTS, strict=True)]
    (cli.folder / "stars.csv").write_text("kind,key,x,y,z\n" + "".join(rows))
    create = ["index", "create", "cli-stars", "stars.csv", "--columns", "3-", "--ids-column", "key"]
    first = cli.json(*create)["index"]
    assert (first["rows"], first["dimensions"], first["has_ids"]) == (200, 3, True)
    assert first in cli.json("index", "list")["indexes"]
    assert "cli-stars" in cli.run("index", "list")[0]
    assert "cli-stars" in cli.error(*create)
    assert cli.json(*create, "--replace")["index"]["generation"] != first["generation"]

    search = ["knn", "--index", "cli-stars", "--queries", "queries.csv", "-k", 5]
    assert cli.json(*search)["indices"] == np.take(ids, nearest(POINTS, QUERIES, 5)[0]).tolist()
    assert cli.json("index", "delete", "cli-stars") == {"deleted": "cli-stars"}
    assert "cli-stars" in cli.error(*search)


def test_queries_are_matched_by_name(cli, search_sky):
    for text, flags in [
        ("dec,ra\n41.27,10.68\n", []),
        ("# DEC RA\n41.27 10.68\n", []),
        ("star,Dec,mag,RA\nM31,41.27,3.4,10.68\n", []),
        ("dec,ra\ndeg,hours\n41.27,10.68\n", ["--units"]),
        ("10.68,41.27\n", []),
        ("b,a\n41.27,10.68\n", ["--query-columns", "a,b"]),
        ("ra,dec\n41.27,10.68\n", ["--query-columns", "2,1"]),
    ]:
        (cli.folder / "q.csv").write_text(text)
        result = cli.json(*search_sky, *flags)
        assert (result["indices"], result["distances"]) == ([[0]], [[0]]), text


def test_queries_with_other_names_are_refused(cli, search_sky):
    (cli.folder / "q.csv").write_text("longitude,latitude\n41.27,10.68\n")
    message = cli.error(*search_sky)
    assert all(word in message for word in ["longitude", "dec", "--query-columns"])


def test_the_queries_have_header_flags_of_their_own(cli, search_sky):
    (cli.folder / "q.csv").write_text("0,1\n10,40\n")
    assert "--no-header" in cli.error(*search_sky)
    assert cli.json(*search_sky, "--no-query-header")["indices"] == [[0], [0]]


@pytest.mark.parametrize(
    ("points", "queries"),
    [
        ("# sample points\n", "# test queries\n3 7\n"),
        ("# ra dec\n", "# dec ra\n7 3\n"),
        ("# ra dec\n# by hand\n", "dec,ra\n7,3\n"),
    ],
)
def test_comments_are_names_if_the_other_table_has_them(cli, points, queries):
    (cli.folder / "p.txt").write_text(points + "3 7\n")
    (cli.folder / "q.txt").write_text(queries)
    assert cli.json("knn", "--points", "p.txt", "--queries", "q.txt")["distances"] == [[0]]
    assert cli.json("multiply", "p.txt", "q.txt")["product"] == [[9, 49]]


@pytest.mark.parametrize(
    ("flag", "columns"), [("--comment-header", ["ra", "dec"]), ("--no-comment-header", [])]
)
def test_an_index_takes_no_remark_for_names(cli, name, flag, columns):
    (cli.folder / "p.txt").write_text("# ra dec\n3 7\n4 9\n")
    (cli.folder / "ids.txt").write_text("0\n5\n")
    create = ["index", "create", name, "p.txt", "--ids", "ids.txt"]
    assert flag in cli.error(*create)
    assert cli.json(*create, flag)["index"]["columns"] == columns


def test_any_header_makes_names(cli, name):
    (cli.folder / "odd.csv").write_bytes(b"x,x,,temp\xe9rature,\x1b[2J\n1,2,3,4,5\n")
    columns = cli.json("index", "create", name, "odd.csv")["index"]["columns"]
    assert columns[:4] == ["x", "x.1", "Unnamed: 2", "temp\\xe9rature"]
    assert "\x1b" not in cli.run("index", "show", name)[0]
    assert cli.json("knn", "--index", name, "--queries", "odd.csv")["distances"] == [[0]]


def test_queries_keep_their_own_type(cli):
    np.save(cli.folder / "p.npy", np.array([[5e6, 0], [5e6 + 1, 0]], np.float32))
    (cli.folder / "q.csv").write_text("5000000.7,0\n")
    result = cli.json("knn", "--points", "p.npy", "--queries", "q.csv", "-k", 2)
    assert result["indices"] == [[1, 0]]
    np.testing.assert_allclose(result["distances"], [[0.3, 0.7]], rtol=1e-6)


def test_show(cli, name):
    create = ["index", "create", name, "-", "--columns", "ra,dec", "--ids-column", "key"]
    created = cli.json(*create, stdin=SKY)["index"]
    assert cli.json("knn", "--index", name, "--queries", "-", stdin=SKY)["indices"] == [
        [1001],
        [1002],
    ]
    shown = cli.json("index", "show", name)["index"]
    assert created.items() <= shown.items()
    assert (shown["rows"], shown["columns"]) == (2, ["ra", "dec"])
    assert shown["disk_bytes"] > 0 and shown["residences"][0]["bytes"] > 0
    text = cli.run("index", "show", name)[0]
    assert "ra, dec" in text and shown["residences"][0]["device"] in text
    assert "absent" in cli.error("index", "show", "absent")


def test_list_by_prefix(cli, name):
    for suffix in [".a", ".b", "-c"]:
        cli.run("index", "create", name + suffix, "points.csv")
    listed = cli.json("index", "list", "--prefix", name + ".")["indexes"]
    assert [index["name"] for index in listed] == [name + ".a", name + ".b"]


def test_a_change_waits_for_its_generation(cli, name):
    create = ["index", "create", name, "points.csv", "--replace", "--if-generation"]
    first = cli.json(*create, 0)["index"]["generation"]
    assert "generation" in cli.error(*create, 0)
    second = cli.json(*create, first)["index"]["generation"]
    assert "generation" in cli.error("index", "delete", name, "--if-generation", first)
    cli.run("index", "delete", name, "--if-generation", second)


def test_replace_changes_the_metric_only_when_asked(cli, name):
    create = ["index", "create", name, "points.csv", "--replace"]
    cli.run(*create, "--metric", "cosine")
    assert "cosine" in cli.error(*create).lower()
    assert cli.json(*create, "--metric", "euclidean")["index"]["metric"] == "euclidean"


def test_an_index_may_be_empty_and_k_may_exceed_its_rows(cli, name):
    (cli.folder / "none.csv").write_text("x,y,z\n")
    assert cli.json("index", "create", name, "none.csv")["index"]["rows"] == 0
    search = ["knn", "--index", name, "--queries", "queries.csv", "-k"]
    assert cli.json(*search, 2)["indices"] == [[-1, -1]] * len(QUERIES)
    assert cli.run(*search, 2)[0].count("none") == len(QUERIES)

    cli.run("index", "create", name, "queries.csv", "--replace")
    assert "no row of numbers" in cli.error("index", "create", name, "none.csv", "--replace")
    lines = cli.run(*search, 500)[0].splitlines()
    assert len(lines[1:-1]) == len(QUERIES) ** 2


@pytest.mark.long
@pytest.mark.parametrize("suffix", ["npy", "fvecs"])
def test_a_large_file_is_not_held_whole(cli, name, suffix):
    rows = np.zeros(1_000_000, [("length", "<i4"), ("values", "<f4", 96)])
    rows["length"] = 96
    rows["values"] = np.random.default_rng(1).random((len(rows), 96), np.float32)
    path = cli.folder / f"large.{suffix}"
    np.save(path, rows["values"]) if suffix == "npy" else rows.tofile(path)
    np.save(cli.folder / "ids.npy", np.arange(len(rows)) + 7)
    np.save(cli.folder / "q.npy", rows["values"][[0, 500_000, -1]])

    peak = 0
    with cli.start("index", "create", name, path, "--ids", "ids.npy") as process:
        statm = Path(f"/proc/{process.pid}/statm")
        while process.poll() is None:
            peak = max(peak, int(statm.read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))
            time.sleep(0.01)
    assert process.returncode == 0
    assert 0 < peak < path.stat().st_size / 2
    found = cli.json("knn", "--index", name, "--queries", "q.npy")
    assert found["indices"] == [[7], [500_007], [1_000_006]]
