"""Operations as steps, which run alone or in a pipeline.

Only the server decides whether a step is valid. The client predicts the types and shapes of its
outputs in order to choose how they travel.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ._arrays import convert, whole_number
from ._column_names import check_no_row_labels, check_not_shuffled, column_names
from ._records import Execution
from ._values import DeviceArray, Index, Operand
from ._wire import Message, Spec

Axes: TypeAlias = int | Sequence[int]
# A name for each coordinate.
Columns: TypeAlias = Iterable[object] | None

_INT64, _UINT8 = map(np.dtype, ("<i8", "u1"))
# Pairs of the server's type and the one in which callers see it. Counts are uint64 there, whose
# differences would wrap around, and booleans are uint8.
_READ_AS = {(np.dtype("<u8"), _INT64), (_UINT8, np.dtype(np.bool_))}
_AXES = range(-(2**31), 2**31)


def as_predicted(output: Any, predicted: Spec | None) -> Any:
    """Restores what only the client knows of an output: its column names, and how to read it."""
    if predicted is None:
        return output
    dtype = predicted.dtype if (output.dtype, predicted.dtype) in _READ_AS else output.dtype
    if isinstance(output, DeviceArray):
        output.spec = output.spec._replace(dtype=dtype, columns=predicted.columns)
        return output
    return output if dtype is output.dtype else output.view(dtype)


def only_output(predicted: Spec | None, outputs: list[Any], *_: object) -> Any:
    return as_predicted(outputs[0], predicted)


def axis_numbers(axes: Axes, name: str) -> list[int]:
    if isinstance(axes, tuple) and not axes:
        return []
    return [whole_number(axis, name, _AXES) for axis in convert(axes, name).array.ravel().tolist()]


@dataclass(slots=True)
class Step:
    """One operation with its arguments, ready to be sent.

    `request` lacks the inputs, since how they travel is chosen for each try. `inputs` and `outputs`
    are keyed by the paths of their fields, such as "filter.allow_ids.integers". An output is None
    if its shape cannot be predicted. `finish` makes the caller's result from the outputs' arrays.
    """

    method: str
    request: Message
    inputs: dict[str, Operand]
    outputs: dict[str, Spec | None]
    finish: Callable[[list[Any], Message, Execution], Any]
    # The index that the step searches, as the caller gave it. An unnamed one must outlive the step.
    index: Index | str | None = None

    @property
    def field(self) -> str:
        """Its field in a pipeline's messages."""
        return re.sub("(?<=.)([A-Z])", r"_\1", self.method).lower()


def coordinate_names(source: Operand, owner: str, other_has_names: bool = False) -> tuple[str, ...]:
    """An array's column names, checked. `other_has_names` is about the search's other side."""
    names = source.spec.columns if source.spec else ()
    if names:
        check_no_row_labels(names, owner)
        if not other_has_names:
            check_not_shuffled(names, owner)
    return names


def columns_of(
    source: Operand, owner: str, given: Columns, name: str, other_has_names: bool = False
) -> tuple[str, ...]:
    """The names given by hand as the argument `name`, or else those of the array `owner`."""
    if given is None:
        return coordinate_names(source, owner, other_has_names)
    if isinstance(given, (str, set, frozenset)):
        raise TypeError(f"{name} is {given!r}; it must be a list, with a name for each coordinate")
    return column_names(given)
