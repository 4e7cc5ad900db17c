"""Column names travel with tables, and queries are matched to an index by them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import clserve

SKY = pd.DataFrame({"ra": [10.0, 20.0, 30.0], "dec": [20.0, 10.0, 0.0]})
# Row 0 by name, and row 1 by position.
SWAPPED = pd.DataFrame({"dec": [20.0], "ra": [10.0]})


def in_a_pipeline(client, points, queries):
    pipeline = clserve.Pipeline()
    pipeline.knn(points, pipeline.multiply(pipeline.slice(queries, np.s_[:1]), 1), 1)
    return client.run(pipeline).indices


SEARCHES = {
    "once": lambda client, p, q: client.knn(p, q, 1).indices,
    "index": lambda client, p, q: client.knn(client.create_index(p), q, 1).indices,
    "batches": lambda client, p, q: client.knn(client.create_index(iter([p])), q, 1).indices,
    "uploaded": lambda client, p, q: client.knn(client.upload(p), client.upload(q)[:], 1).indices,
    "shared": lambda client, p, q: client.knn(client.share(p), client.share(q)[:1], 1).indices,
    "pipeline": in_a_pipeline,
    "estimator": lambda c, p, q: clserve.NearestNeighbors(1, target=c).fit(p).kneighbors(q)[1],
}


@pytest.mark.parametrize("way", SEARCHES)
def test_queries_are_matched_by_name(client, way):
    search = SEARCHES[way]
    for queries in SWAPPED, pa.table(SWAPPED), pl.from_pandas(SWAPPED):
        assert search(client, SKY, queries) == [[0]]
    assert search(client, SKY, pd.DataFrame(SWAPPED.to_numpy())) == [[1]]
    assert search(client, SKY.to_numpy(), SWAPPED) == [[1]]
    with pytest.raises(clserve.InvalidArgumentError, match="lat"):
        search(client, SKY, SWAPPED.rename(columns={"dec": "lat"}))


def test_names_given_by_hand(client):
    points, query = SKY.to_numpy(), SWAPPED.to_numpy()
    index = client.create_index(points, "python-sky", columns=["ra", "dec"])
    assert index.columns == client.get_index("python-sky").columns == ("ra", "dec")
    assert client.knn("python-sky", query, 1, query_columns=SWAPPED.columns).indices == [[0]]
    assert client.knn("python-sky", SWAPPED, 1, query_columns=[]).indices == [[1]]
    assert client.knn(points, SWAPPED, 1, point_columns=["ra", "dec"]).indices == [[0]]
    with pytest.raises(TypeError, match="columns is 'xy'; it must be a list"):
        client.create_index(points, columns="xy")
    client.delete_index(index)


@pytest.mark.parametrize(
    ("key", "columns"),
    [
        (np.s_[1:], ("ra", "dec")),
        (np.s_[0, None], ("ra", "dec")),
        (np.s_[:, ::-1], ("dec", "ra")),
        (np.s_[..., 1:], ("dec",)),
        (np.s_[:, :1, ...], ("ra",)),
        (np.s_[:, 0], ()),
        (np.s_[..., None], ()),
    ],
    ids=str,
)
def test_names_follow_a_slice(client, key, columns):
    assert client.upload(SKY)[key].columns == columns


def test_names_follow_a_product_and_a_copy(client):
    sky = client.upload(SKY)
    assert client.upload(sky).columns == client.share(sky).dtype.names == ("ra", "dec")
    assert client.multiply(sky, [1, 2]).columns == ("ra", "dec")
    assert client.multiply(SKY[["dec"]], sky).columns == ("ra", "dec")
    for swapped in SWAPPED, SWAPPED.iloc[0]:
        with pytest.raises(clserve.ConversionError, match="give them one order"):
            client.multiply(sky, swapped)


def test_a_list_of_a_frames_rows_has_its_names(client):
    assert client.knn(SKY, [SWAPPED.iloc[0]], 1).indices == [[0]]
    with pytest.raises(clserve.ConversionError, match="give them one order"):
        client.knn(SKY, [SWAPPED.iloc[0], SKY.iloc[0]], 1)


def test_a_tree_matches_a_single_row_by_name(client):
    tree = clserve.KDTree(SKY, target=client)
    for row in SWAPPED.iloc[0], next(SWAPPED.itertuples(index=False)):
        assert tree.query(row) == (0, 0)
        assert tree.query_ball_point(row, 0.1) == [0]
    assert tree.query(pd.Series(SWAPPED.to_numpy()[0])) == (0, 1)


def test_the_names_of_new_rows_are_dropped_only_on_request(client):
    index = client.create_index(np.empty((0, 2)))
    for rows in SKY, iter([SKY]):
        with pytest.raises(clserve.InvalidArgumentError, match="the index has none"):
            client.upsert(index, rows)
    assert client.upsert(index, SKY, columns=[]).rows == 3
    assert client.create_index(SKY[:0]).columns == ("ra", "dec")

    batches = [SKY.to_numpy(), SKY, SWAPPED]
    with pytest.raises(clserve.ConversionError, match=r"batch 1 .* plain arrays"):
        client.create_index(iter(batches))
    assert client.create_index(iter(batches), columns=[]).rows == 7


def test_a_pipeline_refuses_a_frame_that_was_relabelled(client):
    queries, pipeline = SWAPPED.copy(), clserve.Pipeline()
    pipeline.knn(SKY, pipeline.slice(queries, ...), 1)
    queries.columns = ["ra", "dec"]
    with pytest.raises(ValueError, match="has changed its type, shape or columns"):
        client.run(pipeline)


@pytest.mark.parametrize("way", SEARCHES)
def test_default_labels_in_another_order_never_go_by_position(client, way):
    plain = pd.DataFrame([[1.0, 2.0], [2.0, 1.0]])
    for points, queries in (plain, plain[[1, 0]]), (plain[[1, 0]], plain):
        with pytest.raises(clserve.ConversionError, match=r"labels in another order.*to_numpy"):
            SEARCHES[way](client, points, queries)


def test_default_labels_in_another_order_elsewhere(client):
    plain = pd.DataFrame(np.eye(3))
    shuffled = plain[[1, 0, 2]]
    assert client.knn(plain[[2, 1, 0]], shuffled, 1).indices.tolist() == [[0], [1], [2]]
    assert client.knn(plain, shuffled, 1, query_columns=[]).indices.tolist() == [[1], [0], [2]]
    with pytest.raises(clserve.ConversionError, match=r"batch 1 .* another order"):
        client.create_index(iter([plain, shuffled]))
    for other in plain, client.upload(plain), plain.iloc[0]:
        with pytest.raises(clserve.ConversionError, match="to go by position"):
            client.multiply(shuffled, other)
    assert client.multiply(shuffled, np.ones(3)).tolist() == shuffled.to_numpy().tolist()


@pytest.mark.parametrize("way", SEARCHES)
def test_a_files_row_labels_are_no_coordinate(client, way):
    for read in pd.read_csv, pl.read_csv:
        table = read(io.BytesIO(SKY.to_csv().encode()))
        with pytest.raises(clserve.ConversionError, match=r"row labels.*index_col=0"):
            SEARCHES[way](client, table, table)


def test_named_tuples_have_their_names(client):
    assert client.knn(SKY, list(SWAPPED.itertuples(index=False)), 1).indices == [[0]]
    nameless = pd.DataFrame(SWAPPED.to_numpy())
    assert client.knn(SKY, list(nameless.itertuples(index=False)), 1).indices == [[1]]
    with pytest.raises(clserve.ConversionError, match="index=False"):
        client.knn(list(SKY.itertuples()), list(SKY.itertuples()), 1)


def test_factors_with_a_label_in_two_places_are_refused(client):
    ra = SKY["ra"]
    for a, b in [
        (SKY, SKY.set_axis(["dec", "z"], axis=1)),
        (SKY, SWAPPED.rename(columns=str.upper)),
        (SKY, next(SWAPPED.itertuples(index=False))),
        (SKY.iloc[0], SWAPPED.iloc[0]),
        (ra, ra[::-1]),
        (SKY, SKY[::-1]),
    ]:
        with pytest.raises(clserve.ConversionError, match="give them one order"):
            client.multiply(a, b)
    for a, b in [
        (SKY, SKY.rename(columns=str.upper)),
        (SKY, SKY.set_axis(["ra", "z"], axis=1)),
        (ra[::-1], ra[::-1]),
        (ra, ra.set_axis([7, 8, 9])),
        (ra, ra.set_axis(pd.MultiIndex.from_product([["x"], [0, 1, 2]]))),
    ]:
        assert np.array_equal(client.multiply(a, b), a.to_numpy() * b.to_numpy())


def test_a_frame_of_int64_is_told_how_to_be_a_factor(client):
    frame = pd.DataFrame({"a": [1, 2]})
    with pytest.raises(clserve.InvalidArgumentError, match=r"a is int64.*astype\('int32'"):
        client.multiply(frame, 2)
    assert client.multiply(frame.astype("int32"), 2).tolist() == [[2], [4]]
