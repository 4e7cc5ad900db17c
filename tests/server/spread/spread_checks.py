"""Every kind of search of a spread index, compared with that of a whole one on a lone device."""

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


def check_pipeline(client, index, whole_client):
    """The queries come from an earlier step, and the neighbours go to a later one."""
    pipeline = clserve.Pipeline()
    indices, _ = pipeline.knn(index, pipeline.multiply(client.upload(QUERIES), np.float32(1)), 3)
    pipeline.take(np.arange(len(POINTS)) * 2, indices)
    np.testing.assert_array_equal(
        client.run(pipeline), 2 * whole_client.knn(POINTS, QUERIES, 3).indices
    )
