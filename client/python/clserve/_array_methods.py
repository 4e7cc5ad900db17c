"""The operations on arrays, declared once for a Client, which runs them, and a Pipeline."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from numpy.typing import DTypeLike

from . import _arithmetic, _histogram, _reduce, _slice, _take
from ._binning import Bins, Range
from ._options import CallOptions, Overflow, Rounding
from ._reduce import Reduction
from ._steps import Axes, Step
from ._values import Input, Key

if TYPE_CHECKING:
    from typing_extensions import Unpack

# What an operation that makes one array gives, and what each kind of histogram gives.
ArrayT = TypeVar("ArrayT")
HistogramT = TypeVar("HistogramT")
HistogramddT = TypeVar("HistogramddT")


class ArrayMethods(abc.ABC, Generic[ArrayT, HistogramT, HistogramddT]):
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
        mask: Input | None = None,
        weights: Input | None = None,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> HistogramT:
        """Counts elements exactly. `bins` is a count over `range`, a list of edges or IntegerBins.

        By default 8-bit and 16-bit integers get a bin for each value, and other types 256 bins.
        There is one histogram for each index of the axes in `per_axis`.
        Only elements where `mask` is true count, each for its weight. Both broadcast to `values`.
        """
        inputs, settings = [values, mask, weights], [bins, range, per_axis]
        return cast(HistogramT, self._apply(_histogram.histogram, inputs, settings, keep, call))

    def histogramdd(
        self,
        sample: Input,
        bins: Bins = 10,
        range: Range = None,
        *,
        mask: Input | None = None,
        weights: Input | None = None,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> HistogramddT:
        """One histogram of points: a list of 2 or 3 coordinates, or a table with a column for each.

        `bins` is one count for all, or has what `histogram` takes for each coordinate. So has
        `range`, where any entry may be None.
        """
        inputs = [*_histogram.coordinates_of(sample), mask, weights]
        result = self._apply(_histogram.histogramdd, inputs, [bins, range], keep, call)
        return cast(HistogramddT, result)

    def multiply(
        self,
        a: Input,
        b: Input,
        *,
        scale: float | None = None,
        a_zero: int = 0,
        b_zero: int = 0,
        output_zero: int = 0,
        dtype: DTypeLike | None = None,
        overflow: Overflow | None = None,
        rounding: Rounding | None = None,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> ArrayT:
        """`(a - a_zero) * (b - b_zero) * scale + output_zero`, broadcast."""
        zeros = {"a_zero": a_zero, "b_zero": b_zero, "output_zero": output_zero}
        settings = [scale, zeros, dtype, overflow, rounding]
        return self._apply(_arithmetic.multiply, [a, b], settings, keep, call)

    def add(
        self,
        a: Input,
        b: Input,
        *,
        dtype: DTypeLike | None = None,
        overflow: Overflow | None = None,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> ArrayT:
        """`a + b`, broadcast. Unlike in NumPy, integers saturate unless `overflow` is "wrap"."""
        return self._apply(_arithmetic.add, [a, b], [dtype, overflow], keep, call)

    def subtract(
        self,
        a: Input,
        b: Input,
        *,
        dtype: DTypeLike | None = None,
        overflow: Overflow | None = None,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> ArrayT:
        """`a - b`, broadcast. Unlike in NumPy, integers saturate unless `overflow` is "wrap"."""
        return self._apply(_arithmetic.subtract, [a, b], [dtype, overflow], keep, call)

    def take(
        self,
        table: Input,
        indices: Input,
        *,
        fill: object = None,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> ArrayT:
        """`table[indices]`. A negative or too large index gives `fill`, or else is refused."""
        return self._apply(_take.take, [table, indices], [fill], keep, call)

    def reduce(
        self,
        values: Input,
        reduction: Reduction,
        axis: Axes | None = None,
        *,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> ArrayT:
        """The "sum", "mean", "min" or "max" along one axis, several, or by default all."""
        return self._apply(_reduce.reduce, [values], [reduction, axis], keep, call)

    def slice(
        self, values: Input, key: Key, *, keep: bool | None = None, **call: Unpack[CallOptions]
    ) -> ArrayT:
        """`values[key]` by basic indexing."""
        return self._apply(_slice.strided_slice, [values], [key], keep, call)
