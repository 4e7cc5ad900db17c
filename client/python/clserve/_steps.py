"""The four operations as steps, which run alone or in a pipeline.

The server alone judges a step. Its outputs are foreseen here only to choose how they travel.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._options import IndexOptions, IntegerBins, Overflow, Rounding, encode_index_options
from ._records import Execution
from ._results import HistogramResult, KnnResult
from ._values import Index, Input, Key, Operand, operand
from ._wire import ALGORITHM, OVERFLOW, ROUNDING, HostArray, Message, Spec, dtype_number, pb

Bins: TypeAlias = "int | IntegerBins | ArrayLike | None"
Range: TypeAlias = tuple[float | None, float | None] | None
Axes: TypeAlias = int | Sequence[int]

_DEFAULT_BINS = 256
_INT64_MAX = 2**63 - 1
# Exactly these types: NumPy's float64 is a subclass of float.
_NUMBERS = (int, float)
_SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_INTEGERS = (int, np.integer)
_UINT64, _INT64, _FLOAT64 = np.dtype("<u8"), np.dtype("<i8"), np.dtype("<f8")


def _only_output(outputs: list[Any], _response: Message, _execution: Execution) -> Any:
    return outputs[0]


@dataclass(slots=True)
class Step:
    """`request` lacks its inputs. Those and `outputs` are keyed by the names of their fields."""

    method: str
    request: Message
    inputs: dict[str, Operand]
    outputs: dict[str, Spec | None]
    finish: Callable[[list[Any], Message, Execution], Any] = _only_output
    # The unnamed index that the step searches, which must outlive it.
    leased_index: Index | str | None = None


def _integer_edges(bins: IntegerBins) -> HostArray:
    count, offset, width = map(int, bins)
    # Past int64, the edges are Python's own integers.
    steps = np.arange(count + 1, dtype=np.int64 if offset + width <= _INT64_MAX else object)
    return np.asarray(offset - (-steps * width // count))


@functools.cache
def _default_binning(dtype: np.dtype[Any]) -> IntegerBins | None:
    if dtype.kind == "f" or dtype.itemsize > 2:
        return None
    values = 1 << (8 * dtype.itemsize)
    return IntegerBins(values, -values // 2 if dtype.kind == "i" else 0, values)


def histogram(values: Input, bins: Bins, bounds: Range, per_axis: Axes) -> Step:
    source = operand(values, "input")
    spec = source.spec
    axes = (per_axis,) if isinstance(per_axis, _INTEGERS) else tuple(per_axis)
    request = pb.HistogramRequest(per_axis=axes)
    integer_bins = None
    edges: HostArray | None = None
    if bins is None and bounds is None:
        integer_bins = _default_binning(spec.dtype) if spec else None
        count = integer_bins.bins if integer_bins else _DEFAULT_BINS
    elif bins is None or isinstance(bins, _INTEGERS):
        count = _DEFAULT_BINS if bins is None else int(bins)
        low, high = (None, None) if bounds is None else bounds
        request.real_bins.CopyFrom(pb.RealBins(count=count, low=low, high=high))
    elif bounds is not None:
        raise ValueError(f"range is {bounds}, but bins sets the edges; give range with a count")
    elif isinstance(bins, IntegerBins):
        integer_bins, count = bins, bins.bins
        message = pb.IntegerBins(count=count, offset=bins.offset, range=bins.range)
        request.integer_bins.CopyFrom(message)
    elif isinstance(bins, str) or np.ndim(bins) != 1:
        raise ValueError(f"bins is {bins!r}; it must be a count, a list of edges or IntegerBins")
    else:
        edges = np.array(bins, np.float64)
        count = edges.size - 1
        request.edges.CopyFrom(pb.Edges(values=edges.tolist()))

    counts = None
    if spec and count > 0 and all(-len(spec.shape) <= axis < len(spec.shape) for axis in axes):
        counts = Spec(_UINT64, (*[spec.shape[axis] for axis in axes], int(count)))

    def implied_edges() -> HostArray:
        return _integer_edges(integer_bins) if integer_bins else np.asarray(edges)

    def finish(outputs: list[Any], response: Message, execution: Execution) -> Any:
        return HistogramResult(outputs[0], response, implied_edges, execution)

    return Step("Histogram", request, {"input": source}, {"counts": counts}, finish)


def _product(a: Spec | None, b: Spec | None, dtype: DTypeLike | None) -> Spec | None:
    if a is None or b is None:
        return None
    try:
        shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return None
    return Spec(np.promote_types(a.dtype, b.dtype) if dtype is None else np.dtype(dtype), shape)


def _factor(value: Input, given: Operand, other: Operand) -> Operand:
    """A Python number has no type of its own, and takes one that suits the other factor."""
    if type(value) not in _NUMBERS or other.spec is None:
        return given
    dtype = other.spec.dtype
    if dtype.kind != "f" and isinstance(value, float):
        dtype = np.dtype(np.float32)
    elif isinstance(value, int) and dtype.kind != "f":
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max:
            raise ValueError(f"the factor {value} does not fit {dtype}; give it a wider NumPy type")
    return operand(np.asarray(value, dtype), "the factor")


def multiply(
    a: Input,
    b: Input,
    scale: float | None,
    dtype: DTypeLike | None,
    overflow: Overflow | None,
    rounding: Rounding | None,
) -> Step:
    left, right = operand(a, "a"), operand(b, "b")
    if not (type(a) in _NUMBERS and type(b) in _NUMBERS):
        left, right = _factor(a, left, right), _factor(b, right, left)
    request = pb.MultiplyRequest(
        scale=scale,
        overflow=OVERFLOW.number(overflow),
        rounding=ROUNDING.number(rounding),
        output_dtype=None if dtype is None else dtype_number(dtype, "the output"),
    )
    product = _product(left.spec, right.spec, dtype)
    return Step("Multiply", request, {"a": left, "b": right}, {"product": product})


def _position(value: Any, absent: int) -> int:
    """Clamps to 64 bits, which changes no slice of an array that can exist."""
    return absent if value is None else max(-_INT64_MAX, min(operator.index(value), _INT64_MAX))


def _slice_request(entries: tuple[Any, ...]) -> Message:
    ranges: list[int] = []
    masks = dict.fromkeys(_SLICE_MASKS, 0)
    for place, entry in enumerate(entries):
        begin = end = stride = None
        if isinstance(entry, slice):
            begin, end, stride = entry.start, entry.stop, entry.step
            masks["begin_mask"] |= (begin is None) << place
            masks["end_mask"] |= (end is None) << place
        elif isinstance(entry, _INTEGERS) and not isinstance(entry, bool):
            begin = entry
            masks["shrink_axis_mask"] |= 1 << place
        elif entry is None or entry is Ellipsis:
            masks["new_axis_mask" if entry is None else "ellipsis_mask"] |= 1 << place
        else:
            raise IndexError(
                f"entry {place} of the key is a {type(entry).__name__}; "
                "it must be an integer, a slice, None or ..."
            )
        ranges += _position(begin, 0), _position(end, 0), _position(stride, 1)
    return pb.SliceRequest(begin=ranges[0::3], end=ranges[1::3], strides=ranges[2::3], **masks)


def strided_slice(values: Input, key: Key) -> Step:
    source = operand(values, "input")
    entries = key if isinstance(key, tuple) else (key,)
    request = _slice_request(entries)
    output = source.spec
    if output:
        # An array that takes no memory. Its IndexError is what ends a loop over a DeviceArray.
        hollow = np.ndarray(output.shape, np.uint8, b"0", strides=(0,) * len(output.shape))
        output = Spec(output.dtype, hollow[entries].shape, output.fraction_bits)
    return Step("Slice", request, {"input": source}, {"output": output})


def _knn_result(outputs: list[Any], response: Message, execution: Execution) -> Any:
    indices, distances = outputs
    algorithm = ALGORITHM.names.get(response.algorithm)
    return KnnResult(
        indices, distances, response.generation, algorithm, response.rescanned_queries, execution
    )


def knn(
    points: Index | str | Input,
    queries: Input,
    k: int,
    max_distance: float | None,
    options: IndexOptions | None,
) -> Step:
    k = operator.index(k)
    request = pb.KnnRequest(k=k, max_distance=max_distance, options=encode_index_options(options))
    inputs = {"queries": operand(queries, "queries")}
    leased_index = None
    if isinstance(points, (Index, str)):
        request.index = points if isinstance(points, str) else points.name
        if not request.index:
            raise ValueError("the index's name is empty")
        leased_index = points if request.index.startswith("@") else None
    else:
        inputs["points"] = operand(points, "points")

    outputs: dict[str, Spec | None] = {"indices": None, "distances": None}
    spec = inputs["queries"].spec
    if spec and len(spec.shape) == 2 and k > 0:
        # The distances may turn out to be float32; room for the wider type holds either.
        shape = (spec.shape[0], k)
        outputs = {"indices": Spec(_INT64, shape), "distances": Spec(_FLOAT64, shape)}
    return Step("Knn", request, inputs, outputs, _knn_result, leased_index)
