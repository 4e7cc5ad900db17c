"""The points and ids of a new index, whole or from iterators of batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ._arrays import convert
from ._changes import Batch
from ._errors import ConversionError
from ._exact import cast_exactly
from ._labels import check_order
from ._values import DeviceArray, Operand, StepOutput, host_tensor
from ._wire import HostArray, HostTensor, Spec


def _as_ids(value: object, name: str) -> HostArray:
    given = convert(value, name).array
    # A float may have been rounded before it got here. An empty list has no type of its own.
    if given.size and given.dtype.kind not in "iu":
        raise ConversionError(f"{name} has dtype {given.dtype}; pass integers that fit int64")
    ids = cast_exactly(given, np.int64)
    if ids is None:
        raise ConversionError(
            f"{name} has {given.max()}, which does not fit int64; "
            "pass its view('int64'), and view the indices of results as uint64"
        )
    if ids.ndim != 1:
        raise ConversionError(f"{name} has shape {ids.shape}; it must be flat, with one id a row")
    return ids


def whole_ids(ids: object) -> Operand:
    """All the ids of an index whose points are one array."""
    if isinstance(ids, StepOutput) or (isinstance(ids, DeviceArray) and ids.dtype == np.int64):
        return ids
    if isinstance(ids, Iterator):
        raise ConversionError("ids is an iterator and points is not; pass list(ids)")
    return host_tensor(_as_ids(ids, "ids"), "ids")


def _like_first(batch: HostTensor, first: Spec, name: str) -> HostTensor:
    """A later batch, with the first one's order of columns and its type."""
    array, names, expected = batch.array, batch.spec.columns, first.columns
    if not expected:
        check_order(names, name)
    if names and expected and names != expected:
        if sorted(names) != sorted(expected):
            raise ConversionError(
                f"{name} has the columns {list(names)}; they must be the first's, {list(expected)}"
            )
        array = array[..., [names.index(column) for column in expected]]
    cast = cast_exactly(array, first.dtype)
    if cast is None:
        raise ConversionError(
            f"{name} has {array.dtype} values that the first batch's {first.dtype} cannot "
            "hold; give every batch one type"
        )
    return HostTensor(batch.spec._replace(dtype=cast.dtype, columns=expected), cast)


def _point_batches(points: Iterator[object]) -> Iterator[HostTensor]:
    """Converts each batch as it is asked for, and keeps none."""
    first = None
    for number, value in enumerate(points):
        name = f"batch {number} of points"
        batch = host_tensor(value, name)
        first = first or batch.spec
        yield _like_first(batch, first, name)


def _with_ids(batches: Iterator[HostTensor], ids: object) -> Iterator[Batch]:
    """Pairs batches with None, with parts of one array of ids, or with an iterator's arrays."""
    if ids is None:
        yield from ((batch, None) for batch in batches)
    elif isinstance(ids, Iterator):
        for number, batch in enumerate(batches):
            if (part := next(ids, None)) is None:
                raise ValueError(f"ids ends at batch {number}, before points does")
            yield batch, host_tensor(_as_ids(part, f"batch {number} of ids"), "ids")
        if next(ids, None) is not None:
            raise ValueError("ids has more batches than points")
    else:
        all_ids, rows = _as_ids(ids, "ids"), 0
        for batch in batches:
            start, rows = rows, rows + (len(batch.array) if batch.array.ndim else 0)
            if rows > len(all_ids):
                raise ValueError(f"there are {len(all_ids)} ids, and more points than that")
            yield batch, host_tensor(all_ids[start:rows], "ids")
        if rows < len(all_ids):
            raise ValueError(f"there are {len(all_ids)} ids, but only {rows} points")


def read(points: Iterator[object], ids: object) -> tuple[HostTensor, Iterator[Batch]]:
    """The first batch of points, which has the index's type and columns, and then every batch."""
    batches = _with_ids(_point_batches(points), ids)
    first = next(batches, None)
    if first is None:
        raise ValueError("points has no batches; for an empty index give an array of shape [0, d]")
    return first[0], itertools.chain([first], batches)
