"""The steps of multiply, add and subtract."""

from __future__ import annotations

import functools
import operator
from fractions import Fraction

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import real_number, whole_number
from ._column_names import common_columns
from ._operand_types import Bound, typed_operands
from ._options import Overflow, Rounding
from ._steps import Step, only_output
from ._values import Input
from ._wire import OVERFLOW, ROUNDING, SENT_AS, Message, Spec, dtype_number, pb

_MAX_SCALE_DENOMINATOR = 65_535
_INT32 = range(-(2**31), 2**31)
_UINT8 = np.dtype(np.uint8)


def _result(a: Spec | None, b: Spec | None, dtype: DTypeLike | None) -> Spec | None:
    if a is None or b is None:
        return None
    try:
        shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return None
    if dtype is None:
        a_type, b_type = (_UINT8 if spec.dtype.kind == "b" else spec.dtype for spec in (a, b))
        dtype = np.promote_types(a_type, b_type)
    columns: tuple[str, ...] = ()
    if a.columns or b.columns:
        # The name of a single column that is broadcast does not name the result's.
        names = [spec.columns for spec in (a, b) if spec.shape[-1:] == shape[-1:]]
        columns = common_columns(names, "a and b")
    return Spec(SENT_AS[np.dtype(dtype)], shape, 0, columns)


def _scale(scale: object) -> float:
    # To the server, the float64 that is nearest to a simple fraction means that fraction.
    if type(scale) is Fraction and scale.denominator <= _MAX_SCALE_DENOMINATOR:
        return float(scale)
    return real_number(scale, "scale")


def _step(
    method: str,
    field: str,
    request: Message,
    sides: tuple[Input, Input],
    bound: Bound,
    dtype: DTypeLike | None,
    overflow: Overflow | None,
) -> Step:
    """Completes `request` with what the three operations share. `field` names the result."""
    a, b = typed_operands(*sides, bound)
    request.overflow = OVERFLOW.number(overflow)
    if dtype is not None:
        request.output_dtype = dtype_number(dtype, "dtype")
    result = _result(a.spec, b.spec, dtype)
    finish = functools.partial(only_output, result)
    return Step(method, request, {"a": a, "b": b}, {field: result}, finish)


def multiply(
    a: Input,
    b: Input,
    scale: float | None,
    zeros: dict[str, int],
    dtype: DTypeLike | None,
    overflow: Overflow | None,
    rounding: Rounding | None,
) -> Step:
    if scale is not None:
        scale = _scale(scale)
    request = pb.MultiplyRequest(scale=scale, rounding=ROUNDING.number(rounding))
    for name, zero in zeros.items():
        setattr(request, name, whole_number(zero, name, _INT32))

    def bound(x: int, y: int) -> float:
        return x * y * max(scale or 1, 1)

    return _step("Multiply", "product", request, (a, b), bound, dtype, overflow)


def add(a: Input, b: Input, dtype: DTypeLike | None, overflow: Overflow | None) -> Step:
    return _step("Add", "sum", pb.AddRequest(), (a, b), operator.add, dtype, overflow)


def subtract(a: Input, b: Input, dtype: DTypeLike | None, overflow: Overflow | None) -> Step:
    request = pb.SubtractRequest()
    return _step("Subtract", "difference", request, (a, b), operator.add, dtype, overflow)
