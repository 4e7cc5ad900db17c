"""The ids of new rows, and lists of ids that pick rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Set, ValuesView
from typing import TypeAlias

import numpy as np

from ._arrays import convert
from ._errors import ConversionError
from ._exact import cast_exactly
from ._series import Series, items_of, utf8
from ._values import DeviceArray, Operand, StepOutput, host_tensor
from ._wire import HostArray

# int64 [n], or strings.
HostIds: TypeAlias = HostArray | Series


def _as_strings(value: object, name: str) -> Series | None:
    """None if they are not text."""
    if isinstance(value, str):
        raise ConversionError(f"{name} is one string; pass a list, such as [{value[:40]!r}]")
    if (items := items_of(value)) is None:
        return None
    is_text = list(map(isinstance, items, itertools.repeat(str)))
    if items and not any(is_text):
        return None
    if not all(is_text):
        raise ConversionError(
            f"{name} has {items[is_text.index(False)]!r} among strings; "
            "ids are all integers or all strings, and none is missing"
        )
    return Series("string", utf8(items, name))


def host_ids(value: object, name: str) -> HostIds:
    try:
        given = convert(value, name).array
    except ConversionError:
        if (strings := _as_strings(value, name)) is None:
            raise
        return strings
    # A float may have been rounded before it got here. An empty list has no type of its own.
    if given.size and given.dtype.kind not in "iu":
        raise ConversionError(
            f"{name} has dtype {given.dtype}; pass strings, or integers that fit int64"
        )
    ids = cast_exactly(given, np.int64)
    if ids is None:
        raise ConversionError(
            f"{name} has {given.max()}, which does not fit int64; "
            "pass its view('int64'), and view the indices of results as uint64"
        )
    if ids.ndim == 0:
        raise ConversionError(f"{name} is one integer; pass a list, such as [{ids}]")
    if ids.ndim != 1:
        raise ConversionError(f"{name} has shape {ids.shape}; it must be flat, with one id a row")
    return ids


def any_ids(value: object, name: str) -> HostIds | DeviceArray | StepOutput:
    """Like `host_ids`, but int64 ids that are on the server stay there."""
    if isinstance(value, StepOutput):
        return value
    if isinstance(value, DeviceArray) and value.dtype == np.int64:
        return value
    return host_ids(value, name)


def id_set(value: object, name: str) -> dict[str, Operand]:
    """As `ids_field`, for ids whose order does not matter, and which may be a set."""
    if isinstance(value, (Set, ValuesView, Iterator)):
        value = list(value)
    return ids_field(any_ids(value, name), name)


def ids_field(ids: HostIds | DeviceArray | StepOutput, name: str) -> dict[str, Operand]:
    """The one field of an Ids message that holds `ids`, if there are any.

    It is a Value, so a list of any length travels as arrays do.
    """
    if isinstance(ids, (DeviceArray, StepOutput)):
        return {"integers": ids}
    if not len(ids):
        return {}
    if not isinstance(ids, Series):
        return {"integers": host_tensor(ids, name)}
    return {"packed_strings": host_tensor(_packed(ids.values), name)}


def _packed(texts: list[bytes]) -> HostArray:
    """Each text, after its length in four bytes."""
    packed = np.frombuffer(bytearray(4).join([b"", *texts]), np.uint8)
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    starts = (lengths + 4).cumsum() - lengths - 4
    # This view has an integer that starts at each byte.
    np.ndarray(len(packed) - 3, "<u4", packed, strides=(1,))[starts] = lengths
    return packed
