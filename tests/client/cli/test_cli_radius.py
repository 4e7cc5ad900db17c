"""clserve radius and pair-counts, and searches without queries."""

import numpy as np
import pytest


@pytest.fixture
def line(cli):
    (cli.folder / "line.csv").write_text("x\n1\n3\n5\n")
    (cli.folder / "ends.csv").write_text("x\n0\n9\n5\n")
    return "--points", "line.csv"


def table(text):
    return [row.split() for row in text.splitlines()[:-1]]


def test_lists(cli, line):
    words = "radius", *line, "--queries", "ends.csv", "-r", 3
    found = cli.json(*words)
    assert (found["offsets"], found["indices"]) == ([0, 2, 2, 4], [0, 1, 2, 1])
    assert found["distances"] == [1, 3, 0, 2]
    assert table(cli.run(*words)[0])[1:] == [
        ["0", "1", "0", "1"],
        ["2", "1", "3"],
        ["1", "none"],
        ["2", "1", "2", "0"],
        ["2", "1", "2"],
    ]
    cli.run(*words, "-o", "pairs.csv")
    lines = ["query,rank,id,distance", "0,1,0,1", "0,2,1,3", "2,1,2,0", "2,2,1,2"]
    assert (cli.folder / "pairs.csv").read_text().splitlines() == lines
    cli.run(*words, "-o", "indices.npy", "--offsets", "offsets.npy", "--distances", "distances.npy")
    for name in "indices", "offsets", "distances":
        assert np.load(cli.folder / f"{name}.npy").tolist() == found[name]


def test_counts_with_a_radius_for_each(cli, line):
    (cli.folder / "radii.csv").write_text("r\n0.5\n2\n4\n")
    words = "radius", *line, "--radii", "radii.csv", "--counts"
    assert cli.json(*words)["counts"] == [0, 2, 2]
    assert table(cli.run(*words)[0]) == [["query", "count"], ["0", "0"], ["1", "2"], ["2", "2"]]


def test_pair_counts(cli, line):
    words = "pair-counts", *line, "--edges", "0,2,inf"
    assert table(cli.run(*words)[0])[1:] == [["0", "2", "4"], ["2", "inf", "2"]]
    assert cli.json(*words, "--weights", "line.csv")["counts"] == [2 * (3 + 15), 2 * 5]
    crossed = cli.json(*words, "--queries", "ends.csv", "--query-weights", "ends.csv")
    assert crossed["counts"] == [5, 3 * 9 + 5]


def test_own_rows_go_by_their_ids(cli, client, request):
    name = request.node.name
    client.create_index([[0.0], [1], [3]], name, ids=list("abc"), attributes={"w": [1, 2, 3]})
    request.addfinalizer(lambda: client.delete_index(name))
    graph = cli.json("knn", "--index", name)
    assert (graph["query_ids"], graph["ids"]) == (list("abc"), [["b"], ["a"], ["b"]])
    words = "radius", "--index", name, "--where", '{"w": {"$gt": 1}}', "-r", 2
    cli.run(*words, "--fetch", "w", "-o", "pairs.csv", "--query-ids", "whose.csv")
    lines = ["query,rank,id,distance,w", '"b",1,"c",2,3', '"c",1,"b",2,2']
    assert (cli.folder / "pairs.csv").read_text().splitlines() == lines
    assert (cli.folder / "whose.csv").read_text() == 'id\n"b"\n"c"\n'
    pairs = cli.json("pair-counts", "--index", name, "--edges", "0,1", "--weight-attribute", "w")
    assert pairs["counts"] == [4]


def test_refusals(cli, line):
    assert "--radius or --radii" in cli.error("radius", *line)
    assert "without --offsets" in cli.error("radius", *line, "-r", 1, "-o", "lists.npy")
    assert "each needs a file" in cli.error(
        "radius", *line, "-r", 1, "-o", "a.npy", "--offsets", "./a.npy"
    )
    assert "one number in each row" in cli.error("radius", *line, "--radii", "points.csv")
    assert "--queries is empty" in cli.error("knn", *line, "--queries", "", status=2)
