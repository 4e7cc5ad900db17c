"""The operations on arrays, declared once for a Client, which runs them, and a Pipeline."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from numpy.typing import DTypeLike

from . import _arithmetic, _histogram, _slice
from ._binning import Bins, Range
from ._options import CallOptions, Overflow, Rounding
from ._steps import Axes, Step
from ._values import Input, Key

if TYPE_CHECKING:
    from typing_extensions import Unpack

# What an operation that makes one array gives, and what a histogram gives.
ArrayT = TypeVar("ArrayT")
HistogramT = TypeVar("HistogramT")


class ArrayMethods(abc.ABC, Generic[ArrayT, HistogramT]):
    """Where `keep` is None by default, a DeviceArray comes out if one went in."""

    @abc.abstractmethod
    def _apply(
        self,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool | None,
        call: CallOptions,
    ) -> ArrayT:
        """Runs or adds the step `make(*inputs, *settings)`."""

    def histogram(
        self,
        values: Input,
        bins: Bins = None,
        range: Range = None,
        *,
        per_axis: Axes = (),
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> HistogramT:
        """Counts elements exactly. `bins` is a count over `range`, a list of edges or IntegerBins.

        By default 8-bit and 16-bit integers get a bin for each value, and other types 256 bins.
        There is one histogram for each index of the axes in `per_axis`.
        """
        settings = [bins, range, per_axis]
        return cast(HistogramT, self._apply(_histogram.histogram, [values], settings, keep, call))

    def multiply(
        self,
        a: Input,
        b: Input,
        *,
        scale: float | None = None,
        dtype: DTypeLike | None = None,
        overflow: Overflow | None = None,
        rounding: Rounding | None = None,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> ArrayT:
        """`a * b * scale`, broadcast."""
        settings = [scale, dtype, overflow, rounding]
        return self._apply(_arithmetic.multiply, [a, b], settings, keep, call)

    def slice(
        self, values: Input, key: Key, *, keep: bool | None = None, **call: Unpack[CallOptions]
    ) -> ArrayT:
        """`values[key]` by basic indexing."""
        return self._apply(_slice.strided_slice, [values], [key], keep, call)
