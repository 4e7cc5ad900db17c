"""Operations as steps, which run alone or in a pipeline, and the step of a search.

The server alone judges a step. Its outputs are foreseen here only to choose how they travel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ._arrays import convert, real_number, whole_number
from ._indexes import is_unnamed
from ._labels import check_no_row_labels, check_order, column_names
from ._options import IndexOptions, encode_index_options
from ._records import Execution
from ._results import KnnResult
from ._selection import Selection
from ._values import (
    DeviceArray,
    Index,
    Input,
    Operand,
    operand,
)
from ._wire import ALGORITHM, Message, Spec, pb

Axes: TypeAlias = int | Sequence[int]
# A name for each coordinate.
Columns: TypeAlias = Iterable[object] | None

_INT64, _UINT8, _FLOAT32, _FLOAT64 = map(np.dtype, ("<i8", "u1", "<f4", "<f8"))
# The server has counts as uint64, whose differences would wrap, and booleans as uint8.
_READ_AS = {(np.dtype("<u8"), _INT64), (_UINT8, np.dtype(np.bool_))}
_AXES = range(-(2**31), 2**31)


def as_foreseen(output: Any, foreseen: Spec | None) -> Any:
    """Restores what only the client knows of an output: its column names, and how to read it."""
    if foreseen is None:
        return output
    dtype = foreseen.dtype if (output.dtype, foreseen.dtype) in _READ_AS else output.dtype
    if isinstance(output, DeviceArray):
        output.spec = output.spec._replace(dtype=dtype, columns=foreseen.columns)
        return output
    return output if dtype is output.dtype else output.view(dtype)


def only_output(foreseen: Spec | None, outputs: list[Any], *_: object) -> Any:
    return as_foreseen(outputs[0], foreseen)


def axis_numbers(axes: Axes, name: str) -> list[int]:
    if isinstance(axes, tuple) and not axes:
        return []
    return [whole_number(axis, name, _AXES) for axis in convert(axes, name).array.ravel().tolist()]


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


def _knn_result(
    selection: Selection, outputs: list[Any], response: Message, execution: Execution
) -> Any:
    indices, distances = outputs
    return KnnResult(
        indices,
        distances,
        response.generation,
        ALGORITHM.names.get(response.algorithm),
        response.rescanned_queries,
        execution,
        *selection.read(response, indices.shape),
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
    selection: Selection,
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
    inputs |= selection.write(request)
    return Step("Knn", request, inputs, outputs, partial(_knn_result, selection), leased_index)
