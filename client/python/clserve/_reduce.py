"""The step of a reduction."""

from __future__ import annotations

import functools
from typing import Literal, TypeAlias

import numpy as np

from ._steps import Axes, Step, axis_numbers, only_output
from ._values import Input, operand
from ._wire import Enum, Spec, pb

Reduction: TypeAlias = Literal["sum", "mean", "min", "max"]

_REDUCTION = Enum("Reduction", "REDUCTION")
# By the kind of the input, as in NumPy, but for floats.
_SUM_TYPES = {"b": "<i8", "i": "<i8", "u": "<u8", "f": "<f8"}


def _output(spec: Spec | None, reduction: Reduction, axes: list[int]) -> Spec | None:
    if spec is None or not all(-len(spec.shape) <= axis < len(spec.shape) for axis in axes):
        return None
    rank = len(spec.shape)
    reduced = {axis % rank for axis in axes} or set(range(rank))
    kept = spec._replace(
        shape=tuple(size for axis, size in enumerate(spec.shape) if axis not in reduced),
        columns=() if rank - 1 in reduced else spec.columns,
    )
    if reduction in ("min", "max"):
        return kept
    return kept._replace(
        dtype=np.dtype(_SUM_TYPES["f" if reduction == "mean" else spec.dtype.kind])
    )


def reduce(values: Input, reduction: Reduction, axis: Axes | None) -> Step:
    axes = [] if axis is None else axis_numbers(axis, "axis")
    if axis is not None and not axes:
        raise ValueError("axis is empty; name at least one axis, or pass None for all")
    request = pb.ReduceRequest(reduction=_REDUCTION.number(reduction), axes=axes)
    source = operand(values, "values")
    output = _output(source.spec, reduction, axes)
    finish = functools.partial(only_output, output)
    return Step("Reduce", request, {"input": source}, {"output": output}, finish)
