"""The steps of searches: nearest neighbours, all within a radius, and counts of pairs."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._arrays import exact_reals, real_number, truth, whole_number
from ._options import IndexOptions, encode_index_options
from ._records import Execution
from ._results import KnnResult, RadiusResult, own_counts
from ._selection import Selection
from ._series import decode_series
from ._steps import Columns, Step, columns_of, only_output
from ._values import DeviceArray, Index, Input, Operand, StepOutput, host_tensor, operand
from ._wire import ALGORITHM, Message, Spec, copy_of, pb

# An Index, its name, or an array.
Points: TypeAlias = Index | str | Input
# One for each row, or the name of an attribute of an index.
Weights: TypeAlias = str | Input | None

_INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ("<i8", "<f4", "<f8"))
_OWN_INDICES = "own_rows.indices"


class Layout(NamedTuple):
    """The arguments of a search that say how to measure its arrays, and what their columns are."""

    options: IndexOptions | None
    query_columns: Columns
    point_columns: Columns


@dataclass(slots=True)
class _Search:
    """What the steps of all searches share."""

    request: Message
    inputs: dict[str, Operand]
    index: Index | str | None
    # How many queries there are, if that is known before the call.
    count: int | None
    distance_type: np.dtype[Any]

    def spec(self, dtype: np.dtype[Any], *row_shape: int) -> Spec | None:
        """Predicts an output that has a row for each query. None if their number is unknown."""
        return None if self.count is None else Spec(dtype, (self.count, *row_shape))

    def step(self, method: str, outputs: dict[str, Spec | None], finish: Any) -> Step:
        """If the rows are their own queries, their indices follow the `outputs`."""
        if "queries" not in self.inputs:
            outputs[_OWN_INDICES] = self.spec(_INT64)
        return Step(method, self.request, self.inputs, outputs, finish, self.index)


def _distance_type(points: np.dtype[Any] | None, options: IndexOptions | None) -> np.dtype[Any]:
    """Predicts the type of the distances, in order to make room for them. In doubt, float64."""
    if options and (options.metric == "haversine" or options.box is not None):
        return _FLOAT64
    is_narrow = points is not None and (points.itemsize <= 2 or points == _FLOAT32)
    return _FLOAT32 if is_narrow else _FLOAT64


def _search(
    request: Message, points: Points, queries: Input | None, layout: Layout, selection: Selection
) -> _Search:
    """Fills in the fields that every search has."""
    options, query_columns, point_columns = layout
    if options is not None:
        request.options.CopyFrom(encode_index_options(options))
    inputs = {} if queries is None else {"queries": operand(queries, "queries")}
    spec = inputs["queries"].spec if inputs else None
    queries_have_names = query_columns is not None or (spec is not None and spec.columns != ())
    index, point_spec, point_type = None, None, None
    point_names: tuple[str, ...] = ()
    if isinstance(points, (Index, str)):
        index = points
        if isinstance(points, Index):
            name, point_type = points.name, points.dtype
            options, point_names = points.options, points.columns
        else:
            name, options = points, None
        if not name:
            raise ValueError("the index's name is empty")
        if point_columns is not None:
            raise ValueError("point_columns is for an array of points; an index has its own names")
        request.index = name
    else:
        inputs["points"] = source = operand(points, "points")
        point_spec = source.spec
        point_type = point_spec.dtype if point_spec else None
        other_has_names = queries is None or queries_have_names
        point_names = columns_of(source, "points", point_columns, "point_columns", other_has_names)
        request.point_columns.extend(point_names)
    selection.write(request, inputs)

    if queries is None:
        if query_columns is not None:
            raise ValueError("query_columns is for an array of queries, and queries is None")
        request.own_rows.SetInParent()
        spec = None if request.HasField("filter") else point_spec
    elif queries_have_names:
        request.query_columns.extend(
            columns_of(
                inputs["queries"], "queries", query_columns, "query_columns", bool(point_names)
            )
        )
    count = spec.shape[0] if spec and len(spec.shape) == 2 else None
    return _Search(request, inputs, index, count, _distance_type(point_type, options))


def _reals(values: Input, name: str) -> Operand:
    """As float64. An array that is on the server with that type stays there."""
    if isinstance(values, StepOutput) or (
        isinstance(values, DeviceArray) and values.dtype == _FLOAT64
    ):
        return values
    return host_tensor(exact_reals(values, name), name)


def _own_rows(outputs: list[Any], response: Message) -> dict[str, Any]:
    """`query_indices` and `query_ids`, if the rows were their own queries, and otherwise nothing.

    The queries' indices are always the last of a search's outputs.
    """
    if not response.HasField("own_rows"):
        return {}
    indices = ids = outputs[-1]
    if response.own_rows.HasField("ids"):
        ids = decode_series(response.own_rows.ids, len(indices))
    return {"query_indices": indices, "query_ids": ids}


def knn(
    points: Points,
    queries: Input | None,
    k: int,
    max_distance: float | None,
    return_sums: bool,
    layout: Layout,
    selection: Selection,
) -> Step:
    k = whole_number(k, "k")
    request = pb.KnnRequest(k=k)
    if max_distance is not None:
        request.max_distance = real_number(max_distance, "max_distance")
    search = _search(request, points, queries, layout, selection)
    width = max(k, 0)
    distances = search.spec(search.distance_type, width)
    outputs = {"indices": search.spec(_INT64, width), "distances": distances}
    if truth(return_sums, "return_sums"):
        request.return_sums = True
        outputs["sums"] = distances
    return search.step("Knn", outputs, functools.partial(_knn_result, selection))


def _knn_result(
    selection: Selection, outputs: list[Any], response: Message, execution: Execution
) -> KnnResult[Any]:
    indices, distances, *others = outputs
    result = KnnResult(
        indices,
        distances,
        response.generation,
        ALGORITHM.names.get(response.algorithm),
        response.rescanned_queries,
        execution,
        *selection.read(response, indices.shape),
    )
    result.parts = response.parts
    if others:
        sums = others[0] if response.HasField("sums") else None
        return dataclasses.replace(result, sums=sums, **_own_rows(outputs, response))
    return result


def _within(
    request: Message,
    points: Points,
    queries: Input | None,
    r: Input,
    layout: Layout,
    selection: Selection,
) -> _Search:
    search = _search(request, points, queries, layout, selection)
    radii = _reals(r, "r")
    if isinstance(radii, StepOutput) or radii.spec.shape:
        search.inputs["radii"] = radii
    else:
        request.radius = real_number(r, "r")
    return search


def radius(
    points: Points,
    queries: Input | None,
    r: Input,
    sort: bool,
    distances: bool,
    layout: Layout,
    selection: Selection,
) -> Step:
    request = pb.RadiusRequest(
        unsorted=not truth(sort, "sort"), omit_distances=not truth(distances, "distances")
    )
    search = _within(request, points, queries, r, layout, selection)
    offsets = None if search.count is None else Spec(_INT64, (search.count + 1,))
    lists = dict.fromkeys(["indices", "distances"] if distances else ["indices"])
    finish = functools.partial(_radius_result, selection)
    return search.step("Radius", {"offsets": offsets} | lists, finish)


def _radius_result(
    selection: Selection, outputs: list[Any], response: Message, execution: Execution
) -> RadiusResult[Any]:
    offsets, indices = outputs[:2]
    return RadiusResult(
        offsets,
        indices,
        outputs[2] if response.HasField("distances") else None,
        response.generation,
        ALGORITHM.names.get(response.algorithm),
        execution,
        *selection.read(response, indices.shape),
        **_own_rows(outputs, response),
    )


def radius_counts(
    points: Points, queries: Input | None, r: Input, layout: Layout, selection: Selection
) -> Step:
    search = _within(pb.RadiusRequest(counts_only=True), points, queries, r, layout, selection)
    return search.step("Radius", {"counts": search.spec(_INT64)}, _counts)


def counts_of(lists: Step) -> Step:
    """The step that gives the length of each list of a radius search."""
    request = copy_of(lists.request)
    for field in "fetch", "fetch_all", "unsorted", "omit_distances":
        request.ClearField(field)
    request.counts_only = True
    outputs: dict[str, Spec | None] = {"counts": None}
    if _OWN_INDICES in lists.outputs:
        outputs[_OWN_INDICES] = None
    return dataclasses.replace(lists, request=request, outputs=outputs, finish=_counts)


def _counts(outputs: list[Any], response: Message, _execution: Execution) -> Any:
    counts, own = outputs[0], _own_rows(outputs, response)
    if own and isinstance(counts, np.ndarray):
        return own_counts(counts, **own)
    # Counts that are kept on the server are a DeviceArray, which gets the same two attributes.
    for name, value in own.items():
        setattr(counts, name, value)
    return counts


def pair_counts(
    points: Points,
    queries: Input | None,
    edges: Input,
    point_weights: Weights,
    query_weights: Weights,
    layout: Layout,
    selection: Selection,
) -> Step:
    bounds = exact_reals(edges, "edges")
    if bounds.ndim != 1:
        raise ValueError(f"edges has shape {bounds.shape}; it must be a flat list of numbers")
    request = pb.PairCountsRequest(edges=bounds.tolist())
    search = _search(request, points, queries, layout, selection)
    for field, weights in ("point_weights", point_weights), ("query_weights", query_weights):
        if isinstance(weights, str):
            getattr(request, field).attribute = weights
        elif weights is not None:
            search.inputs[f"{field}.values"] = _reals(weights, field.replace("_", " "))
    is_weighted = point_weights is not None or query_weights is not None
    counts = Spec(_FLOAT64 if is_weighted else _INT64, (max(len(bounds) - 1, 0),))
    finish = functools.partial(only_output, counts)
    return Step("PairCounts", request, search.inputs, {"counts": counts}, finish, search.index)


def weights_by_side(weights: object, has_queries: bool) -> tuple[Weights, Weights]:
    """Splits the `weights` of `pair_counts` into those of the points and those of the queries."""
    if isinstance(weights, tuple) and len(weights) == 2 and not _is_number(weights[0]):
        return weights[0], weights[1]
    if has_queries and weights is not None:
        raise ValueError(
            "with queries, weights must be a tuple (of the points, of the queries), "
            "in which either may be None"
        )
    return weights, weights


def _is_number(value: object) -> bool:
    return np.isscalar(value) and not isinstance(value, str)
