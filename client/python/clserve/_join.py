"""The pieces of a k-NN join of Arrow tables that need no Ray: cut, search and merge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ._arrays import convert
from ._client import Client
from ._errors import ConversionError
from ._options import IndexOptions
from ._wire import HostArray


class Neighbours(NamedTuple):
    """The best of each of m queries among some points."""

    # An Arrow array of m * k, with nulls where there is no neighbour.
    ids: Any
    sums: HostArray
    distances: HostArray


def vectors_of(table: Any, column: str) -> HostArray:
    """A column of lists, or of one-dimensional tensors, as a matrix."""
    values = table.column(column).combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    matrix = convert(values, f"column {column!r}").array
    if matrix.ndim != 2:
        raise ConversionError(f"column {column!r} must have a list of numbers in each row")
    return matrix


def cut_evenly(block_rows: Sequence[int], count: int) -> list[list[tuple[int, int, int]]]:
    """Cuts blocks with these numbers of rows into `count` pieces, or fewer if rows are too few.

    Each piece is a list of (block, first row, number of rows), in the order of the rows.
    """
    total = sum(block_rows)
    pieces: dict[int, list[tuple[int, int, int]]] = {}
    done = 0
    for block, rows in enumerate(block_rows):
        first = 0
        while first < rows:
            piece = done * count // total
            piece_end = -(-(piece + 1) * total // count)
            length = min(rows - first, piece_end - done)
            pieces.setdefault(piece, []).append((block, first, length))
            first += length
            done += length
    return list(pieces.values())


def search_shard(
    client: Client,
    tables: Iterable[Any],
    queries: HostArray,
    k: int,
    columns: tuple[str, str],
    options: IndexOptions | None,
) -> Neighbours:
    """Searches the rows of `tables`, read one at a time. `columns` have the vectors and the ids."""
    ids = []

    def batches() -> Iterator[HostArray]:
        for table in tables:
            ids.extend(table.column(columns[1]).chunks)
            yield vectors_of(table, columns[0])

    index = client.create_index(batches(), options=options)
    found = client.knn(index, queries, k, return_sums=True)
    assert found.sums is not None
    rows = found.indices.ravel()
    found_ids = pa.chunked_array(ids).take(pa.array(rows, mask=rows < 0)).combine_chunks()
    # Results may lie in memory that is shared with the server.
    return Neighbours(found_ids, np.array(found.sums), np.array(found.distances))


def merge(earlier: Neighbours, later: Neighbours) -> Neighbours:
    """Keeps the best k of both. Ties go to `earlier`, whose points come first.

    It compares sums and not distances, since two different sums may round to one distance.
    """
    if earlier.sums.dtype != later.sums.dtype:
        raise ConversionError("the points' vectors are not all of one type; cast them first")
    m, k = earlier.sums.shape
    both = np.hstack([earlier.sums, later.sums])
    best = np.argsort(both, axis=1, kind="stable")[:, :k]
    places = best % k + k * np.arange(m)[:, None] + (best >= k) * (m * k)
    return Neighbours(
        pa.concat_arrays([earlier.ids, later.ids]).take(places.ravel()),
        np.take_along_axis(both, best, axis=1),
        np.take_along_axis(np.hstack([earlier.distances, later.distances]), best, axis=1),
    )


def as_table(query_ids: Any, found: Neighbours) -> Any:
    k = found.sums.shape[1]
    ids = found.ids.fill_null(-1) if pa.types.is_signed_integer(found.ids.type) else found.ids
    return pa.table(
        {
            "id": query_ids,
            "neighbors": pa.FixedSizeListArray.from_arrays(ids, k),
            "distances": pa.FixedSizeListArray.from_arrays(pa.array(found.distances.ravel()), k),
        }
    )
