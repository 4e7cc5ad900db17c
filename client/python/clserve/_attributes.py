"""Tables of attributes, and the messages that carry them with string ids."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ._containers import Labelled, Table, open_container
from ._errors import ConversionError
from ._series import Series, decode_series, read_series, utf8
from ._wire import Message

# The most bytes that a message takes for an attribute, apart from its name and its values.
_ATTRIBUTE_BYTES = 48


@dataclass
class RowLabels:
    """What some rows have beside their coordinates and integer ids."""

    # The number of rows, or None if the caller's table does not show it.
    rows: int | None = None
    attributes: dict[str, Series] = field(default_factory=dict)
    string_ids: Series | None = None

    def __bool__(self) -> bool:
        return bool(self.rows and (self.attributes or self.string_ids is not None))

    def __getitem__(self, rows: slice) -> RowLabels:
        return RowLabels(
            len(range(self.rows or 0)[rows]),
            {name: series[rows] for name, series in self.attributes.items()},
            None if self.string_ids is None else self.string_ids[rows],
        )

    @functools.cached_property
    def _row_bytes(self) -> NDArray[np.int64]:
        every = [*self.attributes.values(), *filter(None, [self.string_ids])]
        return sum((series.row_bytes for series in every), np.zeros(self.rows or 0, np.int64))

    @property
    def _fixed_bytes(self) -> int:
        return sum(len(name.encode()) + _ATTRIBUTE_BYTES for name in ["", *self.attributes])

    @property
    def nbytes(self) -> int:
        """The most that they take in a message."""
        return self._fixed_bytes + int(self._row_bytes.sum()) if self else 0

    @property
    def longest_row_bytes(self) -> int:
        """The most that a message of one row takes."""
        return self._fixed_bytes + int(self._row_bytes.max()) if self else 0

    def write(self, message: Message) -> None:
        """Fills `string_ids` and `attributes`, which several requests have."""
        if self.string_ids is not None:
            message.string_ids.extend(self.string_ids.values)
        for name, series in self.attributes.items():
            series.write(message.attributes[name])

    def pieces(self, limit: int) -> Iterator[RowLabels]:
        """Runs of rows, each of which is one row or takes at most `limit` bytes."""
        ends, start = np.cumsum(self._row_bytes), 0
        while start < len(ends):
            room = limit - self._fixed_bytes + (ends[start - 1] if start else 0)
            stop = max(start + 1, int(np.searchsorted(ends, room, "right")))
            yield self[start:stop]
            start = stop


def _named_columns(table: object, name: str) -> list[tuple[object, object]]:
    if isinstance(table, Mapping):
        return list(table.items())
    if isinstance(table, (list, tuple)):
        if not all(row is None or isinstance(row, Mapping) for row in table):
            raise ConversionError(f"{name} is a list; it must then have a dict for each row")
        labels = dict.fromkeys(label for row in table for label in row or ())
        return [(label, [(row or {}).get(label) for row in table]) for label in labels]
    if type(table).__name__ == "LazyFrame":
        table = open_container(table)
    match None if isinstance(table, Iterator) else open_container(table, by_column=True):
        case Table(names, columns):
            return list(zip(names, columns, strict=True))
        case Labelled(names, array):
            return list(zip(names, np.moveaxis(array, -1, 0), strict=True))
    raise ConversionError(
        f"{name} is a {type(table).__name__}; pass a dict of columns, a frame or a list of dicts"
    )


def read_attributes(table: object, name: str) -> RowLabels:
    """From a dict of columns, a frame, an Arrow table, a structured array or a list of dicts."""
    labels = RowLabels(len(table) if isinstance(table, (list, tuple)) else None)
    seen = set()
    for label, column in () if table is None else _named_columns(table, name):
        if not isinstance(label, str) or label in seen:
            raise ConversionError(
                f"{name} has a column {label!r}; each needs a name of its own, which is a string"
            )
        utf8([label], name)
        seen.add(label)
        rows, series = read_series(column, f"column {label!r} of {name}")
        if labels.rows not in (None, rows):
            raise ConversionError(
                f"column {label!r} of {name} has {rows} values, and those before it {labels.rows}"
            )
        labels.rows = rows
        if series is not None:
            labels.attributes[str(label)] = series
    return labels


def decode_attributes(messages: Message, rows: int) -> dict[str, NDArray[np.object_]]:
    """Each attribute's values as an object array, in the order of the names."""
    return {name: decode_series(messages[name], rows) for name in sorted(messages)}
