"""Changes an array's type only where that changes none of its values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._wire import HostArray

# float64 holds every integer up to this.
FLOAT64_INTEGERS = 2**53


def surely_holds(dtype: np.dtype[Any], array: HostArray) -> bool:
    """A quick test that `dtype` holds every value of `array`. False means only that it may not.

    `numpy.can_cast` is not enough, since it allows int64 to float64.
    """
    if array.dtype.kind not in "biuf" or not np.can_cast(array.dtype, dtype):
        return False
    if array.dtype.kind == "f" or dtype.kind != "f" or array.itemsize < 8:
        return True
    return max(-int(array.min(initial=0)), int(array.max(initial=0))) <= FLOAT64_INTEGERS


def _beyond(floats: HostArray, integer_type: np.dtype[Any]) -> bool:
    """Whether a float is too large for the integer type.

    A cast may saturate such a float, and the cast back may then round to it again, so a round trip
    does not show that it changed.
    """
    return float(floats.max(initial=0)) > np.iinfo(integer_type).max


def cast_exactly(array: HostArray, dtype: DTypeLike) -> HostArray | None:
    """`array` as `dtype`, or None if a value would change. Objects must be Python's own numbers."""
    dtype = np.dtype(dtype)
    if array.dtype == dtype or surely_holds(dtype, array):
        return array.astype(dtype, copy=False)
    if array.ndim == 0 and array.dtype.kind in "iu" and dtype.kind in "iu":
        # The usual factor of a small product, for which NumPy's comparisons would be slow.
        cast = array.astype(dtype)
        return cast if cast.item() == array.item() else None
    try:
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
            # The first comparison sees a change of sign. It may itself round, so the second is
            # made in the array's own type.
            same = (cast == array) & (cast.astype(array.dtype) == array)
            is_exact = bool(np.all(same) or np.all(same | ((array != array) & (cast != cast))))
    except (ArithmeticError, ValueError):
        return None
    for floats, integers in (array, cast), (cast, array):
        if floats.dtype.kind == "f" and integers.dtype.kind in "iu":
            is_exact = is_exact and not _beyond(floats, integers.dtype)
    return cast if is_exact else None


def cast_to_first_exact(
    arrays: Sequence[HostArray], dtypes: Iterable[DTypeLike]
) -> list[HostArray] | None:
    """All the arrays in the first of `dtypes` that holds every value, or None if none does."""
    for dtype in dtypes:
        casts = [cast for array in arrays if (cast := cast_exactly(array, dtype)) is not None]
        if len(casts) == len(arrays):
            return casts
    return None


def widest_types(has_floats: bool) -> list[DTypeLike]:
    """The 64-bit types, in the order in which to try them."""
    integers: list[DTypeLike] = [np.int64, np.uint64]
    return [np.float64, *integers] if has_floats else [*integers, np.float64]


def cast_to_common_type(arrays: Sequence[HostArray]) -> list[HostArray] | None:
    """NumPy's common type if that holds every value, else another that does, else None."""
    dtypes = {array.dtype for array in arrays}
    kinds = {dtype.kind for dtype in dtypes}
    if kinds & set("Mm") and len(kinds) > 1:
        return None
    try:
        common = np.result_type(*dtypes)
    except (TypeError, OverflowError):
        # Durations in months and in days, for example.
        return None
    candidates = widest_types("f" in kinds) if common == np.float64 else [common]
    return cast_to_first_exact(arrays, candidates)
