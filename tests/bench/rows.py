"""Ids, attributes and filters: storing, changing, fetching and listing rows, and filtered searches.

The peer is SQLite in memory, in the caller's process, with the id as its primary key. For a search
it finds the rows that match, and NumPy scans those. Each filter is new to the server.
"""

import asyncio
import functools
import itertools
import json
import sqlite3
from functools import partial

import numpy as np

import clserve
from growth import Job, run_jobs

WIDTH = 24
K = 10
COLUMNS = "year", "price", "tenant", "text"
_novelty = itertools.count(1)


class Table:
    """The same rows in an unnamed index and in SQLite. The ids share a long prefix."""

    def __init__(self, bench, n):
        rng = np.random.default_rng(0)
        self.client, self.n = bench.client, n
        self.points = rng.standard_normal((n, WIDTH), np.float32)
        self.ids = [
            f"https://example.org/library/documents/{i}" for i in rng.permutation(n).tolist()
        ]
        tenants = [f"tenant-{i}" for i in rng.zipf(1.3, n).tolist()]
        self.attributes = {
            "year": rng.integers(1900, 2030, n).tolist(),
            "price": rng.random(n).tolist(),
            "tenant": tenants,
            "text": [f"{i} " * 30 for i in range(n)],
        }
        self.index = self.create()
        self.database = self.create_database() if bench.peers else None

    def create(self):
        return self.client.create_index(self.points, ids=self.ids, attributes=self.attributes)

    def create_database(self):
        database = sqlite3.connect(":memory:")
        database.execute(f"create table t (id primary key, point, {', '.join(COLUMNS)})")
        self.insert(database, slice(None))
        return database

    def insert(self, database, rows):
        columns = [self.attributes[name][rows] for name in COLUMNS]
        records = zip(self.ids[rows], map(bytes, self.points[rows]), *columns, strict=True)
        return database.executemany("replace into t values (?,?,?,?,?,?)", records).rowcount

    def upsert(self, rows):
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        done = self.client.upsert(self.index, self.points[rows], self.ids[rows], attributes)
        return done.replaced_rows

    def select(self, columns, condition, *values):
        return self.database.execute(
            f"select {columns} from t where {condition}", values
        ).fetchall()

    def nearest(self, condition, *values):
        blobs = b"".join(row[0] for row in self.select("point", condition, *values))
        points = np.frombuffer(blobs, np.float32).reshape(-1, WIDTH)
        distances = np.append(np.linalg.norm(points - 0.5, axis=1), [np.inf] * K)
        return np.sort(np.partition(distances, K)[:K])


table_of = functools.lru_cache(maxsize=2)(Table)
IN_LIST = "in (select value from json_each(?))"


def create(table):
    def theirs():
        return table.create_database().execute("select count(*) from t").fetchone()[0]

    return Job(lambda: table.create().rows, {"SQLite": theirs})


def replace(table, step):
    rows = slice(None, None, step or table.n)
    return Job(partial(table.upsert, rows), {"SQLite": partial(table.insert, table.database, rows)})


def get(table, step):
    ids = table.ids[:: step or table.n]
    return Job(
        lambda: table.client.get_rows(table.index, ids).attributes["year"].sum(),
        {
            "SQLite": lambda: sum(
                row[2] for row in table.select("*", f"id {IN_LIST}", json.dumps(ids))
            )
        },
    )


def scan(table, least_year):
    def ours():
        batches = table.client.scan_rows(table.index, where={"year": {"$gte": least_year}})
        return sum(len(batch.ids) for batch in batches)

    return Job(ours, {"SQLite": lambda: len(table.select("*", "year >= ?", least_year))})


def search(table, keywords, condition, *values):
    def ours():
        # A test that every row passes keeps the server from remembering the filter.
        where = {"$and": [keywords.get("where", {}), {"year": {"$gt": -next(_novelty)}}]}
        query = np.full((1, WIDTH), 0.5, np.float32)
        return table.client.knn(table.index, query, K, **keywords | {"where": where}).distances[0]

    return Job(ours, {"SQLite": partial(table.nearest, condition, *values)})


def search_in(table, name, step, operator="$in"):
    values = table.attributes[name][::step]
    condition = f"{name} {'not ' * (operator == '$nin')}{IN_LIST}"
    return search(table, {"where": {name: {operator: values}}}, condition, json.dumps(values))


def search_ids(table, keyword, step):
    ids = table.ids[::step]
    condition = f"id {'not ' * (keyword == 'deny_ids')}{IN_LIST}"
    return search(table, {keyword: ids}, condition, json.dumps(ids))


def search_alternatives(table):
    pairs = [(1900 + i, f"tenant-{i % 7}") for i in range(100)]
    where = {"$or": [{"year": year, "tenant": tenant} for year, tenant in pairs]}
    condition = " or ".join(["year = ? and tenant = ?"] * len(pairs))
    return search(table, {"where": where}, condition, *itertools.chain(*pairs))


def fetch(table, awaited):
    """The peer only reads the rows that our search found."""
    asked = table.index, table.points[: table.n // 1000 + 1], 100
    ids = table.client.knn(*asked).ids.ravel().tolist()
    awaitable = clserve.AsyncClient.of(table.client)

    def ours():
        if awaited:
            return asyncio.run(awaitable.knn(*asked, fetch=True)).attributes["year"].sum()
        return table.client.knn(*asked, fetch=True).attributes["year"].sum()

    def theirs():
        joined = "select t.* from json_each(?) join t on t.id = value"
        return sum(row[2] for row in table.database.execute(joined, [json.dumps(ids)]))

    return Job(ours, {"SQLite": theirs})


JOBS = {
    "create": create,
    "get one row": partial(get, step=None),
    "get a tenth": partial(get, step=10),
    "scan all": partial(scan, least_year=0),
    "scan 1%": partial(scan, least_year=2029),
    "search and fetch a tenth": partial(fetch, awaited=False),
    "search and fetch a tenth, asyncio": partial(fetch, awaited=True),
    "filter on a string": lambda table: search(
        table, {"where": {"tenant": "tenant-9"}}, "tenant = 'tenant-9'"
    ),
    "filter on a range of texts": lambda table: search(
        table, {"where": {"text": {"$gte": "98"}}}, "text >= '98'"
    ),
    "filter of 100 alternatives": search_alternatives,
    "filter $in 1% of the prices": partial(search_in, name="price", step=100),
    "filter $in 0.1% of the texts": partial(search_in, name="text", step=1000),
    "filter $nin tenants": partial(search_in, name="tenant", step=100, operator="$nin"),
    "allow a tenth of the ids": partial(search_ids, keyword="allow_ids", step=10),
    "deny 0.1% of the ids": partial(search_ids, keyword="deny_ids", step=1000),
    "replace one row": partial(replace, step=None),
    "replace 1%": partial(replace, step=100),
    "changed index, get a tenth": partial(get, step=10),
    "changed index, filter $in 0.1% of the texts": partial(search_in, name="text", step=1000),
}


def run(bench):
    jobs = [
        (f"Rows: {name}", 50_000, lambda n, job=job: job(table_of(bench, n)))
        for name, job in JOBS.items()
    ]
    run_jobs(bench, jobs)
    table_of.cache_clear()
