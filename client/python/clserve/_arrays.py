"""The one conversion from what callers hold to the arrays that the server takes.

It never changes a value. What it cannot take exactly it refuses, naming the argument and the cure.
docs/reference/python.md has the rules as a table.
"""

from __future__ import annotations

import array as stdlib_array
import datetime
import functools
import numbers
import operator
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ._column_names import column_names, common_columns
from ._containers import Labelled, Lists, Missing, Table, Zoned, labels_as_a_row, open_container
from ._errors import ConversionError
from ._exact import (
    FLOAT64_INTEGERS,
    cast_exactly,
    cast_to_common_type,
    cast_to_first_exact,
    widest_types,
)
from ._wire import NUMBER_TYPES, SENT_AS, HostArray

_MAX_AXES = 8
_BUFFERS = (str, bytes, bytearray, memoryview, stdlib_array.array)
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_SWITCHES = (int, np.bool_, np.integer, type(None))
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")
_ROUND = "To accept rounding, convert it to float64 first"
# What an error advises for each kind of NumPy type that the server does not take.
_CURES = {
    "c": "pass its real or imaginary part, or its abs()",
    "f": "to accept rounding, pass its astype(float)",
    "M": "only histogram takes dates; pass their astype('int64')",
    "m": "only histogram takes durations; pass their astype('int64')",
    "S": "pass numbers, or numpy.frombuffer() of raw bytes",
    "U": "convert the text to numbers or dates first",
}


class Converted(NamedTuple):
    """`array` has any strides and byte order, and may share the caller's memory."""

    array: HostArray
    # The names along the last axis, if it came from a table that has any.
    columns: tuple[str, ...] = ()
    # Whether it holds dates that had a time zone. They are now in UTC.
    zoned: bool = False


def convert(value: object, name: str, *, times: bool = False, mixed: bool = False) -> Converted:
    """`value` as booleans or numbers of a type in SENT_AS. `name` is the argument's, for errors.

    With `times`, datetime64 and timedelta64 may come out too. With `mixed`, numbers that no one
    NumPy type holds exactly are not refused, but come out as an object array of Python numbers.
    """
    if type(value) is np.ndarray and value.dtype in NUMBER_TYPES:
        return Converted(value)
    if type(value) is float or (type(value) is int and abs(value) < FLOAT64_INTEGERS):
        return Converted(np.array(value))
    converted = _read(value, name, mixed)
    if converted.array.dtype.kind in "Mm" and not times:
        raise _unsupported(converted.array.dtype, name)
    return converted


def scalar(value: object, name: str, *, times: bool = False) -> Converted:
    """Like `convert`, for an argument that is a single value."""
    converted = convert(value, name, times=times, mixed=True)
    if converted.array.size != 1:
        raise ConversionError(f"{name} has shape {converted.array.shape}; it must be one number")
    return converted._replace(array=converted.array.reshape(()))


def real_number(value: object, name: str) -> float:
    if type(value) is float:
        return value
    casts = cast_to_first_exact([scalar(value, name).array], [np.float64])
    if casts is None:
        raise ConversionError(f"{name} is {value}, which float64 cannot hold. {_ROUND}")
    return float(casts[0])


def exact_reals(values: object, name: str) -> HostArray:
    """`values` as a float64 array. Integers that this would round are refused."""
    reals = cast_exactly(convert(values, name).array, "<f8")
    if reals is None:
        raise ConversionError(f"{name} has integers that float64 cannot hold. {_ROUND}")
    return reals


def whole_number(value: object, name: str, limits: range = range(-(2**63), 2**63)) -> int:
    number = value if type(value) is int else scalar(value, name).array.item()
    if not isinstance(number, int):
        raise ConversionError(f"{name} is {value!r}; it must be an integer")
    if number not in limits:
        raise ConversionError(f"{name} is {number}; it must be from {limits[0]} to {limits[-1]}")
    return int(number)


def truth(value: object, name: str) -> bool:
    """A switch. Text is refused, since even "no" would count as true."""
    if not isinstance(value, _SWITCHES):
        raise ConversionError(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def is_missing(item: object) -> bool:
    """Whether an item of a column stands for no value: None, NaN, NA, NaT or a masked element."""
    if isinstance(item, (float, np.floating)):
        return bool(item != item)
    return type(item).__name__ in (*_MISSING_TYPES, "MaskedConstant")


def _unsupported(dtype: np.dtype[Any], name: str) -> ConversionError:
    cure = _CURES.get(dtype.kind, "pass numbers")
    return ConversionError(f"{name} has dtype {dtype}; {cure}")


def _missing(name: str, cure: str = "drop or fill them") -> ConversionError:
    return ConversionError(f"{name} has missing values; {cure}")


def _uneven(name: str) -> ConversionError:
    return ConversionError(f"{name} has rows of different lengths; pad or trim them to one length")


def _read(value: Any, name: str, mixed: bool = False) -> Converted:
    """Opens containers, layer by layer, until it reaches a NumPy array."""
    if value is None:
        raise ConversionError(f"{name} is None; pass numbers")
    if _is_list(value):
        return _read_list(value, name, mixed)
    if type(value).__name__ == "Rows" and hasattr(value, "points"):
        raise ConversionError(f"{name} is a Rows, with ids and attributes; pass its points alone")
    if hasattr(value, "toarray"):
        raise ConversionError(f"{name} is sparse; it must be dense, such as its toarray()")
    if isinstance(value, (Iterator, Mapping, Set)):
        raise ConversionError(f"{name} is a {type(value).__name__}; pass an array, list or frame")
    try:
        opened = open_container(value)
    except (BufferError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ConversionError(
            f"{name} is a {type(value).__name__} that cannot be read ({error}); "
            "convert it to a NumPy array first"
        ) from error
    match opened:
        case Missing(cure):
            raise _missing(name, cure)
        case Zoned(array):
            return _read_array(array, name, mixed)._replace(zoned=True)
        case Labelled(labels, array):
            return _read_array(array, name, mixed)._replace(columns=column_names(labels))
        case Table(labels, columns):
            return _read_table(labels, columns, name)
        case Lists(rows, lengths, items):
            if len(lengths) > 1:
                raise _uneven(name)
            flat = _read(items, name)
            shape = (rows, max(lengths, default=0), *flat.array.shape[1:])
            return flat._replace(array=flat.array.reshape(shape))
    if type(opened) is np.ndarray and not opened.dtype.names:
        return _read_array(opened, name, mixed)
    return _read(opened, name, mixed)


def _read_array(array: HostArray, name: str, mixed: bool) -> Converted:
    dtype = array.dtype
    if dtype.kind == "b":
        # Pillow, for one, stores True as 255.
        raw = array.view(np.uint8)
        return Converted(np.asarray(raw != 0) if raw.max(initial=0) > 1 else array)
    if dtype in SENT_AS:
        return Converted(array)
    if dtype.kind in "Mm":
        if np.isnat(array).any():
            raise _missing(name)
        return Converted(array.astype(dtype.newbyteorder("="), copy=False))
    if dtype.kind == "O":
        items = _read_items(array.ravel().tolist(), name, mixed)
        return items._replace(array=items.array.reshape(array.shape + items.array.shape[1:]))
    # Types that other packages add to NumPy, such as bfloat16, float8 and int4.
    wider = np.int8 if "int" in dtype.name else np.float32
    if np.can_cast(dtype, wider):
        return Converted(array.astype(wider))
    raise _unsupported(dtype, name)


def _read_table(labels: Sequence[object], columns: Sequence[object], name: str) -> Converted:
    names = [f"column {label!r} of {name}" for label in labels]
    parts = [_read(column, where) for column, where in zip(columns, names, strict=True)]
    if not parts:
        raise ConversionError(f"{name} has no columns")
    if len(parts) == 1 and parts[0].array.ndim > 1:
        # A column of vectors. Its label names no coordinate.
        return parts[0]
    for part, where in zip(parts, names, strict=True):
        if part.array.ndim > 1 and part.array.shape != parts[0].array.shape[:1]:
            raise ConversionError(f"{where} holds lists; pass that column alone")
    return _stack(parts, name, "columns", axis=-1)._replace(columns=column_names(labels))


def _stack(parts: Sequence[Converted], name: str, kind: str, axis: int) -> Converted:
    arrays = [part.array for part in parts]
    if len({array.shape for array in arrays}) > 1:
        raise _uneven(name)
    casts = cast_to_common_type(arrays)
    if casts is None:
        dtypes = " and ".join(sorted({str(array.dtype) for array in arrays}))
        raise ConversionError(
            f"{name} has {kind} of {dtypes}, and no one type holds all their values. "
            f"Leave out any that are ids or dates. {_ROUND}"
        )
    if len({part.zoned for part in parts}) > 1:
        raise ConversionError(f"{name} has dates with and without a time zone; give all one")
    columns = common_columns([part.columns for part in parts], f"the {kind} of {name}")
    return Converted(np.moveaxis(np.array(casts), 0, axis), columns, parts[0].zoned)


def _is_list(value: object) -> bool:
    if isinstance(value, _BUFFERS) or hasattr(value, "__array__"):
        return False
    return isinstance(value, Sequence)


def _is_machine_number(kind: type) -> bool:
    """Whether values of this class are booleans, integers or floats of up to 64 bits."""
    return kind in (bool, int, float) or (
        issubclass(kind, np.generic) and np.dtype(kind) in SENT_AS
    )


def _read_list(items: Sequence[Any], name: str, mixed: bool) -> Converted:
    """NumPy reads nested lists of plain numbers quickly, but may round their integers."""
    shape, leaves, kinds = [len(items)], items, set(map(type, items))
    while kinds and kinds <= {list, tuple} and len(shape) < _MAX_AXES:
        if len(set(map(len, leaves))) > 1:
            raise _uneven(name)
        shape.append(len(leaves[0]))
        leaves = functools.reduce(operator.iconcat, leaves, [])
        kinds = set(map(type, leaves))
    if kinds <= {float}:
        return Converted(np.fromiter(leaves, np.float64, len(leaves)).reshape(shape))
    if not all(map(_is_machine_number, kinds)):
        return _read_items(items, name, mixed)
    array = np.array(leaves)
    integer_kinds = {kind for kind in kinds if issubclass(kind, numbers.Integral)}
    if array.dtype == np.float64 and integer_kinds:
        is_exact = integer_kinds != kinds and not (abs(array) >= FLOAT64_INTEGERS).any()
    else:
        is_exact = array.dtype != object
    return Converted((array if is_exact else _read_numbers(leaves, name, mixed)).reshape(shape))


def _read_items(items: Sequence[Any], name: str, mixed: bool) -> Converted:
    """Python objects, each of which is a number, a date or a row."""
    kinds = set(map(type, items))
    if any(kind.__name__ in _MISSING_TYPES for kind in kinds):
        raise _missing(name)
    if all(_is_machine_number(kind) or _is_python_number(kind) for kind in kinds):
        return Converted(_read_numbers(items, name, mixed))
    parts = [_read_item(item, name) for item in items]
    return _stack(parts, name, "elements", axis=0)


def _is_python_number(kind: type) -> bool:
    """Includes Fraction and Decimal."""
    return issubclass(kind, numbers.Number) and not issubclass(kind, (complex, np.generic))


def _read_numbers(items: Sequence[Any], name: str, mixed: bool) -> HostArray:
    # Python compares its own numbers by exact value, which NumPy does not.
    values = [item.item() if isinstance(item, np.generic) else item for item in items]
    kinds = set(map(type, values))
    if kinds == {bool}:
        return np.array(values)
    objects = np.array(values, object)
    has_floats = not all(issubclass(kind, int) for kind in kinds)
    if casts := cast_to_first_exact([objects], widest_types(has_floats)):
        return casts[0]
    if mixed:
        return objects
    raise ConversionError(f"no one type holds all the values of {name} exactly. {_ROUND}")


def _read_item(item: Any, name: str) -> Converted:
    if type(item) is np.ndarray and not item.dtype.names:
        return _read_array(item, name, mixed=False)
    if isinstance(item, _TIMES):
        return _read_time(item, name)
    if isinstance(item, str):
        raise ConversionError(f"{name} holds text, such as {item[:40]!r}; pass numbers only")
    if isinstance(item, (numbers.Number, Sequence)) or hasattr(item, "__array__"):
        labels = labels_as_a_row(item)
        if type(item).__name__ == "Pandas" and labels[:1] == ["Index"]:
            raise ConversionError(f"{name} has row labels in its rows; use itertuples(index=False)")
        row = _read(item, name)
        return row._replace(columns=column_names(labels)) if labels and row.array.ndim == 1 else row
    raise ConversionError(
        f"{name} holds an object of class {type(item).__name__}; pass numbers only"
    )


def _read_time(time: Any, name: str) -> Converted:
    zoned = isinstance(time, datetime.datetime) and time.utcoffset() is not None
    if hasattr(time, "to_numpy"):
        # pandas' classes have nanoseconds, which NumPy would drop.
        time = time.to_numpy()
    elif zoned:
        time = time.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    kind = "M8" if isinstance(time, (datetime.date, np.datetime64)) else "m8"
    array = np.array(time, kind)
    if isinstance(time, datetime.timedelta) and array.item() != time:
        raise ConversionError(
            f"{name} has {time}, which timedelta64 cannot hold; pass a shorter one"
        )
    return _read_array(array, name, mixed=False)._replace(zoned=zoned)
