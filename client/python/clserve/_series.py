"""Ids and attributes: a value or none for each row, between what callers hold and the wire.

Numbers go through `convert`, so none is changed. docs/reference/python.md has the rules as a table.
"""

from __future__ import annotations

import datetime
import functools
import itertools
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import convert, is_missing
from ._errors import ConversionError
from ._exact import cast_exactly
from ._wire import Enum, HostArray, Message, embed, pb

AttributeType: TypeAlias = Literal["int64", "float64", "bool", "string", "string_list"]

SERIES_TYPE = Enum("SeriesType", "SERIES_TYPE")
# The field of a Series message for each type of number. Its encoding is the array's own bytes.
_FIELDS = {"int64": "integers", "float64": "reals", "bool": "booleans"}
# The most bytes that a string's tag and length take, or the length of a list.
_FRAMING_BYTES = 5


class _StoredNan(float):
    """A NaN that came from the server. Written back, it is a value, where any other NaN is none."""


@dataclass
class Series:
    """`values` is an array of numbers, or a list of UTF-8 strings or of lists of those.

    A row that `present` marks as having no value holds 0 or something empty.
    """

    type: AttributeType
    values: Any
    present: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Series:
        present = None if self.present is None else self.present[rows]
        return Series(self.type, self.values[rows], present)

    @functools.cached_property
    def row_bytes(self) -> NDArray[np.int64]:
        """The most that each row takes in a message."""
        if self.type in _FIELDS:
            return np.full(len(self), self.values.itemsize + 1)
        measure: Any = len if self.type == "string" else _list_bytes
        return np.fromiter(map(measure, self.values), np.int64, len(self)) + _FRAMING_BYTES + 1

    def write(self, message: Message) -> None:
        message.type = SERIES_TYPE.number(self.type)
        if self.present is not None:
            _write_packed(message, "present", self.present)
        if self.type in _FIELDS:
            _write_packed(message, _FIELDS[self.type], self.values)
        elif self.type == "string":
            message.strings.extend(self.values)
        else:
            message.list_lengths.extend(map(len, self.values))
            message.strings.extend(itertools.chain.from_iterable(self.values))


def _list_bytes(members: list[bytes]) -> int:
    return sum(map(len, members)) + _FRAMING_BYTES * len(members)


def _write_packed(message: Message, field: str, array: HostArray) -> None:
    raw = np.ascontiguousarray(array).view(np.uint8)
    message.MergeFromString(b"".join(embed(pb.Series, field, [raw])))


def utf8(strings: Sequence[str], name: str) -> list[bytes]:
    try:
        return list(map(str.encode, strings))
    except UnicodeEncodeError as error:
        raise ConversionError(
            f"{name} has {error.object[:40]!r}, which is not Unicode text; "
            "decode it with its right encoding"
        ) from None


def items_of(column: Any) -> list[Any] | None:
    """Python's own values of a column of any library, or None if it is not flat or no column."""
    if isinstance(column, (str, bytes, bytearray)):
        return None
    if isinstance(column, Sequence):
        return list(column)
    # NumPy would give dates as bare numbers.
    if getattr(getattr(column, "dtype", None), "kind", None) in ("M", "m"):
        return None
    for method in "to_pylist", "to_list", "tolist":
        if hasattr(type(column), method):
            items = getattr(column, method)()
            return items if isinstance(items, list) else None
    return None


def read_series(column: object, name: str) -> tuple[int, Series | None]:
    """Returns the number of rows and their Series. With no value at all, the Series is None."""
    items = list(column) if isinstance(column, (list, tuple)) else None
    if items is None:
        if isinstance(column, str):
            raise ConversionError(f"{name} is one string; pass a list, with a value for each row")
        if not _holds_objects(column):
            try:
                array = convert(column, name).array
            except ConversionError:
                # It has text or missing values, or else its items are refused below.
                if (items := items_of(column)) is None:
                    raise
            else:
                if array.ndim == 0 or array.size:
                    series = _of_numbers(array, name)
                    return len(array), series
        items = items or items_of(column) or []
    return len(items), _of_items(items, name)


def _holds_objects(column: object) -> bool:
    """Such a column may mix booleans with numbers, which `convert` would make numbers."""
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "O" and hasattr(column, "tolist")


def _of_numbers(array: HostArray, name: str, keeps_nan: bool = False) -> Series | None:
    if array.ndim != 1:
        raise ConversionError(
            f"{name} has shape {array.shape}; it must have one value for each row, "
            "and a list may hold only strings"
        )
    if array.dtype.kind == "b":
        return Series("bool", array)
    if array.dtype.kind == "f":
        present = ~np.isnan(array)
        if keeps_nan or present.all():
            return Series("float64", array.astype("<f8", copy=False))
        values = np.where(present, array, 0).astype("<f8")
        return Series("float64", values, present) if present.any() else None
    integers = cast_exactly(array, "<i8")
    if integers is None:
        raise ConversionError(f"{name} has {array.max()}, which does not fit int64; pass strings")
    return Series("int64", integers)


# What people often have in metadata, and `convert` would refuse with advice about arrays.
_NOT_ATTRIBUTES = (Mapping, datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def _sort_of(kind: type) -> str:
    if issubclass(kind, str):
        return "strings"
    if issubclass(kind, (bool, np.bool_)):
        return "booleans"
    return "lists" if issubclass(kind, (list, tuple, Set, np.ndarray)) else "numbers"


def _of_items(items: list[Any], name: str) -> Series | None:
    present, kinds = None, set(map(type, items))
    if kinds == {float}:
        return _of_numbers(np.array(items), name)
    if not kinds <= {str, int, bool, list}:
        present = ~np.fromiter(map(is_missing, items), np.bool_, len(items))
        if _StoredNan in kinds:
            present |= [isinstance(item, _StoredNan) for item in items]
        items = list(itertools.compress(items, present))
        kinds = set(map(type, items))
    if not items:
        return None
    sorts = {_sort_of(kind): kind.__name__ for kind in kinds}
    if len(sorts) > 1:
        classes = " and ".join(sorted(sorts.values()))
        raise ConversionError(f"{name} mixes {classes}; give all its values one type")
    series: Series | None
    if "strings" in sorts:
        series = Series("string", utf8(items, name))
    elif "lists" in sorts:
        series = Series("string_list", [_members(item, name) for item in items])
    elif any(issubclass(kind, bytes) for kind in kinds):
        raise ConversionError(f"{name} holds bytes; decode them to strings")
    elif others := [kind for kind in kinds if issubclass(kind, _NOT_ATTRIBUTES)]:
        raise ConversionError(
            f"{name} holds a {others[0].__name__}; convert it to a number, a boolean, a string "
            "or a list of strings"
        )
    else:
        series = _of_numbers(convert(items, name).array, name, keeps_nan=_StoredNan in kinds)
    if series is None or present is None or present.all():
        return series
    return _spread(series, present)


def _members(item: Any, name: str) -> list[bytes]:
    members = item.tolist() if isinstance(item, np.ndarray) else item
    if not isinstance(members, (list, tuple, Set)) or not all(isinstance(m, str) for m in members):
        raise ConversionError(f"{name} has {repr(item)[:40]}; a list may hold only strings")
    return utf8(sorted(members) if isinstance(members, Set) else members, name)


def _spread(series: Series, present: NDArray[np.bool_]) -> Series:
    """Puts the values in the rows that have one."""
    if series.type in _FIELDS:
        values = np.zeros(len(present), series.values.dtype)
        values[present] = series.values
        return Series(series.type, values, present)
    given = iter(series.values)
    empty: Any = b"" if series.type == "string" else []
    return Series(series.type, [next(given) if has else empty for has in present], present)


def as_type(series: Series, wanted: AttributeType, name: str) -> Series:
    """Converts a later batch's attribute to the type that it had in an earlier one.

    This is needed because pandas reads integers as floats in any batch that has a missing value.
    """
    if series.type == wanted:
        return series
    if {series.type, wanted} == {"int64", "float64"}:
        cast = cast_exactly(series.values, np.dtype(wanted).newbyteorder("<"))
        if cast is not None:
            return Series(wanted, cast, series.present)
    raise ConversionError(
        f"{name} has {series.type} values that an earlier batch's {wanted} cannot hold; "
        "give it one type in every batch"
    )


def decode_series(message: Message, rows: int) -> NDArray[np.object_]:
    """Python's own values, with None in the rows that have none."""
    kind = SERIES_TYPE.names[message.type]
    values = getattr(message, _FIELDS.get(kind, "strings"))[:]
    if kind == "string_list":
        members = iter(values)
        values = (list(itertools.islice(members, length)) for length in message.list_lengths)
    array = np.fromiter(values, object, rows)
    if kind == "float64":
        array[array != array] = _StoredNan("nan")
    if message.present:
        array[~np.array(message.present[:], np.bool_)] = None
    return array
