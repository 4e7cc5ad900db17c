"""Checks the two sides of arithmetic, and gives a type to one that has none, such as a number."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ._containers import labels_as_a_row, pandas_axes
from ._errors import ConversionError, InvalidArgumentError
from ._exact import cast_exactly
from ._labels import check_order, column_names, common_columns, have_labels_moved
from ._values import DeviceArray, Input, Operand, StepOutput, operand
from ._wire import HostArray, HostTensor, Spec

# The largest magnitude of a result, from those of the two sides.
Bound: TypeAlias = Callable[[int, int], float]

_FLOAT32, _FLOAT64, _INT32, _UINT8 = map(np.dtype, ("<f4", "<f8", "<i4", "u1"))
# How firmly a factor holds to its type. The less firm of the two gives way.
_PYTHON_NUMBER, _NUMPY_SCALAR, _LIST, _ARRAY = range(4)
_TOO_WIDE = frozenset(map(np.dtype, ("<u4", "<i8", "<u8")))


def _firmness(value: object) -> int:
    if type(value) is np.ndarray:
        return _ARRAY
    if isinstance(value, np.generic):
        return _NUMPY_SCALAR
    if isinstance(value, (int, float, numbers.Number)):
        return _PYTHON_NUMBER
    return _LIST if isinstance(value, (list, tuple, range)) else _ARRAY


def _server_multiplies(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    """Whether the server takes this pair without widening an integer to float64.

    Only an array asks for that. Booleans go as uint8.
    """
    if a.kind == b.kind == "f":
        return a == b
    if "f" in (a.kind, b.kind):
        return _FLOAT32 in (a, b) and min(a.itemsize, b.itemsize) <= 2
    return np.can_cast(a, _INT32) and np.can_cast(b, _INT32)


def _cast(factor: HostTensor, dtype: np.dtype[Any], name: str) -> HostTensor:
    """Only a float type may round, as it does in NumPy, and never to zero or infinity."""
    array = factor.array
    cast = cast_exactly(array, dtype)
    if cast is None and dtype.kind == "f":
        with np.errstate(all="ignore"):
            rounded = array.astype(dtype)
        if np.all((np.isinf(rounded) == np.isinf(array)) & ((rounded == 0) == (array == 0))):
            cast = rounded
    if cast is None:
        raise ConversionError(
            f"{name} = {np.array2string(array, threshold=6)} does not fit {dtype}; "
            "give it a wider NumPy type, or in a product pass it as scale"
        )
    return HostTensor(Spec(dtype, *factor.spec[1:]), cast)


def _to_suit(factor: Operand, firmness: int, other: np.dtype[Any], name: str) -> Operand:
    """The factor in a type that suits the other one's."""
    if not isinstance(factor, HostTensor):
        return factor
    own = factor.spec.dtype
    if own.kind == "b":
        # The server reads it as uint8, which would widen an int8 product.
        is_suited = other != np.int8 and _server_multiplies(own, other)
    else:
        is_suited = firmness == _ARRAY or (
            firmness == _NUMPY_SCALAR and _server_multiplies(own, other)
        )
    if is_suited:
        return factor
    if own.kind == "f" and other.kind != "f":
        return _cast(factor, _FLOAT32 if other.itemsize <= 2 else _FLOAT64, name)
    return _cast(factor, _UINT8 if other.kind == "b" else other, name)


def _type_for_both(a: HostArray, b: HostArray, bound: Bound) -> np.dtype[Any]:
    """For factors whose type the caller did not choose, one in which no result saturates."""
    if "f" in (a.dtype.kind, b.dtype.kind):
        return _FLOAT64
    largest = [max(-int(array.min(initial=0)), int(array.max(initial=1))) for array in (a, b)]
    if bound(*largest) > np.iinfo(_INT32).max:
        raise ConversionError(
            "the results of a and b may not fit int32; pass NumPy arrays of the type you want"
        )
    return _INT32


def _too_wide(name: str, dtype: np.dtype[Any]) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name} is {dtype}; beside an integer, arithmetic accepts up to int32. Convert it with "
        "astype('int32') if its values fit, or else make the other operand a float"
    )


def check_labels(a: Input, b: Input, left: Spec, right: Spec, names: tuple[str, str]) -> None:
    """Refuses two arrays whose labels would pair their elements otherwise than their places do."""
    if not left.shape or not right.shape:
        return
    both = " and ".join(names)
    a_names = left.columns or column_names(labels_as_a_row(a))
    b_names = right.columns or column_names(labels_as_a_row(b))
    common_columns([a_names, b_names], both)
    if bool(a_names) != bool(b_names) and left.shape[-1] == right.shape[-1]:
        nameless = b if a_names else a
        # An array on the server may have come from a frame with default labels.
        if pandas_axes(nameless) or isinstance(nameless, (DeviceArray, StepOutput)):
            check_order(a_names or b_names, names[0 if a_names else 1])
    for ours, theirs in zip(pandas_axes(a)[::-1], pandas_axes(b)[::-1], strict=False):
        if have_labels_moved(ours, theirs):
            raise ConversionError(
                f"{both} have the same labels in different places; "
                "give them one order, or pass their to_numpy() to go by position"
            )


def factors(a: Input, b: Input, bound: Bound) -> tuple[Operand, Operand]:
    left, right = operand(a, "a"), operand(b, "b")
    if left.spec is None or right.spec is None:
        return left, right
    if left.spec.columns or right.spec.columns or np.ndarray not in (type(a), type(b)):
        check_labels(a, b, left.spec, right.spec, ("a", "b"))
    a_type, b_type = left.spec.dtype, right.spec.dtype
    a_firmness, b_firmness = _firmness(a), _firmness(b)
    if a_firmness == _ARRAY and a_type in _TOO_WIDE and b_type.kind != "f":
        raise _too_wide("a", a_type)
    if b_firmness == _ARRAY and b_type in _TOO_WIDE and a_type.kind != "f":
        raise _too_wide("b", b_type)
    if a_firmness == b_firmness == _ARRAY and "b" not in (a_type.kind, b_type.kind):
        return left, right
    if max(a_firmness, b_firmness) < _ARRAY:
        assert isinstance(left, HostTensor) and isinstance(right, HostTensor)
        if a_firmness == b_firmness and _server_multiplies(a_type, b_type):
            return left, right
        firmer_type = a_type if a_firmness > b_firmness else b_type
        if a_firmness == b_firmness or firmer_type.kind == "b" or firmer_type.itemsize == 8:
            dtype = _type_for_both(left.array, right.array, bound)
            return _cast(left, dtype, "a"), _cast(right, dtype, "b")
    return (
        _to_suit(left, a_firmness, b_type, "a") if a_firmness <= b_firmness else left,
        _to_suit(right, b_firmness, a_type, "b") if b_firmness <= a_firmness else right,
    )
