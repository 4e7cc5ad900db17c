"""Ids, attributes, filters and changes of rows on the command line."""

import csv

import numpy as np
import pandas as pd
import pytest

import clserve

DOCS = "id,x,tenant,year\na#1,0,x,2021\na#2,1,y,\n007,2,x,2023\n"
LABELS = ["--ids-column", "id", "--attributes", "tenant,year"]
# What a terminal, a spreadsheet or a reader of tables might take for something else.
HOSTILE = [
    *("=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1", "'=1", "''-1", "'", "'plain"),
    *("", " ", " padded ", "NA", "007", "1e3", "true", '["a"]', "#1", "# note", "a,b;c\td"),
    *('"', '""', "two\nlines\r\n", "\x1b[2J", "\x9b2J", "\0", "é😀", "[a,b]"),
]


def write(cli, name, text):
    (cli.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


@pytest.fixture
def docs(cli, name):
    cli.run("index", "create", name, write(cli, "docs.csv", DOCS), *LABELS)
    write(cli, "q.csv", "x\n0\n")
    return name


def search(index, *flags):
    return ["knn", "--index", index, "--queries", "q.csv", "-k", 3, *flags]


def contents(client, name):
    """All that an index is, in a form that compares exactly."""
    index = client.get_index(name)
    rows = [
        (
            rows.points[i].tobytes(),
            rows.ids[i],
            {k: v[i] for k, v in rows.attributes.items() if v[i] is not None},
        )
        for rows in client.scan_rows(name)
        for i in range(len(rows.ids))
    ]
    facts = "dtype", "dimensions", "options", "columns", "has_ids", "has_string_ids"
    return [getattr(index, fact) for fact in facts], list(map(repr, rows))


def test_a_search_filters_and_fetches(cli, docs):
    shown = cli.json("index", "show", docs)["index"]
    assert (shown["columns"], shown["has_string_ids"]) == (["x"], True)
    assert shown["attribute_types"] == {"tenant": "string", "year": "int64"}
    assert "tenant:string, year:int64" in cli.run("index", "show", docs)[0]
    filtered = search(docs, "--where", '{"tenant": "x"}', "--fetch", "year,unknown")
    result = cli.json(*filtered)
    assert result["ids"] == [["a#1", "007", None]]
    assert result["attributes"] == {"unknown": [[None] * 3], "year": [[2021, 2023, None]]}
    assert cli.run(*filtered)[0].splitlines()[2].split() == ["2", "007", "2", "2023"]
    cli.run(*search(docs, "--fetch-all", "-o", "near.csv"))
    assert (cli.folder / "near.csv").read_text().splitlines() == [
        "query,rank,id,distance,tenant,year",
        '0,1,"a#1",0,"x",2021',
        '0,2,"a#2",1,"y",',
        '0,3,"007",2,"x",2023',
    ]
    assert ".csv or .tsv" in cli.error(*search(docs, "-o", "near.npy"))
    assert "is empty" in cli.error(*search(docs, "--where", ""), status=2)
    assert "not JSON" in cli.error(*search(docs, "--where", "year > 1"))


@pytest.mark.parametrize(
    ("text", "flags", "allowed"),
    [
        ("007\n", [], ["007"]),
        ("a#2\r\n007\r\n\r\n", [], ["a#2", "007"]),
        ('\ufeffid\n"a#1"\n7\n', [], ["a#1"]),
        ("note;key\nfirst;a#1\n", ["--ids-column", "key"], ["a#1"]),
        ("", [], []),
    ],
)
def test_lists_of_string_ids(cli, docs, text, flags, allowed):
    write(cli, "list.txt", text)
    denied = [key for key in ["a#1", "a#2", "007"] if key not in allowed]
    for flag, expected in ("--allow-ids", allowed), ("--deny-ids", denied):
        [ids] = cli.json(*search(docs, flag, "list.txt", *flags))["ids"]
        assert list(filter(None, ids)) == expected


def test_lists_of_integers_for_points(cli):
    np.save(cli.folder / "deny.npy", np.int16([0]))
    points, queries = write(cli, "p.csv", "x\n0\n1\n2\n3\n"), write(cli, "q.csv", "x\n0\n")
    flags = ["-k", 3, "--allow-ids", "-", "--deny-ids", "deny.npy"]
    result = cli.json("knn", "--points", points, "--queries", queries, *flags, stdin=b"0\n3\n2\n")
    assert result["indices"] == [[2, 3, -1]]


def test_a_search_in_batches_keeps_its_labels(cli, docs):
    np.save(cli.folder / "many.npy", np.arange(9000.0)[:, None] % 3)
    flags = ["--queries", "many.npy", "--fetch", "year", "--where", '{"tenant": "x"}']
    cli.on_terminal("knn", "--index", docs, *flags, "-o", "batches.csv", stream="stderr")
    cli.run("knn", "--index", docs, *flags, "-o", "whole.csv")
    assert (cli.folder / "batches.csv").read_text() == (cli.folder / "whole.csv").read_text()


def test_upsert_get_and_remove(cli, docs):
    # The index's types apply, so this id and this tenant stay text.
    new = write(cli, "new.csv", "year,tenant,x,id\n2024.0,12,5,007\n,13,6,8\n")
    done = cli.json("index", "upsert", docs, new, "--ids-column", "id")
    assert (done["index"]["rows"], done["replaced_rows"]) == (4, 1)
    got = cli.json("index", "get", docs, "--id", "007", "--id", "none", "--id", 8)
    assert (got["found"], got["points"]) == ([True, False, True], [[5], [0], [6]])
    assert got["attributes"] == {"tenant": ["12", None, "13"], "year": [2024, None, None]}
    text = cli.run("index", "get", docs, "--id", "007", "--id", "none")[0]
    assert "2024" in text and "none: no such row" in text

    remove = ["index", "remove", docs]
    assert "generation" in cli.error(*remove, "--id", 8, "--if-generation", got["generation"] - 1)
    assert cli.json(*remove, "--id", "[007,8]")["deleted_rows"] == 0
    assert cli.json(*remove, "--ids", "-", stdin=b"8\nabsent\n")["deleted_rows"] == 1
    assert "removed 2 rows" in cli.run(*remove, "--where", '{"year": {"$exists": true}}')[0]
    assert "where" in cli.error(*remove, "--where", "{}")
    for flags in [], ["--id", "a#2", "--where", "{}"]:
        assert "give one of" in cli.error(*remove, *flags, status=2)
    assert cli.json(*search(docs))["ids"] == [["a#2", None, None]]
    earlier = cli.json(*search(docs, "--at-generation", got["generation"]))
    assert earlier["ids"] == [["a#1", "a#2", "007"]]


def test_an_index_without_column_names_refuses_a_header(cli, name):
    cli.run("index", "create", name, write(cli, "plain.csv", "1,5\n"))
    named = write(cli, "named.csv", "y,x\n7,0\n")
    assert "the index has none" in cli.error("index", "upsert", name, named)
    assert cli.json("index", "upsert", name, "plain.csv")["index"]["rows"] == 2


def test_rows_without_ids_are_numbered(cli, name):
    cli.run("index", "create", name, "points.csv")
    assert "numbered from 200" in cli.run("index", "upsert", name, "queries.csv")[0]
    assert cli.json("index", "remove", name, "--id", 200, "--id", -1)["deleted_rows"] == 1
    assert "not an integer" in cli.error("index", "get", name, "--id", "a")


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "NA", str(2**63 - 1)], "int64", [1, None, 2**63 - 1]),
        (["1", "", "2.5"], "float64", [1, None, 2.5]),
        (["True", "", "FALSE"], "bool", [True, None, False]),
        (["NA", "", '" a ""b"" "'], "string", ["NA", None, ' a "b" ']),
        (['"[""a"", ""b""]"', "", "[]"], "string_list", [["a", "b"], None, []]),
    ],
)
def test_the_cells_give_an_attributes_type(cli, name, cells, kind, values):
    table = write(cli, "t.csv", "x,v\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells)))
    created = cli.json("index", "create", name, table, "--attributes", "v")["index"]
    assert created["attribute_types"] == {"v": kind}
    got = cli.json("index", "get", name, "--ids", "-", stdin=b"0\n1\n2\n")
    assert got["attributes"] == {"v": values}


@pytest.mark.parametrize("cells", [["02134", "10001"], ["1", "2", "3a"], ["1" * 20], ["['a']"]])
def test_a_column_with_two_readings_needs_its_type(cli, name, cells):
    table = write(cli, "t.csv", "x,v\n" + "".join(f"0.5,{cell}\n" for cell in cells))
    create = ["index", "create", name, table]
    assert "--attributes v:string" in cli.error(*create, "--attributes", "v")
    cli.run(*create, "--attributes", "v:string")
    assert cli.json("index", "get", name, "--id", 0)["attributes"] == {"v": cells[:1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"id,x\na,1\n,2\n", "line 3, column 1 'id': '' is missing"),
        (b"id,x\ncaf\xe9,1\n", "not UTF-8"),
        (b"id,x,note\na,1,\n#b,2,C# rocks\n", "--no-comments"),
        (b"key,x\na,1\n", "no column 'id'"),
    ],
)
def test_bad_ids_are_refused(cli, name, text, message):
    create = ["index", "create", name, write(cli, "t.csv", text), "--columns", "x"]
    assert message in cli.error(*create, "--ids-column", "id")


@pytest.mark.parametrize(
    "saved", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "encoding": "utf-16"}, {"quoting": 1}]
)
def test_labels_beside_a_file_of_vectors(cli, name, saved):
    np.save(cli.folder / "v.npy", np.eye(3, dtype=np.float32))
    labels = {"text": ["#1, first", "two\nlines", "3"], "score": [0.5, None, 2.0]}
    frame = pd.DataFrame({"id": ["a", "b", "c"]} | labels)
    for columns in ["text"], ["text", "score"]:
        frame[["id", *columns]].to_csv(cli.folder / "l.csv", index=False, **saved)
        flags = ["--labels", "l.csv", "--ids-column", "id", "--attributes", "2-", "--replace"]
        cli.run("index", "create", name, "v.npy", *flags)
        got = cli.json("index", "get", name, "--ids", "l.csv", "--ids-column", "id")
        assert got["attributes"] == {column: labels[column] for column in columns}


def test_a_file_of_string_ids_has_one_for_each_point(cli, name):
    np.save(cli.folder / "v.npy", np.eye(2))
    create = ["index", "create", name, "v.npy", "--ids", "-", "--replace"]
    for text in b"id\nb\n", b"id\nid\nb\n":
        cli.run(*create, stdin=text)
        assert cli.json("index", "get", name, "--id", "id", "--id", "b")["found"] == [True, True]
    assert "3 ids for 2 points" in cli.run(*create, stdin=b"a\nb\nc\n", status=1)[1]
    assert "--labels" in cli.error("index", "create", name, "v.npy", "--attributes", "year")


def make_hostile(client, name):
    count = len(HOSTILE)
    attributes = {
        "=text": [None, *HOSTILE[1:]],
        " a,b:string ": [[text, "x"] if text else None for text in HOSTILE[::-1]],
        "id": [-(2**63), None, *range(count - 2)],
        "1": [0.1, None, -np.inf, 5e-324, 1.234, 2.0**70, *[5.0] * (count - 6)],
        "\x1b[1m": [True, False, *[None] * (count - 2)],
    }
    points = np.random.default_rng(0).standard_normal((count, 2)).astype(np.float32)
    options = clserve.IndexOptions("cosine", "kd_tree", "cyclic", leaf_size=4, spread=True)
    client.create_index(
        points, name, options=options, ids=HOSTILE, attributes=attributes, columns=["-x", "y"]
    )


def make_numbered(client, name):
    client.create_index(np.uint8([[0, 1, 2], [3, 4, 5]]), name)


def make_changed(client, name):
    client.create_index(np.float16([[0.1], [65504], [3]]), name, ids=[2**63 - 1, 5, 5])
    client.upsert(name, [[1.234]], [-1], {"gone": ["a"]})
    client.upsert(name, [[2.5]], [-1])


def make_emptied(client, name):
    client.create_index(np.int64([[1, 2]]), name, ids=["a"], attributes={"tags": [["b"]]})
    client.delete_rows(name, ["a"])


@pytest.mark.parametrize("file", ["rows.csv", "rows.tsv"])
@pytest.mark.parametrize("make", [make_hostile, make_numbered, make_changed, make_emptied])
def test_an_export_reads_back_to_the_same_index(cli, client, name, make, file):
    make(client, name)
    flags = cli.json("index", "export", name, "-o", file)["create_flags"]
    assert " ".join(flags) in cli.run("index", "export", name, "-o", file)[0]
    assert all(set(flag) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-:,.") for flag in flags)
    cli.run("index", "create", f"{name}.copy", file, *flags)
    if make is make_emptied:
        # An index that has never had a row takes the kind of its first ids.
        assert contents(client, f"{name}.copy")[1] == []
        for index in (name, f"{name}.copy"):
            client.upsert(index, np.int64([[3, 4]]), ["b"])
    assert contents(client, f"{name}.copy") == contents(client, name)


def test_users_strings_stay_text(cli, client, name):
    make_hostile(client, name)
    np.save(cli.folder / "q.npy", np.ones((1, 2)))
    knn = ["knn", "--index", name, "--queries", "q.npy", "-k", len(HOSTILE), "--fetch-all"]
    assert sorted(cli.json(*knn)["ids"][0]) == sorted(HOSTILE)
    cli.run(*knn, "-o", "near.csv")
    cli.run("index", "export", name, "-o", "rows.csv")
    for file in "near.csv", "rows.csv":
        with (cli.folder / file).open(newline="") as lines:
            cells = [cell for row in csv.reader(lines) for cell in row]
        starts = [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
        assert "'=1+1" in cells and all(float(cell) < 0 for cell in starts)

    get = ["index", "get", name, "--ids", "rows.csv", "--ids-column", "1-1", "--delimiter", ","]
    for command in knn, get, ["index", "show", name]:
        for out, _ in cli.run(*command), cli.run(*command, "--json"):
            assert out.replace("\n", "").isprintable()
    assert len(cli.run(*knn)[0].splitlines()) == len(HOSTILE) + 2


def test_an_export_takes_a_filter_and_fails_without_a_trace(cli, docs):
    export = ["index", "export", docs, "-o", "rows.csv", "--where"]
    assert cli.json(*export, '{"year": 2023}')["rows"] == 1
    assert "year" in cli.error(*export, '{"year": "new"}')
    assert (cli.folder / "rows.csv").read_text() == 'id,x,tenant,year\n"007",2,"x",2023\n'
    assert not list(cli.folder.glob(".clserve-*"))
    assert ".csv or .tsv" in cli.error("index", "export", docs, "-o", "rows.npy")
