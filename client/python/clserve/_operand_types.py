"""Checks the two sides of arithmetic, and gives a type to one that has none, such as a number."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ._column_names import check_not_shuffled, column_names, common_columns, have_labels_moved
from ._containers import labels_as_a_row, pandas_axes
from ._errors import ConversionError, InvalidArgumentError
from ._exact import cast_exactly
from ._values import DeviceArray, Input, Operand, StepOutput, operand
from ._wire import HostArray, HostTensor, Spec

# The largest magnitude of a result, from those of the two sides.
Bound: TypeAlias = Callable[[int, int], float]

_FLOAT32, _FLOAT64, _INT32, _UINT8 = map(np.dtype, ("<f4", "<f8", "<i4", "u1"))
# The side with the lower precedence is converted to suit the type of the other.
_PYTHON_NUMBER, _NUMPY_SCALAR, _LIST, _ARRAY = range(4)
_TOO_WIDE = frozenset(map(np.dtype, ("<u4", "<i8", "<u8")))


def _precedence(value: object) -> int:
    if type(value) is np.ndarray:
        return _ARRAY
    if isinstance(value, np.generic):
        return _NUMPY_SCALAR
    if isinstance(value, (int, float, numbers.Number)):
        return _PYTHON_NUMBER
    return _LIST if isinstance(value, (list, tuple, range)) else _ARRAY


def _server_accepts(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    """Whether the server takes this pair of types without widening an integer to float64.

    A float64 scalar should not turn a product of small integers into float64, as an array does.
    Booleans are sent as uint8.
    """
    if a.kind == b.kind == "f":
        return a == b
    if "f" in (a.kind, b.kind):
        return _FLOAT32 in (a, b) and min(a.itemsize, b.itemsize) <= 2
    return np.can_cast(a, _INT32) and np.can_cast(b, _INT32)


def _cast(side: HostTensor, dtype: np.dtype[Any], name: str) -> HostTensor:
    """Only a float type may round, as it does in NumPy, and never to zero or infinity."""
    array = side.array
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
    return HostTensor(Spec(dtype, *side.spec[1:]), cast)


def _converted_to_suit(side: Operand, precedence: int, other: np.dtype[Any], name: str) -> Operand:
    """The side in a type that suits the other one's."""
    if not isinstance(side, HostTensor):
        return side
    own = side.spec.dtype
    if own.kind == "b":
        # The server reads it as uint8, which would widen an int8 product.
        is_suited = other != np.int8 and _server_accepts(own, other)
    else:
        is_suited = precedence == _ARRAY or (
            precedence == _NUMPY_SCALAR and _server_accepts(own, other)
        )
    if is_suited:
        return side
    if own.kind == "f" and other.kind != "f":
        return _cast(side, _FLOAT32 if other.itemsize <= 2 else _FLOAT64, name)
    return _cast(side, _UINT8 if other.kind == "b" else other, name)


def _type_for_both(a: HostArray, b: HostArray, bound: Bound) -> np.dtype[Any]:
    """The type for two sides that have none of their own: float64, or int32 if results fit it."""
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
            check_not_shuffled(a_names or b_names, names[0 if a_names else 1])
    for ours, theirs in zip(pandas_axes(a)[::-1], pandas_axes(b)[::-1], strict=False):
        if have_labels_moved(ours, theirs):
            raise ConversionError(
                f"{both} have the same labels in different places; "
                "give them one order, or pass their to_numpy() to go by position"
            )


def typed_operands(a: Input, b: Input, bound: Bound) -> tuple[Operand, Operand]:
    """The two sides, in types that the server can combine."""
    left, right = operand(a, "a"), operand(b, "b")
    if left.spec is None or right.spec is None:
        return left, right
    if left.spec.columns or right.spec.columns or np.ndarray not in (type(a), type(b)):
        check_labels(a, b, left.spec, right.spec, ("a", "b"))
    a_type, b_type = left.spec.dtype, right.spec.dtype
    a_precedence, b_precedence = _precedence(a), _precedence(b)
    if a_precedence == _ARRAY and a_type in _TOO_WIDE and b_type.kind != "f":
        raise _too_wide("a", a_type)
    if b_precedence == _ARRAY and b_type in _TOO_WIDE and a_type.kind != "f":
        raise _too_wide("b", b_type)
    if a_precedence == b_precedence == _ARRAY and "b" not in (a_type.kind, b_type.kind):
        return left, right
    if max(a_precedence, b_precedence) < _ARRAY:
        assert isinstance(left, HostTensor) and isinstance(right, HostTensor)
        if a_precedence == b_precedence and _server_accepts(a_type, b_type):
            return left, right
        prevailing_type = a_type if a_precedence > b_precedence else b_type
        if (
            a_precedence == b_precedence
            or prevailing_type.kind == "b"
            or prevailing_type.itemsize == 8
        ):
            dtype = _type_for_both(left.array, right.array, bound)
            return _cast(left, dtype, "a"), _cast(right, dtype, "b")
    if a_precedence <= b_precedence:
        left = _converted_to_suit(left, a_precedence, b_type, "a")
    if b_precedence <= a_precedence:
        right = _converted_to_suit(right, b_precedence, a_type, "b")
    return left, right
