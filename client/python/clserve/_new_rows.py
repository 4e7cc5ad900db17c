"""New rows for an index, with their ids and attributes: whole, or from iterators of batches."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

from ._attributes import RowLabels, read_attributes
from ._column_names import check_not_shuffled, have_labels_moved
from ._containers import pandas_axes
from ._errors import ConversionError
from ._exact import cast_exactly
from ._ids import any_ids, host_ids
from ._results import Rows
from ._series import AttributeType, Series, as_type
from ._steps import Columns, columns_of
from ._values import Operand, host_tensor, operand
from ._wire import HostTensor, Spec


class NewRows(NamedTuple):
    # [n, d].
    points: Operand
    # int64 [n]. String ids are among the labels.
    ids: Operand | None
    labels: RowLabels


class Batch(NamedTuple):
    """NewRows that are on this host."""

    points: HostTensor
    ids: HostTensor | None
    labels: RowLabels


def _check_row_order(given: Mapping[str, object]) -> None:
    """Rows are paired by position, where pandas would pair them by their labels."""
    labelled = [(name, axes[0]) for name, value in given.items() if (axes := pandas_axes(value))]
    for (one, ours), (other, theirs) in itertools.combinations(labelled, 2):
        if have_labels_moved(ours, theirs):
            raise ConversionError(
                f"{one} and {other} have the same row labels in different places; "
                "give them one order, or reset_index(drop=True) to go by position"
            )


def _unpack(points: object, ids: object, attributes: object) -> tuple[object, object, object]:
    """Returns the points, ids and attributes. If `points` is Rows, all three come from there."""
    if not isinstance(points, Rows):
        columns = attributes.items() if isinstance(attributes, Mapping) else ()
        named = {f"column {label!r} of attributes": column for label, column in columns}
        _check_row_order({"points": points, "ids": ids, "attributes": attributes} | named)
        return points, ids, attributes
    if ids is not None or attributes is not None:
        raise ValueError("points has Rows, which have their own ids and attributes; give no others")
    if points.found is not None and not points.found.all():
        raise ValueError("points has Rows that were not found, and that would be stored as zeros")
    return _unpack(points.points, points.ids, points.attributes)


def _points_of(value: object, points: Any) -> Any:
    """`points`, which were read from `value`, with the names that Rows give their columns."""
    if isinstance(value, Rows) and value.columns and isinstance(points, HostTensor):
        return points._replace(spec=points.spec._replace(columns=tuple(value.columns)))
    return points


def _labelled(points: Operand, ids: Any, labels: RowLabels, name: str) -> tuple[Any, RowLabels]:
    """Checks that every point has its labels. String ids move from `ids` into the labels."""
    if isinstance(ids, Series):
        ids, labels = None, dataclasses.replace(labels, string_ids=ids)
    elif ids is not None:
        ids = operand(ids, "ids")
    if not points.spec or len(points.spec.shape) != 2:
        return ids, labels
    rows = points.spec.shape[0]
    counts = {
        "ids": len(ids.array) if isinstance(ids, HostTensor) else None,
        "string ids": None if labels.string_ids is None else len(labels.string_ids),
        "rows of attributes": labels.rows,
    }
    for what, count in counts.items():
        if count not in (None, rows):
            raise ValueError(f"{name} has {rows} rows, and there are {count} {what} for them")
    return ids, dataclasses.replace(labels, rows=rows)


def _read_whole(value: object, ids: object, attributes: object) -> NewRows:
    given, ids, attributes = _unpack(value, ids, attributes)
    for name, argument in ("ids", ids), ("attributes", attributes):
        if isinstance(argument, Iterator):
            raise ConversionError(f"{name} is an iterator and points is not; pass list({name})")
    points = _points_of(value, operand(given, "points"))
    keys = None if ids is None else any_ids(ids, "ids")
    labels = read_attributes(attributes, "attributes")
    return NewRows(points, *_labelled(points, keys, labels, "points"))


def _like_first(batch: HostTensor, first: Spec, name: str, drops_names: bool) -> HostTensor:
    """A later batch, with the first one's order of columns and its type."""
    array, names, expected = batch.array, batch.spec.columns, first.columns
    if not expected:
        check_not_shuffled(names, name)
        if names and not drops_names:
            raise ConversionError(
                f"{name} has the columns {list(names)}, and the first has no names to match them "
                "to; make the first a frame or table with those columns, or pass plain arrays"
            )
    if names and expected and names != expected:
        if sorted(names) != sorted(expected):
            raise ConversionError(
                f"{name} has the columns {list(names)}; they must be the first's, {list(expected)}"
            )
        array = array[..., [names.index(column) for column in expected]]
    if array.ndim != 2 or array.shape[1:] != first.shape[1:]:
        raise ValueError(
            f"{name} has shape {array.shape}; "
            "each batch must be [rows, dimensions], and all must have one number of dimensions"
        )
    cast = cast_exactly(array, first.dtype)
    if cast is None or batch.spec.fraction_bits != first.fraction_bits:
        raise ConversionError(
            f"{name} has {array.dtype} values that the first batch's {first.dtype} cannot "
            "hold; give every batch one type"
        )
    return HostTensor(batch.spec._replace(dtype=cast.dtype, columns=expected), cast)


class _LabelSource:
    """Deals out the `ids` or the `attributes` that go with an iterator of batches of points.

    The caller may give None, an iterator with a part for each batch, or those of all rows at once.
    """

    def __init__(self, given: object, name: str, read: Callable[[object, str], Any]) -> None:
        self._name = name
        self._parts = given if isinstance(given, Iterator) else None
        self._all = None if given is None or self._parts is not None else read(given, name)
        self._rows = self._all.rows if isinstance(self._all, RowLabels) else None
        if self._all is not None and not isinstance(self._all, RowLabels):
            self._rows = len(self._all)
        self._taken = 0

    def next_part(self, number: int) -> object:
        """The iterator's next part, not yet converted. None if the caller gave no iterator."""
        if self._parts is None:
            return None
        if (part := next(self._parts, None)) is None:
            raise ValueError(f"{self._name} ends at batch {number}, before points does")
        return part

    def next_rows(self, count: int) -> Any:
        """The next `count` rows, converted. None unless the caller gave all rows at once."""
        if self._rows is None or self._all is None:
            return None
        start, self._taken = self._taken, self._taken + count
        if self._taken > self._rows:
            raise ValueError(f"there are {self._rows} {self._name}, and more points than that")
        return self._all[start : self._taken]

    def check_used_up(self) -> None:
        if self._parts is not None and next(self._parts, None) is not None:
            raise ValueError(f"{self._name} has more batches than points")
        if self._rows is not None and self._taken < self._rows:
            raise ValueError(f"there are {self._rows} {self._name}, but only {self._taken} points")


def _read_batches(
    values: Iterator[object], ids: object, attributes: object, drops_names: bool
) -> Iterator[Batch]:
    """Converts each batch as it is asked for, and keeps none."""
    all_ids = _LabelSource(ids, "ids", host_ids)
    all_attributes = _LabelSource(attributes, "attributes", read_attributes)
    first: Spec | None = None
    kinds_of_ids = set()
    types: dict[str, AttributeType] = {}
    for number, value in enumerate(values):
        name = f"batch {number} of points"
        if isinstance(value, Rows):
            given, keys, table = _unpack(value, ids, attributes)
        else:
            parts = all_ids.next_part(number), all_attributes.next_part(number)
            given, keys, table = _unpack(value, *parts)
        points = _points_of(value, host_tensor(given, name))
        first = first or points.spec
        points = _like_first(points, first, name, drops_names)
        rows = len(points.array)
        keys = all_ids.next_rows(rows) if keys is None else host_ids(keys, f"batch {number} of ids")
        labels = all_attributes.next_rows(rows)
        if labels is None:
            labels = read_attributes(table, f"batch {number} of attributes")
        keys, labels = _labelled(points, keys, labels, name)
        for label, series in labels.attributes.items():
            column = f"column {label!r} of batch {number} of attributes"
            labels.attributes[label] = as_type(series, types.setdefault(label, series.type), column)
        if rows:
            kinds_of_ids.add((keys is None, labels.string_ids is None))
        if len(kinds_of_ids) > 1:
            raise ValueError(
                f"the ids of batch {number} are not of the earlier ones' kind; "
                "all batches must have integer ids, or all string ids, or none any"
            )
        yield Batch(points, keys, labels)
    all_ids.check_used_up()
    all_attributes.check_used_up()


def read(
    points: object, ids: object, attributes: object, columns: Columns
) -> tuple[NewRows | Iterator[Batch], tuple[str, ...]]:
    """The rows, and the names of their coordinates. Of batches, only the first is read now."""
    if not isinstance(points, Iterator):
        rows = _read_whole(points, ids, attributes)
        return rows, columns_of(rows.points, "points", columns, "columns")
    drops_names = isinstance(columns, Sized) and len(columns) == 0
    batches = _read_batches(points, ids, attributes, drops_names)
    first = next(batches, None)
    if first is None:
        raise ValueError("points has no batches; for no rows give an array of shape [0, d]")
    return itertools.chain([first], batches), columns_of(first.points, "points", columns, "columns")
