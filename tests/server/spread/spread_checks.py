"""Every kind of search of a spread index, compared with that of a whole one on a lone device."""

from dataclasses import replace

import numpy as np

import clserve
from raw_stub import RawStub, inline

SPREAD = clserve.IndexOptions(spread=True)
RNG = np.random.default_rng(5)
# Small whole numbers, so that many rows are equally near.
POINTS = RNG.integers(0, 4, (3000, 20)).astype(np.float32)
QUERIES = RNG.integers(0, 4, (40, 20)).astype(np.float32)


def make_changed_index(client, name, options):
    """Several segments, with string ids, deleted rows and replaced ones."""
    ids = [f"row {i}" for i in range(len(POINTS))]
    year = np.arange(len(POINTS)) % 7
    index = client.create_index(
        POINTS[:2000], name, options=options, ids=ids[:2000], attributes={"year": year[:2000]}
    )
    client.upsert(index, POINTS[2000:], ids[1500:2500], {"year": year[2000:]})
    return client.delete_rows(index, ids[100:900:3])


def questions():
    """The name of a method, and the fields of a request for it."""
    queries = {"queries": inline(QUERIES)}
    some = {"filter": {"where": '{"year": {"$lt": 3}}'}}
    own = {"own_rows": {"first": 700, "count": 900}}
    weights = {"point_weights": {"attribute": "year"}}
    yield "Knn", queries | {"k": 10, "return_sums": True, "fetch_all": True}
    yield "Knn", queries | {"k": 3000}
    yield "Knn", queries | some | {"k": 5, "max_distance": 4}
    yield "Knn", queries | {"k": 4, "filter": {"allow_ids": {"strings": ["row 1", "row 2400"]}}}
    yield "Knn", {"queries": inline(np.tile(QUERIES, (30, 1))), "k": 2}
    yield "Knn", {"queries": inline(QUERIES[:0]), "k": 2}
    yield "Knn", own | {"k": 3}
    yield "Radius", queries | {"radius": 6, "fetch": ["year"]}
    yield "Radius", queries | some | {"radii": inline(np.arange(40) / 6), "omit_distances": True}
    yield "Radius", own | {"radius": 4}
    yield "Radius", queries | {"radius": 6, "counts_only": True}
    yield "PairCounts", queries | some | {"edges": [0, 4, 6, 9]}
    yield "PairCounts", own | {"edges": [0, 4, 6]}
    yield "PairCounts", queries | weights | {"edges": [0, 4, 6]}


def outcome(reply):
    """Without what says how it was found."""
    for field in "execution", "generation", "algorithm", "rescanned_queries", "parts":
        if field in reply.DESCRIPTOR.fields_by_name:
            reply.ClearField(field)
    return reply


def check_every_question(spread_server, spread_name, whole_server, whole_name):
    ours, theirs = RawStub(spread_server.address), RawStub(whole_server.address)
    for number, (method, fields) in enumerate(questions()):
        found = getattr(ours, method)(index=spread_name, **fields)
        expected = getattr(theirs, method)(index=whole_name, **fields)
        assert (outcome(found) == outcome(expected)) is True, f"question {number}: {method}"


def assert_same(found, expected):
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_array_equal(found.distances, expected.distances)


def check_merge_order(client, name):
    """Each row goes to a part of its own, so only the merge can order them."""
    for metric, points, query, rows in [
        ("manhattan", [[7], [2]], [0], [1, 0, -1]),
        ("inner_product", [[7], [2]], [1], [0, 1, -1]),
        ("inner_product", [[2], [7]], [1], [1, 0, -1]),
        # The sums 1 + 2^-23 and 1 have the same rounded root.
        ("euclidean", [[1, 2**-11.5], [1, 0], [2**-11.5, 1]], [0, 0], [1, 0, 2]),
        ("euclidean", [[4], [4], [4]], [0], [0, 1, 2]),
    ]:
        index = client.create_index(
            np.float32(points), name, options=replace(SPREAD, metric=metric)
        )
        found = client.knn(index, np.float32([query]), 3)
        assert (found.indices.tolist(), found.parts >= len(points)) == ([rows], True), metric
        client.delete_index(index)


# Options, and what rows of numbers from 0 to 1 become. Haversine is searched with a tree.
METRICS = {
    "squared_euclidean": ({}, np.float64),
    "cosine": ({}, np.float32),
    "inner_product": ({}, np.float32),
    "manhattan": ({}, np.float32),
    "chebyshev": ({}, np.float32),
    "minkowski": ({"p": 2.5}, np.float32),
    "haversine": ({"degrees": True, "algorithm": "kd_tree"}, lambda x: 180 * x[:, :2] - 90),
    "hamming": ({}, lambda x: np.uint8(255 * x)),
    "euclidean": ({"box": 0.75}, np.float32),
}


def check_metric(client, name, whole_client, metric):
    """Each metric has its own way from a sum to a distance, which a merge takes on the host."""
    settings, convert = METRICS[metric]
    options = clserve.IndexOptions(metric, **settings)
    # Each row comes twice, so that equal rows lie in different parts.
    points = convert(np.tile(np.random.default_rng(6).random((300, 6)), (2, 1)))
    queries = convert(np.random.default_rng(7).random((20, 6)))
    whole = whole_client.create_index(points, options=options)
    expected = whole_client.knn(whole, queries, 9)
    spread = client.create_index(points, name, options=replace(options, spread=True))
    found = client.knn(spread, queries, 9)
    assert found.parts == 3
    assert_same(found, expected)
    # Some row lies exactly on this radius.
    radius = expected.distances[0, -1]
    expected = whole_client.radius(whole, queries, radius)
    found = client.radius(spread, queries, radius)
    np.testing.assert_array_equal(found.offsets, expected.offsets)
    assert_same(found, expected)


def check_short_rows(client, name, whole_client):
    """Rows that fill few of their dimensions, for which each part finds axes of its own."""
    random = np.random.default_rng(8)
    rows = np.float32(random.normal(size=(60_000, 8)) @ random.normal(size=(8, 128)))
    points, queries = rows[:-500], rows[-500:]
    found = client.knn(client.create_index(points, name, options=SPREAD), queries, 5)
    assert_same(found, whole_client.knn(points, queries, 5))


def check_pipeline(client, index, whole_client):
    """The queries come from an earlier step, and the neighbours go to a later one."""
    pipeline = clserve.Pipeline()
    indices, _ = pipeline.knn(index, pipeline.multiply(client.upload(QUERIES), np.float32(1)), 3)
    pipeline.take(np.arange(len(POINTS)) * 2, indices)
    np.testing.assert_array_equal(
        client.run(pipeline), 2 * whole_client.knn(POINTS, QUERIES, 3).indices
    )
