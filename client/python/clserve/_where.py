"""Writes a `where` as JSON, with no change to a value. The server alone judges its meaning."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Set, ValuesView
from typing import Any, TypeAlias

import numpy as np

from ._arrays import is_missing, real_number, scalar
from ._errors import ConversionError
from ._series import items_of, utf8

# A condition in MongoDB's query language, or its JSON.
Where: TypeAlias = Mapping[str, Any] | str

# Beyond the server's limit. This one only ends the walk through a dict that contains itself.
_MAX_DEPTH = 64


def encode_where(where: Where) -> str:
    if isinstance(where, Mapping):
        where = json.dumps(_plain(where, 0), ensure_ascii=False, separators=(",", ":"))
    # The server would take an empty string for no condition, and so match every row.
    if not isinstance(where, str) or not where:
        raise ConversionError(f"where is {where!r}; it must be a dict, such as {{'year': 2021}}")
    utf8([where], "where")
    return where


def _plain(value: Any, depth: int) -> Any:
    """In the types that `json` writes exactly."""
    if value is None or isinstance(value, str) or type(value) in (bool, int):
        return value
    if isinstance(value, float):
        return _real(value)
    if depth > _MAX_DEPTH:
        raise ConversionError(f"where is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ConversionError(f"where has the key {key!r}; its keys must be strings")
        return {key: _plain(member, depth + 1) for key, member in value.items()}
    if hasattr(value, "as_py"):
        return _plain(value.as_py(), depth + 1)
    members = list(value) if isinstance(value, (Set, ValuesView)) else items_of(value)
    if members is not None:
        return [_plain(member, depth + 1) for member in members]
    if isinstance(value, np.floating) and value != value:
        return _real(math.nan)
    if is_missing(value):
        return None
    name = f"{repr(value)[:40]} in where"
    if isinstance(value, (bytes, bytearray)):
        raise ConversionError(f"{name} is bytes; decode it to a string")
    number = scalar(value, name).array.item()
    return number if isinstance(number, int) else _real(real_number(number, name))


def _real(number: float) -> object:
    """Python writes a finite float with the digits that read back as it."""
    return number if math.isfinite(number) else {"$numberDouble": json.dumps(number)}
