"""Changes and reads the rows of an index through a RawStub."""

import json

import numpy as np

from clserve._wire import DTYPES
from programs import eventually
from raw_stub import array_of, inline

# SeriesType's number and the field of its values.
SERIES = {int: (1, "integers"), float: (2, "reals"), bool: (3, "booleans"), str: (4, "strings")}


def series(values):
    kind = type(next(value for value in values if value is not None))
    message = {"present": [value is not None for value in values]}
    if kind is list:
        lists = [value or [] for value in values]
        members = [member for one in lists for member in one]
        return message | {"type": 5, "strings": members, "list_lengths": map(len, lists)}
    number, field = SERIES[kind]
    return message | {"type": number, field: [value or kind() for value in values]}


def values_of(message):
    values = [*message.integers, *message.reals, *message.booleans, *message.strings]
    if message.type == 5:
        members = iter(values)
        values = [[next(members) for _ in range(length)] for length in message.list_lengths]
    present = message.present or [True] * len(values)
    return [value if has else None for value, has in zip(values, present, strict=True)]


def points_of(rows):
    return np.frombuffer(rows.points.data, DTYPES[rows.points.dtype]).reshape(rows.points.shape)


def line(places):
    return places if isinstance(places, np.ndarray) else np.array(places, np.float32).reshape(-1, 1)


def labels(ids, attributes):
    fields = {"attributes": {name: series(values) for name, values in attributes.items()}}
    if ids is None:
        return fields
    if len(ids) and isinstance(ids[0], str):
        return fields | {"string_ids": ids}
    return fields | {"ids": inline(np.array(ids, np.int64))}


def wanted(ids):
    if len(ids) and isinstance(ids[0], str):
        return {"strings": ids}
    return {"integers": inline(np.array(ids, np.int64))}


class Table:
    """One index. Points are an array, or places on a line."""

    def __init__(self, stub, name, points=(), ids=None, create=None, **attributes):
        self.stub = stub
        fields = labels(ids, attributes) | (create or {})
        self.made = stub.CreateIndex(name=name, points=inline(line(points)), **fields).index
        self.name = self.made.name

    def upsert(self, points, ids=None, change=None, columns=(), **attributes):
        fields = labels(ids, attributes) | {"change": change, "columns": columns}
        return self.stub.Upsert(name=self.name, points=inline(line(points)), **fields)

    def delete(self, ids=None, where=None, change=None):
        which = {"where": json.dumps(where)} if ids is None else {"ids": wanted(ids)}
        return self.stub.DeleteRows(name=self.name, change=change, **which)

    def get(self, ids, **fields):
        return self.stub.GetRows(name=self.name, ids=wanted(ids), **fields)

    def scan(self, **fields):
        return list(self.stub.ScanRows(name=self.name, **fields))

    def rows(self, **fields):
        """Each row's id and first coordinate."""
        return [
            pair
            for part in self.scan(**fields)
            for pair in zip(values_of(part.rows.ids), points_of(part.rows)[:, 0], strict=True)
        ]

    def column(self, name):
        return [value for part in self.scan() for value in values_of(part.rows.attributes[name])]

    def nearest(self, k, query=0, **fields):
        found = self.stub.Knn(index=self.name, queries=inline(line([query])), k=k, **fields)
        return array_of(found.indices)[0].tolist(), array_of(found.distances)[0].tolist()

    def info(self, **fields):
        return self.stub.GetIndex(name=self.name, **fields).index

    def wait_for_compaction(self):
        eventually(lambda: self.info().dead_rows == 0)
