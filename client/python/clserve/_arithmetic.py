"""The steps of multiply, add and subtract."""

from __future__ import annotations

import functools
from fractions import Fraction

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import real_number
from ._factors import factors
from ._labels import common_columns
from ._options import Overflow, Rounding
from ._steps import Step, only_output
from ._values import Input
from ._wire import OVERFLOW, ROUNDING, SENT_AS, Spec, dtype_number, pb

_MAX_SCALE_DENOMINATOR = 65_535
_UINT8 = np.dtype(np.uint8)


def _product(a: Spec | None, b: Spec | None, dtype: DTypeLike | None) -> Spec | None:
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
        # The name of a single column that is broadcast does not name the product's.
        names = [spec.columns for spec in (a, b) if spec.shape[-1:] == shape[-1:]]
        columns = common_columns(names, "a and b")
    return Spec(SENT_AS[np.dtype(dtype)], shape, 0, columns)


def _scale(scale: object) -> float:
    # To the server, the float64 that is nearest to a simple fraction means that fraction.
    if type(scale) is Fraction and scale.denominator <= _MAX_SCALE_DENOMINATOR:
        return float(scale)
    return real_number(scale, "scale")


def multiply(
    a: Input,
    b: Input,
    scale: float | None,
    dtype: DTypeLike | None,
    overflow: Overflow | None,
    rounding: Rounding | None,
) -> Step:
    if scale is not None:
        scale = _scale(scale)
    left, right = factors(a, b, scale)
    request = pb.MultiplyRequest(
        scale=scale,
        overflow=OVERFLOW.number(overflow),
        rounding=ROUNDING.number(rounding),
        output_dtype=None if dtype is None else dtype_number(dtype, "dtype"),
    )
    product = _product(left.spec, right.spec, dtype)
    finish = functools.partial(only_output, product)
    return Step("Multiply", request, {"a": left, "b": right}, {"product": product}, finish)
