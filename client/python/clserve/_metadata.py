"""Nested metadata of any types, as attributes that a `where` on its keys can test.

An attribute is flat and keeps one type, while a key of metadata may hold a number in one document
and a list of dicts in the next. So each path, such as "author.name", has an attribute for each kind
of value, such as "string:author.name", which lists all the document's values of that kind there.
The names follow from the values alone, so neither writing nor filtering needs to know the index.
"""

from __future__ import annotations

import json
import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ._errors import ConversionError
from ._where import Where, encode_where

# The attribute that has the metadata itself, as JSON.
METADATA = "metadata"
# The attribute that lists the paths which have a value.
_PATHS = "paths"

_Condition: TypeAlias = dict[str, Any]

_ORDERINGS = ("$lt", "$lte", "$gt", "$gte")
_COMPLEMENTS = {"$ne": "$eq", "$nin": "$in"}
_SIGN_BIT = 1 << 63
# No integer up to this is further from its nearest float64 than `_sortable` can say.
_LARGEST_INTEGER = 2**64
_REMAINDER_OFFSET = 0x800


def attributes_of(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """One row's attributes."""
    if not isinstance(metadata, Mapping):
        raise ConversionError(f"a document's metadata is {repr(metadata)[:60]}; it must be a dict")
    text = json.dumps(
        dict(metadata), ensure_ascii=False, separators=(",", ":"), default=_from_numpy
    )
    lists: defaultdict[str, set[str]] = defaultdict(set)
    for path, value in _walk(json.loads(text), ""):
        lists[_PATHS].add(path)
        if not isinstance(value, (dict, list)):
            name, member = _stored(path, value)
            lists[name].add(member)
    return {METADATA: text, **lists}


def _from_numpy(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufU":
        return value.tolist()
    raise ConversionError(
        f"the metadata has {repr(value)[:60]}, which JSON cannot hold; convert it to a string or "
        "a number"
    )


def _walk(members: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Every value at any depth, with its path. The members of a list have the list's."""
    for key, outermost in members.items():
        values = [outermost]
        while values:
            value = values.pop()
            if value is not None and value == value:
                yield prefix + key, value
            if isinstance(value, list):
                values += value
            elif isinstance(value, dict):
                yield from _walk(value, f"{prefix}{key}.")


def _stored(path: str, value: object) -> tuple[str, str]:
    """The attribute for a value, and the string that stands for it there."""
    if isinstance(value, str):
        return f"string:{path}", value
    if isinstance(value, bool):
        return f"bool:{path}", json.dumps(value)
    if isinstance(value, (int, float)):
        if isinstance(value, int) and abs(value) > _LARGEST_INTEGER:
            raise ConversionError(f"{path!r} has an integer of over 64 bits; give it as a string")
        if math.isnan(value):
            raise ConversionError(f"the filter compares {path!r} with NaN; None means no value")
        return f"number:{path}", _sortable(value)
    raise ConversionError(
        f"the filter compares {path!r} with {value!r}; it takes a string, a number or a boolean. "
        "Use $in for any of several values, and a key such as 'author.name' for a nested one"
    )


def _sortable(number: float) -> str:
    """Text that compares as the exact value does: the nearest float64, and then what is left."""
    # The sum turns -0.0 into 0.0.
    nearest = float(number) + 0.0
    remainder = number - int(nearest) if isinstance(number, int) else 0
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest))
    ordered = bits ^ (2 * _SIGN_BIT - 1 if bits & _SIGN_BIT else _SIGN_BIT)
    return f"{ordered:016x}{remainder + _REMAINDER_OFFSET:03x}"


def where_of(condition: Where) -> _Condition:
    """A condition on metadata, as one on the attributes of `attributes_of`."""

    def plain(members: dict[str, Any]) -> object:
        return float(members["$numberDouble"]) if members.keys() == {"$numberDouble"} else members

    return _translate(json.loads(encode_where(condition), object_hook=plain))


def _translate(condition: object) -> _Condition:
    if not isinstance(condition, dict):
        raise ConversionError(f"the filter has {condition!r} where it needs a dict")
    tests: list[_Condition] = []
    for key, operand in condition.items():
        if key in ("$and", "$or", "$nor"):
            tests.append({key: [_translate(member) for member in _as_list(key, operand)]})
        elif key == "$not":
            tests.append({key: _translate(operand)})
        elif key.startswith("$"):
            raise ConversionError(f"the filter has {key}, where it takes $and, $or, $nor or $not")
        else:
            tests.append(_test_path(key, operand))
    return _all_of(tests)


def _all_of(tests: list[_Condition]) -> _Condition:
    return {"$and": tests} if len(tests) > 1 else next(iter(tests), {})


def _as_list(operator: str, operand: object) -> list[Any]:
    if not isinstance(operand, list):
        raise ConversionError(f"the filter has {operand!r} after {operator}, which needs a list")
    return operand


def _test_path(path: str, operand: object) -> _Condition:
    if isinstance(operand, dict) and any(key.startswith("$") for key in operand):
        return _all_of([_test(path, *item) for item in operand.items()])
    return _test(path, "$eq", operand)


def _test(path: str, operator: str, operand: object) -> _Condition:
    if operator in _ORDERINGS:
        name, member = _stored(path, operand)
        return {name: {operator: member}}
    if operator in _COMPLEMENTS:
        return {"$not": _test(path, _COMPLEMENTS[operator], operand)}
    if operator == "$not":
        return {"$not": _test_path(path, operand)}
    if operator == "$exists" and isinstance(operand, bool):
        return {_PATHS: {"$eq" if operand else "$ne": path}}
    if operator == "$eq":
        return _is_among(path, [operand])
    if operator == "$in":
        return _is_among(path, _as_list("$in or $nin", operand))
    raise ConversionError(
        f"the filter tests {path!r} with {operator}: {operand!r}; it takes $eq, $ne, $lt, $lte, "
        "$gt, $gte, $in, $nin, $not, and $exists with a boolean"
    )


def _is_among(path: str, values: list[Any]) -> _Condition:
    members = defaultdict(list)
    for name, member in (_stored(path, value) for value in values if value is not None):
        members[name].append(member)
    tests = [{name: {"$in": wanted}} for name, wanted in members.items()]
    if None in values:
        tests.append(_test(path, "$exists", False))
    return {"$or": tests} if len(tests) > 1 else next(iter(tests), {_PATHS: {"$in": []}})
