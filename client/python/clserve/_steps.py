"""Operations as steps, which run alone or in a pipeline.

The server alone judges a step. Its outputs are foreseen here only to choose how they travel.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ._arrays import convert, whole_number
from ._labels import check_no_row_labels, check_order, column_names
from ._records import Execution
from ._values import (
    DeviceArray,
    Index,
    Operand,
)
from ._wire import Message, Spec

Axes: TypeAlias = int | Sequence[int]
# A name for each coordinate.
Columns: TypeAlias = Iterable[object] | None

_INT64, _UINT8 = map(np.dtype, ("<i8", "u1"))
# The server has counts as uint64, whose differences would wrap, and booleans as uint8.
_READ_AS = {(np.dtype("<u8"), _INT64), (_UINT8, np.dtype(np.bool_))}
_AXES = range(-(2**31), 2**31)


def as_foreseen(output: Any, foreseen: Spec | None) -> Any:
    """Restores what only the client knows of an output: its column names, and how to read it."""
    if foreseen is None:
        return output
    dtype = foreseen.dtype if (output.dtype, foreseen.dtype) in _READ_AS else output.dtype
    if isinstance(output, DeviceArray):
        output.spec = output.spec._replace(dtype=dtype, columns=foreseen.columns)
        return output
    return output if dtype is output.dtype else output.view(dtype)


def only_output(foreseen: Spec | None, outputs: list[Any], *_: object) -> Any:
    return as_foreseen(outputs[0], foreseen)


def axis_numbers(axes: Axes, name: str) -> list[int]:
    if isinstance(axes, tuple) and not axes:
        return []
    return [whole_number(axis, name, _AXES) for axis in convert(axes, name).array.ravel().tolist()]


@dataclass(slots=True)
class Step:
    """`request` lacks its inputs. Those and `outputs` are keyed by the paths of their fields.

    An output is None if its shape cannot be foreseen.
    """

    method: str
    request: Message
    inputs: dict[str, Operand]
    outputs: dict[str, Spec | None]
    finish: Callable[[list[Any], Message, Execution], Any]
    # The unnamed index that the step searches, which must outlive it.
    leased_index: Index | str | None = None

    @property
    def field(self) -> str:
        """Its field in a pipeline's messages."""
        return re.sub("(?<=.)([A-Z])", r"_\1", self.method).lower()


def coordinate_names(source: Operand, owner: str, meets_names: bool = False) -> tuple[str, ...]:
    """An array's own names. `meets_names` says that the other side of the search has some too."""
    names = source.spec.columns if source.spec else ()
    if names:
        check_no_row_labels(names, owner)
        if not meets_names:
            check_order(names, owner)
    return names


def columns_of(
    source: Operand, owner: str, given: Columns, name: str, meets_names: bool = False
) -> tuple[str, ...]:
    """The names given by hand as the argument `name`, or else those of the array `owner`."""
    if given is None:
        return coordinate_names(source, owner, meets_names)
    if isinstance(given, (str, set, frozenset)):
        raise TypeError(f"{name} is {given!r}; it must be a list, with a name for each coordinate")
    return column_names(given)
