"""Changing, reading and filtering an index's rows. `7@4` is the row with id 7 at coordinate 4."""

import gc
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import clserve
from naive_knn import nearest
from programs import eventually
from raw_rows import Table
from raw_stub import RawStub

DOCS = {"tenant": ["x", "y", "x"], "year": [2021, None, 2023]}


def at(*places):
    return np.float32(places).reshape(-1, 1)


@pytest.fixture(params=["unnamed", "named"])
def create(client, request):
    """`create_index` for an index of each kind, which goes with the test."""
    made = []

    def create_index(points, **arguments):
        name = f"rows-{len(made)}" if request.param == "named" else ""
        made.append(client.create_index(points, name, **arguments))
        return made[-1]

    yield create_index
    for index in made:
        client.delete_index(index)


def found(client, index, k, query=0, **selection):
    """The neighbours as "id@distance", or None."""
    result = client.knn(index, at(query), k, **selection)
    pairs = zip(result.ids[0], result.distances[0], strict=True)
    return [None if key is None else f"{key}@{distance:g}" for key, distance in pairs]


def matching(client, index, where):
    return [
        key for key in client.knn(index, at(0), index.rows, where=where).ids[0] if key is not None
    ]


def scanned(client, index, **arguments):
    return [key for rows in client.scan_rows(index, **arguments) for key in rows.ids.tolist()]


@pytest.mark.parametrize("algorithm", ["brute_force", "kd_tree"])
class TestFaultsOfOtherSystems:
    @pytest.fixture
    def create(self, create, algorithm):
        options = clserve.IndexOptions(algorithm=algorithm)
        return lambda points, **arguments: create(points, options=options, **arguments)

    def test_deleted_rows_take_no_places(self, client, create):
        index = create(at(0, 1, 2, 3, 4), ids=range(5))
        client.delete_rows(index, [0, 1, 2])
        assert client.knn(index, at(0), 3).indices.tolist() == [[3, 4, -1]]

    def test_ids_stay_with_their_rows(self, client, create):
        index = create(at(0, 1, 2), ids=[10, 20, 30])
        client.delete_rows(index, [10])
        assert found(client, index, 2, query=1) == ["20@0", "30@1"]

    def test_an_upsert_leaves_no_old_row(self, client, create):
        index = create(at(0, 3), ids=[1, 2])
        assert client.upsert(index, at(10), [1]).replaced_rows == 1
        assert found(client, index, 3) == ["2@3", "1@10", None]

    def test_the_last_of_many_equal_rows(self, client, create):
        index = create(np.ones((5000, 1), np.float32), attributes={"n": range(5000)})
        last = ["4997@1", "4998@1", "4999@1", None]
        assert found(client, index, 4, where={"n": {"$gte": 4997}}) == last
        client.delete_rows(index, range(4997))
        assert found(client, index, 4) == last

    def test_only_the_far_cluster_matches(self, client, create):
        points = np.concatenate([np.linspace(0, 1, 3000), 100 + np.arange(3000)])
        index = create(at(*points), attributes={"far": points > 50})
        assert found(client, index, 2, where={"far": True}) == ["3000@100", "3001@101"]


@pytest.mark.parametrize(
    ("values", "test", "rows"),
    [
        ([0, None, 3], {"$lt": 1}, [0]),
        ([0, None, 3], {"$ne": 0}, [1, 2]),
        ([0, None, 3], None, [1]),
        ([["a", "b"], ["b"], None], {"$ne": "a"}, [1, 2]),
        ([-3, -2, 2, 3], {"$gte": 2.5}, [3]),
        ([-3, -2, 2, 3], {"$lte": -2.5}, [0]),
    ],
)
def test_the_meaning_of_where(client, values, test, rows):
    index = client.create_index(at(*range(len(values))), attributes={"v": values})
    assert matching(client, index, {"v": test}) == rows


def test_changes_outlast_compaction_and_a_restart(start_server, tmp_path):
    server = start_server("--data-dir", tmp_path)
    with clserve.Client(server.address) as client:
        client.create_index(at(0, 5), "gone", ids=[1, 2])
        client.delete_rows("gone", [1])
        client.upsert("gone", at(9), [3])
        # Enough dead rows for compaction to remove them, and id 1 with them.
        for _ in range(4):
            client.upsert("gone", at(*range(100, 5100)), range(100, 5100))
        client.delete_rows("gone", range(100, 5100))
        eventually(lambda: client.get_index("gone").dead_rows < 5000)
        client.create_index(at(0), "back", attributes={"old": [True]})
        client.delete_rows("back", where={"old": True})
        client.upsert("back", at(4), attributes={"old": [True]})
    server.stop()
    with clserve.Client(start_server("--data-dir", tmp_path).address) as client:
        assert found(client, "gone", 3) == ["2@5", "3@9", None]
        assert found(client, "back", 2) == ["1@4", None]


def test_string_ids_and_attributes(client, create):
    index = create(at(0, 1, 2), ids=["a#1", "a#2", "é"], attributes=DOCS)
    assert (index.has_ids, index.has_string_ids) == (True, True)
    assert client.get_index(index).attribute_types == {"tenant": "string", "year": "int64"}
    result = client.knn(index, at(0, 2), 3, where={"tenant": "x"}, fetch=["year", "unknown"])
    result = pickle.loads(pickle.dumps(result))
    assert result.ids.tolist() == [["a#1", "é", None], ["é", "a#1", None]]
    assert result.indices.tolist() == [[0, 2, -1], [2, 0, -1]]
    assert result.attributes["year"].tolist() == [[2021, 2023, None], [2023, 2021, None]]
    assert result.attributes["unknown"].tolist() == [[None] * 3] * 2
    assert list(client.knn(index, at(0), 1, fetch=True).attributes) == ["tenant", "year"]
    assert list(client.knn(index, at(0), 1, fetch="year").attributes) == ["year"]


def test_integer_ids_are_none_only_where_there_is_no_neighbour(client):
    index = client.create_index(at(0), ids=[-1])
    assert client.knn(index, at(0), 2).ids.tolist() == [[-1, None]]
    assert not hasattr(client.knn(index, at(0), 2, keep=True), "ids")


def test_upsert_replaces_whole_rows_and_the_last_wins(client, create):
    index = create(at(0, 1, 2), ids=["a", "b", "a"], attributes=DOCS)
    assert client.get_rows(index, ["a"]).points.tolist() == [[2]]
    changed = client.upsert(index, [[7.1], [8.1]], ["a", "a"], {"year": [1, 2]})
    assert (changed.rows, changed.replaced_rows) == (2, 2)
    assert changed.generation > index.generation
    rows = client.get_rows(index, ["a", "none", "b"])
    assert (rows.found.tolist(), rows.generation) == ([True, False, True], changed.generation)
    assert rows.ids.tolist() == ["a", "none", "b"]
    assert_array_equal(rows.points, at(8.1, 0, 1), strict=True)
    assert rows.attributes["tenant"].tolist() == [None, None, "y"]
    assert rows.attributes["year"].tolist() == [2, None, None]
    assert scanned(client, index) == ["b", "a"]


def test_rows_without_ids_are_numbered_onward(client, create):
    index = create(at(0, 1))
    assert client.delete_rows(index, [1, 99]).deleted_rows == 1
    assert client.upsert(index, at(5, 6)).first_number == 2
    assert scanned(client, index) == [0, 2, 3]


@pytest.mark.parametrize("wanted", [12, 3000])
def test_get_rows_gathers_rows_from_anywhere_in_any_order(client, create, wanted):
    """The few rows lie far apart, and the many span several reads of a device."""
    rng = np.random.default_rng(0)
    points = rng.random((10_100, 257), np.float32)
    index = create(points[:10_000], ids=np.arange(10_000))
    client.upsert(index, points[10_000:], np.arange(10_000, 10_100))
    ids = np.concatenate([rng.integers(0, 10_100, wanted), [9999, 10_099, 0, 10_000, 1, 0]])
    assert_array_equal(client.get_rows(index, ids).points, points[ids])


def test_an_empty_index_takes_the_kind_of_its_first_ids(client, create):
    index = create(np.empty((0, 1), np.float32), ids=[])
    assert client.get_rows(index, []).points.shape == (0, 1)
    assert client.upsert(index, at(1), ["a"]).has_string_ids
    assert client.upsert(index, at(), []).rows == 1
    assert client.delete_rows(index, []).rows == 1
    for ids in None, [1]:
        with pytest.raises(clserve.InvalidArgumentError):
            client.upsert(index, at(2), ids)


def test_a_refused_change_changes_nothing(client, create):
    index = create(np.uint8([[1]]), ids=["a"], attributes={"year": [2021]})
    for change, message in [
        (lambda: client.upsert(index, [[256]], ["b"]), "uint8"),
        (lambda: client.upsert(index, [[2]], ["b"], {"year": ["new"]}), "year"),
        (lambda: client.upsert(index, [[2], [3]], ["b"]), "2 rows, and there are 1 string ids"),
        (lambda: client.upsert(index, [[2]], ["b"], {"year": [1, 2]}), "2 rows of attributes"),
        (lambda: client.delete_rows(index, where={}), "where"),
        (lambda: client.delete_rows(index, where=""), "where"),
        (lambda: client.delete_rows(index), "either ids or where"),
        (lambda: client.delete_rows(index, ["a"], where={"year": 1}), "either ids or where"),
        (lambda: client.delete_rows(index, "a"), "one string"),
        (lambda: client.delete_rows(index, 3), "one integer"),
    ]:
        with pytest.raises(ValueError, match=message):
            change()
    assert client.get_index(index) == index


def test_a_read_may_name_its_generation(client, create):
    old = create(at(0), ids=["a"])
    new = client.upsert(old, at(5), ["a"], if_generation=old.generation)
    with pytest.raises(clserve.AbortedError):
        client.delete_rows(old, ["a"], if_generation=old.generation)
    then = {"at_generation": old.generation}
    assert found(client, old, 1, **then) == ["a@0"]
    assert client.get_rows(old, ["a"], **then).points.tolist() == [[0]]
    assert next(client.scan_rows(old, **then)).generation == old.generation
    assert client.get_index(old, **then) == old
    assert found(client, old, 1, min_generation=new.generation) == ["a@5"]
    for bad in {"at_generation": 0}, then | {"min_generation": 1}:
        with pytest.raises(ValueError, match="at_generation"):
            client.knn(old, at(0), 1, **bad)


def test_a_changed_unnamed_index_lives_as_long_as_its_result_or_its_scan(client):
    index = client.upsert(client.create_index(at(0)), at(1))
    gc.collect()
    scan = client.scan_rows(index)
    name = index.name
    del index
    gc.collect()
    assert name in client._session.leases._held
    assert next(scan).ids.tolist() == [0, 1]


@pytest.mark.parametrize("transport", ["auto", "inline", "stream"])
def test_lists_of_ids(client, rng, transport):
    points, queries = rng.random((30_000, 2), np.float32), rng.random((3, 2), np.float32)
    allowed, denied = np.arange(0, 60_000, 2), np.arange(0, 30_000, 3, np.int32)
    kept = np.setdiff1d(allowed[allowed < len(points)], denied)
    expected = kept[nearest(points[kept], queries, 5)[0]]
    names = np.char.add("row ", np.arange(60_000).astype(str))
    with_names = client.create_index(points, ids=names[: len(points)])
    for searched, allow, deny in [
        (points, allowed, denied),
        (points, client.upload(allowed), set(denied.tolist())),
        (with_names, names[allowed], pd.Series(names[denied])),
    ]:
        result = client.knn(
            searched, queries, 5, allow_ids=allow, deny_ids=deny, transport=transport
        )
        assert_array_equal(result.indices, expected)


def test_an_empty_list_allows_no_row_and_denies_none(client):
    index = client.create_index(at(0), ids=["a"])
    assert found(client, index, 1, allow_ids=[]) == [None]
    assert found(client, index, 1, allow_ids=np.array([], "U3")) == [None]
    assert found(client, index, 1, deny_ids=[]) == ["a@0"]


def test_a_step_filters_fetches_and_sees_later_changes(client, create):
    index = create(at(0, 1, 2), ids=[7, 8, 9], attributes=DOCS)
    where, denied = {"tenant": "x"}, np.int32([7])
    pipeline = clserve.Pipeline()
    pipeline.knn(index, at(0), 1, where=where, deny_ids=denied, fetch=["year"])
    where["tenant"] = "y"
    assert client.run(pipeline).attributes["year"].tolist() == [[2023]]
    denied[0] = 9
    client.upsert(index, at(0), [7], {"tenant": ["x"], "year": [2024]})
    assert client.run(pipeline).attributes["year"].tolist() == [[2024]]


@pytest.mark.parametrize(
    "attributes",
    [
        lambda: {"n": [None, 1, 2, None]},
        lambda: iter([{}, {}, {"n": [1, 2.0]}, [{}]]),
    ],
    ids=["whole", "iterator"],
)
@pytest.mark.parametrize("ids", [list, lambda ids: iter([ids[:1], [], ids[1:3], ids[3:]])])
def test_batches_with_labels(client, create, ids, attributes):
    def rows():
        batches = iter([at(0), at(), at(1, 2), at(3)])
        return {"points": batches, "ids": ids(list("abcd")), "attributes": attributes()}

    for index in create(**rows()), client.upsert(create(at()), **rows()):
        got = client.get_rows(index, list("abcd"))
        assert_array_equal(got.points, at(0, 1, 2, 3))
        assert got.attributes["n"].tolist() == [None, 1, 2, None]


def test_chunks_of_a_table_whose_gaps_change_its_types(client):
    text = "id,x,year,note\na,0,2021,\nb,1,2022,\nc,2,,late\nd,3,2024,\n"
    chunks = pd.read_csv(io.StringIO(text), chunksize=2)
    index = client.create_index(clserve.Rows(c[["x"]], c.id, c[["year", "note"]]) for c in chunks)
    assert index.attribute_types == {"note": "string", "year": "int64"}
    assert client.get_rows(index, ["c", "d"]).attributes["year"].tolist() == [None, 2024]


@pytest.mark.parametrize(
    ("ids", "attributes", "message"),
    [
        (iter([["a"], [1]]), None, "not of the earlier ones' kind"),
        (None, iter([{"n": [1]}, {"n": [0.5]}]), "earlier batch's int64 cannot hold"),
        (None, iter([{"n": [1]}]), "attributes ends at batch 1"),
        (None, [{"n": {"nested": 1}}, {}], "holds a dict; convert it"),
        (None, {"n": [1, 2, 3]}, "3 attributes, but only 2 points"),
    ],
)
def test_a_bad_batch_of_labels_changes_nothing(client, ids, attributes, message):
    index = client.create_index(at())
    with pytest.raises(ValueError, match=message):
        client.upsert(index, iter([at(0), at(1)]), ids, attributes)
    assert client.get_index(index) == index


@pytest.mark.parametrize("rows", [0, 3])
def test_a_scan_makes_a_copy(client, create, rows):
    points = pd.DataFrame({"x": np.float16([0, 1, 2]), "y": np.float16([0.1, 0.2, 0.3])})[:rows]
    index = create(points, ids=list("abc")[:rows], attributes=pd.DataFrame(DOCS)[:rows])
    copy = client.create_index(client.scan_rows(index))
    assert (copy.dtype, copy.columns) == (np.float16, ("x", "y"))
    [ours], [theirs] = client.scan_rows(index), client.scan_rows(copy)
    assert_array_equal(ours.points, points.to_numpy(), strict=True)
    assert_array_equal(theirs.points, ours.points, strict=True)
    np.testing.assert_equal([theirs.ids, theirs.attributes], [ours.ids, ours.attributes])
    assert scanned(client, index, where={"tenant": "x"}) == ["a", "c"][:rows]


def test_a_scan_fails_when_it_is_called(client):
    with pytest.raises(clserve.NotFoundError):
        client.scan_rows("rows-absent")


def test_rows_that_were_not_found_are_not_written_back(client):
    index = client.create_index(at(1), ids=["a"])
    assert client.upsert(index, client.get_rows(index, ["a"])).rows == 1
    with pytest.raises(ValueError, match="not found"):
        client.upsert(index, client.get_rows(index, ["a", "b"]))


def test_a_stored_nan_stays_when_it_is_written_back(client, server, create):
    name = Table(RawStub(server.address), "rows-nan", [0, 1, 2], score=[np.nan, None, 1.5]).name
    scanned_copy, fetched_copy = create(client.scan_rows(name)), create(at())
    rows = client.get_rows(name, [0, 1, 2])
    client.delete_index(name)
    client.upsert(fetched_copy, rows.points, rows.ids, rows.attributes)
    for index in scanned_copy, fetched_copy:
        nan, absent, number = client.get_rows(index, [0, 1, 2]).attributes["score"]
        assert np.isnan(nan) and absent is None and number == 1.5

    client.upsert(fetched_copy, at(0, 1), [0, 1], {"score": [rows.attributes["score"][0], np.nan]})
    stored, own = client.get_rows(fetched_copy, [0, 1]).attributes["score"]
    assert np.isnan(stored) and own is None
