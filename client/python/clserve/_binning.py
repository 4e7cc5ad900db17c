"""A histogram's `bins` and `range` as the fields of a request, and its edges as an array.

Dates and durations are counted as the int64 ticks of one unit, which their edges share.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ._arrays import Converted, convert, scalar, whole_number
from ._errors import ConversionError
from ._exact import cast_to_common_type, cast_to_first_exact, surely_holds, widest_types
from ._options import IntegerBins
from ._wire import HostArray, Message, pb

# A count, IntegerBins, edges in any container, or None.
Bins: TypeAlias = object
# Two numbers or dates, either of which may be None.
Range: TypeAlias = Any

_DEFAULT_BINS = 256
_INT64_MAX = 2**63 - 1
# The type in which given edges come back, by the kind of their own. The rest become int64.
_EDGE_TYPES: dict[str, Any] = {"f": np.float64, "u": np.uint64, "O": object}


class Binning(NamedTuple):
    """What was asked of the server, which says what the edges are when its response does not."""

    bins: int
    given: IntegerBins | HostArray | None = None
    # The datetime64 or timedelta64 whose ticks are counted.
    time_type: np.dtype[Any] | None = None

    def edges(self, values: Sequence[float], remainders: Sequence[float]) -> HostArray:
        """Takes the edges that the server sent, if any."""
        if isinstance(self.given, IntegerBins):
            return _integer_edges(self.given)
        edges = _real_edges(self.bins, values, remainders) if self.given is None else self.given
        if self.time_type is None:
            return edges
        # A tick is at or above an edge exactly when it is at or above the edge's ceiling.
        return np.array([math.ceil(edge) for edge in edges.tolist()]).view(self.time_type)


def _integer_edges(bins: IntegerBins) -> HostArray:
    count, offset, width = bins
    # Past int64, the edges are Python's own integers.
    steps = np.arange(count + 1, dtype=np.int64 if offset + width <= _INT64_MAX else object)
    return np.asarray(offset - (-steps * width // count))


def _real_edges(bins: int, values: Sequence[float], remainders: Sequence[float]) -> HostArray:
    if len(values) == 2 and bins > 1:
        low, high = values
        return np.concatenate([[low], np.arange(1, bins) * ((high - low) / bins) + low, [high]])
    if not remainders:
        return np.array(values[:], np.float64)
    pairs = zip(values, remainders, strict=True)
    exact = np.array([Fraction(value) + Fraction(rest) for value, rest in pairs], object)
    return (cast_to_first_exact([exact], widest_types(has_floats=False)) or [exact])[0]


def _split(edge: Any, name: str, is_last: bool) -> tuple[float, float]:
    """Writes an edge as the wire has it: a float64, and a remainder for integers beyond 2^53.

    Every value falls on the same side of their sum as of `edge`.
    """
    if type(edge) is float:
        return edge, 0
    if abs(edge) > sys.float_info.max:
        raise ConversionError(f"{name} has {edge}, which is beyond float64; use an infinite edge")
    nearest = float(edge)
    if nearest == edge:
        return nearest, 0
    if not isinstance(edge, int):
        raise ConversionError(f"{name} has {edge}; to accept rounding, give it as a float")
    if -(2**63) <= edge < 2**64:
        return nearest, edge - int(nearest)
    # Only floats are this large, so the next float inside the edge's bin does as well as the edge.
    if (nearest > edge) == is_last:
        return math.nextafter(nearest, -math.inf if is_last else math.inf), 0
    return nearest, 0


@functools.cache
def _default_binning(dtype: np.dtype[Any]) -> IntegerBins | None:
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    values = 1 << (8 * dtype.itemsize)
    return IntegerBins(values, -values // 2 if dtype.kind == "i" else 0, values)


def _holds(converted: Converted) -> str:
    kind = {"M": "dates", "m": "durations"}.get(converted.array.dtype.kind, "numbers")
    return f"{kind} with a time zone" if converted.zoned else kind


def _in_ticks(values: Converted, limits: list[Converted], name: str) -> list[HostArray]:
    """The values and then each of `limits`, in one unit if they are dates or durations."""
    for limit in limits:
        if _holds(limit) != _holds(values):
            raise ConversionError(
                f"values holds {_holds(values)}, so {name} must too; it holds {_holds(limit)}"
            )
    arrays = [part.array for part in (values, *limits)]
    if values.array.dtype.kind not in "Mm":
        return arrays
    if casts := cast_to_common_type(arrays):
        return casts
    raise ConversionError(f"no one unit of time holds both values and {name}; convert them to one")


def _without_infinite_ends(bins: Bins) -> tuple[Bins, list[int], list[int]]:
    """Takes a first -inf and a last inf off the edges for dates, which have no infinities.

    Returns the other edges, and for each end a list with the tick to put there, or an empty one.
    """
    holds_objects = str(getattr(bins, "dtype", "")) == "object" and getattr(bins, "ndim", 0) == 1
    if type(bins) not in (list, tuple) and not holds_objects:
        return bins, [], []
    edges: list[Any] = list(cast("Iterable[Any]", bins))

    def has_at(end: slice, infinity: float) -> bool:
        return any(isinstance(e, (float, np.floating)) and e == infinity for e in edges[end])

    # The lowest int64 is NaT, which no value is.
    low = [-_INT64_MAX] if has_at(np.s_[:1], -math.inf) else []
    high = [_INT64_MAX] if has_at(np.s_[-1:], math.inf) else []
    return edges[len(low) : len(edges) - len(high)], low, high


def _numbers(array: HostArray) -> Any:
    """As Python's own numbers, which lose no digit."""
    return (array.view(np.int64) if array.dtype.kind in "Mm" else array).tolist()


def _ask_for_integer_bins(request: Message, bins: IntegerBins) -> Binning:
    bins = IntegerBins(*(whole_number(v, f"bins.{field}") for field, v in bins._asdict().items()))
    request.integer_bins.CopyFrom(
        pb.IntegerBins(count=bins.bins, offset=bins.offset, range=bins.range)
    )
    return Binning(bins.bins, bins)


def _ask_for_edges(request: Message, edges: HostArray) -> Binning:
    edges = edges.astype(_EDGE_TYPES.get(edges.dtype.kind, np.int64))
    numbers = edges.tolist()
    if edges.dtype.kind == "f" or surely_holds(np.dtype(float), edges):
        request.edges.CopyFrom(pb.Edges(values=numbers))
    else:
        pairs = [
            _split(edge, "bins", place == len(numbers)) for place, edge in enumerate(numbers, 1)
        ]
        values, remainders = zip(*pairs, strict=True)
        request.edges.CopyFrom(pb.Edges(values=values, remainders=remainders))
    return Binning(len(numbers) - 1, edges)


def _ask_for_equal_bins(request: Message, count: int, bounds: dict[str, Any]) -> Binning:
    message = request.real_bins
    message.count = count
    message.outer_edges_suffice = True
    for side, bound in bounds.items():
        value, remainder = _split(bound, "range", side == "high")
        setattr(message, side, value)
        if remainder:
            setattr(message, f"{side}_remainder", remainder)
    return Binning(count)


def _given_bounds(bounds: Range) -> dict[str, Any]:
    try:
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ConversionError(f"range is {bounds!r}; it must be a pair, (low, high)") from None
    return {side: bound for side, bound in (("low", low), ("high", high)) if bound is not None}


def ask_for_bins(
    request: Message, values: Converted, bins: Bins, bounds: Range
) -> tuple[Binning, HostArray]:
    """Fills in the request's binning. Also returns the array to count, with dates as their ticks.

    For values that are on the server, `values` is an empty array of their type.
    """
    array = values.array
    if bins is None and bounds is None:
        if array.dtype.kind == "b":
            return _ask_for_integer_bins(request, IntegerBins(2, 0, 2)), array
        if default := _default_binning(array.dtype):
            return Binning(default.bins, default), array
    if isinstance(bins, str):
        raise ValueError(f"bins is {bins!r}; it must be a count, a list of edges or IntegerBins")

    edges = None
    low: list[int] = []
    high: list[int] = []
    if array.dtype.kind in "Mm":
        bins, low, high = _without_infinite_ends(bins)
    if not (bins is None or isinstance(bins, (int, IntegerBins))):
        edges = convert(bins, "bins", times=True, mixed=True)
        if edges.array.ndim > 1:
            raise ValueError(f"bins has shape {edges.array.shape}; edges must be a flat list")
        edges = edges if edges.array.ndim else None
    if bounds is not None and (edges or isinstance(bins, IntegerBins)):
        raise ValueError(f"range is {bounds}, but bins sets the edges; give range with a count")

    if isinstance(bins, IntegerBins):
        if array.dtype.kind in "Mm":
            raise ConversionError(f"values holds {_holds(values)}, so bins cannot be IntegerBins")
        binning = _ask_for_integer_bins(request, bins)
    elif edges:
        if (low or high) and not edges.array.size:
            edges = values._replace(array=np.empty(0, array.dtype))
        array, ticks = _in_ticks(values, [edges], "bins")
        if low or high:
            ticks = np.array([*low, *_numbers(ticks), *high], np.int64)
        binning = _ask_for_edges(request, ticks)
    else:
        given = _given_bounds(bounds)
        if array.dtype.kind in "Mm" or not {int, float}.issuperset(map(type, given.values())):
            limits = [scalar(bound, "range", times=True) for bound in given.values()]
            array, *in_ticks = _in_ticks(values, limits, "range")
            given = dict(zip(given, map(_numbers, in_ticks), strict=True))
        count = _DEFAULT_BINS if bins is None else whole_number(bins, "bins")
        binning = _ask_for_equal_bins(request, count, given)
    if array.dtype.kind in "Mm":
        return binning._replace(time_type=array.dtype), array.view(np.int64)
    return binning, array
