"""Column names travel with tables, and queries are matched to an index by them."""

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


def test_a_pipeline_refuses_a_frame_that_was_relabelled(client):
    queries, pipeline = SWAPPED.copy(), clserve.Pipeline()
    pipeline.knn(SKY, pipeline.slice(queries, ...), 1)
    queries.columns = ["ra", "dec"]
    with pytest.raises(ValueError, match="has changed its type, shape or columns"):
        client.run(pipeline)
