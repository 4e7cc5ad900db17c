"""The four operations as steps, which run alone or in a pipeline.

The server alone judges a step. Its outputs are foreseen here only to choose how they travel.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import Converted, convert, real_number, whole_number
from ._binning import Bins, Range, ask_for_bins
from ._factors import factors
from ._indexes import is_unnamed
from ._labels import check_no_row_labels, check_order, column_names, common_columns
from ._options import IndexOptions, Overflow, Rounding, encode_index_options
from ._records import Execution
from ._results import HistogramResult, KnnResult
from ._values import (
    DeviceArray,
    FixedPoint,
    Index,
    Input,
    Key,
    Operand,
    StepOutput,
    operand,
    tensor_of,
)
from ._wire import ALGORITHM, OVERFLOW, ROUNDING, SENT_AS, Message, Spec, dtype_number, pb

Axes: TypeAlias = int | Sequence[int]
# A name for each coordinate.
Columns: TypeAlias = Iterable[object] | None

_INT64_MAX = 2**63 - 1
_MAX_SCALE_DENOMINATOR = 65_535
_SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_INT64, _UINT8, _FLOAT32, _FLOAT64 = map(np.dtype, ("<i8", "u1", "<f4", "<f8"))
# The server has counts as uint64, whose differences would wrap, and booleans as uint8.
_READ_AS = {(np.dtype("<u8"), _INT64), (_UINT8, np.dtype(np.bool_))}
_AXES = range(-(2**31), 2**31)


def _as_foreseen(output: Any, foreseen: Spec | None) -> Any:
    """Restores what only the client knows of an output: its column names, and how to read it."""
    if foreseen is None:
        return output
    dtype = foreseen.dtype if (output.dtype, foreseen.dtype) in _READ_AS else output.dtype
    if isinstance(output, DeviceArray):
        output.spec = output.spec._replace(dtype=dtype, columns=foreseen.columns)
        return output
    return output if dtype is output.dtype else output.view(dtype)


def _only_output(foreseen: Spec | None, outputs: list[Any], *_: object) -> Any:
    return _as_foreseen(outputs[0], foreseen)


@dataclass(slots=True)
class Step:
    """`request` lacks its inputs. Those and `outputs` are keyed by the names of their fields."""

    method: str
    request: Message
    inputs: dict[str, Operand]
    outputs: dict[str, Spec | None]
    finish: Callable[[list[Any], Message, Execution], Any]
    # The unnamed index that the step searches, which must outlive it.
    leased_index: Index | str | None = None


def _axes(per_axis: Axes) -> list[int]:
    if isinstance(per_axis, tuple) and not per_axis:
        return []
    given = convert(per_axis, "per_axis").array.ravel().tolist()
    return [whole_number(axis, "per_axis", _AXES) for axis in given]


def histogram(values: Input, bins: Bins, bounds: Range, per_axis: Axes) -> Step:
    axes = _axes(per_axis)
    request = pb.HistogramRequest(per_axis=axes)
    if isinstance(values, (DeviceArray, FixedPoint, StepOutput)):
        source = operand(values, "values")
        empty = np.empty(0, source.spec.dtype if source.spec else _FLOAT64)
        binning, _ = ask_for_bins(request, Converted(empty), bins, bounds)
    else:
        binning, array = ask_for_bins(request, convert(values, "values", times=True), bins, bounds)
        source = tensor_of(Converted(array))

    spec, counts = source.spec, None
    if spec and binning.bins > 0 and all(-len(spec.shape) <= a < len(spec.shape) for a in axes):
        counts = Spec(_INT64, (*[spec.shape[axis] for axis in axes], binning.bins))

    def finish(outputs: list[Any], response: Message, execution: Execution) -> Any:
        return HistogramResult(_as_foreseen(outputs[0], counts), response, binning.edges, execution)

    return Step("Histogram", request, {"input": source}, {"counts": counts}, finish)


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
    finish = functools.partial(_only_output, product)
    return Step("Multiply", request, {"a": left, "b": right}, {"product": product}, finish)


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
        elif isinstance(entry, (int, np.integer)) and not isinstance(entry, bool):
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


def _sliced_columns(spec: Spec, entries: tuple[Any, ...]) -> tuple[str, ...]:
    """The names along the result's last axis, if that is what remains of the source's."""
    axes_indexed = sum(entry is not None and entry is not Ellipsis for entry in entries)
    whole_axes = (slice(None),) * (len(spec.shape) - axes_indexed)
    place = entries.index(Ellipsis) if Ellipsis in entries else len(entries)
    last = (*entries[:place], *whole_axes, *entries[place + 1 :])[-1]
    return spec.columns[last] if isinstance(last, slice) else ()


def strided_slice(values: Input, key: Key) -> Step:
    source = operand(values, "values")
    entries = key if isinstance(key, tuple) else (key,)
    request = _slice_request(entries)
    output = source.spec
    if output:
        # An array that takes no memory. Its IndexError is what ends a loop over a DeviceArray.
        hollow = np.ndarray(output.shape, np.uint8, b"0", strides=(0,) * len(output.shape))
        shape = hollow[entries].shape
        columns = _sliced_columns(output, entries) if output.columns else ()
        output = Spec(output.dtype, shape, output.fraction_bits, columns)
    finish = functools.partial(_only_output, output)
    return Step("Slice", request, {"input": source}, {"output": output}, finish)


def coordinate_names(source: Operand, owner: str, meets_names: bool = False) -> tuple[str, ...]:
    """An array's own names. `meets_names` says that the other side of the search has some too."""
    names = source.spec.columns if source.spec else ()
    if names:
        check_no_row_labels(names, owner)
        if not meets_names:
            check_order(names, owner)
    return names


def columns_of(
    source: Operand, owner: str, given: Columns, name: str, meets_names: bool = False
) -> tuple[str, ...]:
    """The names given by hand as the argument `name`, or else those of the array `owner`."""
    if given is None:
        return coordinate_names(source, owner, meets_names)
    if isinstance(given, (str, set, frozenset)):
        raise TypeError(f"{name} is {given!r}; it must be a list, with a name for each coordinate")
    return column_names(given)


def _knn_result(outputs: list[Any], response: Message, execution: Execution) -> Any:
    indices, distances = outputs
    algorithm = ALGORITHM.names.get(response.algorithm)
    return KnnResult(
        indices, distances, response.generation, algorithm, response.rescanned_queries, execution
    )


def _distance_type(points: np.dtype[Any] | None) -> np.dtype[Any]:
    """If the points' type is not known, the wider type, whose room holds either."""
    is_narrow = points is not None and (points.itemsize <= 2 or points == _FLOAT32)
    return _FLOAT32 if is_narrow else _FLOAT64


def knn(
    points: Index | str | Input,
    queries: Input,
    k: int,
    max_distance: float | None,
    options: IndexOptions | None,
    query_columns: Columns,
    point_columns: Columns,
) -> Step:
    k = whole_number(k, "k")
    inputs = {"queries": operand(queries, "queries")}
    request = pb.KnnRequest(
        k=k,
        max_distance=None if max_distance is None else real_number(max_distance, "max_distance"),
        options=encode_index_options(options),
    )
    spec, leased_index = inputs["queries"].spec, None
    if isinstance(points, (Index, str)):
        request.index = points if isinstance(points, str) else points.name
        if not request.index:
            raise ValueError("the index's name is empty")
        if point_columns is not None:
            raise ValueError("point_columns is for an array of points; an index has its own names")
        point_type = points.dtype if isinstance(points, Index) else None
        leased_index = points if is_unnamed(request.index) else None
        point_names = points.columns if isinstance(points, Index) else ()
    else:
        inputs["points"] = source = operand(points, "points")
        point_type = source.spec.dtype if source.spec else None
        meets_names = query_columns is not None or bool(spec and spec.columns)
        point_names = columns_of(source, "points", point_columns, "point_columns", meets_names)
        request.point_columns.extend(point_names)
    if query_names := columns_of(
        inputs["queries"], "queries", query_columns, "query_columns", bool(point_names)
    ):
        request.query_columns.extend(query_names)

    outputs: dict[str, Spec | None] = {"indices": None, "distances": None}
    if spec and len(spec.shape) == 2 and k > 0:
        shape = (spec.shape[0], k)
        outputs = {
            "indices": Spec(_INT64, shape),
            "distances": Spec(_distance_type(point_type), shape),
        }
    return Step("Knn", request, inputs, outputs, _knn_result, leased_index)
