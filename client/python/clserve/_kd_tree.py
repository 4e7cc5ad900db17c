"""A stand-in for SciPy's KDTree that searches on a clserve server."""

from __future__ import annotations

import math
import os
from typing import Any, Literal, NamedTuple

import numpy as np

from ._arrays import exact_reals, real_number, whole_number
from ._client import Client
from ._containers import labels_as_a_row
from ._errors import ConversionError
from ._fitted import FittedPoints, list_numbers, minkowski, order_by_index, runs_of_lists, split
from ._options import IndexOptions
from ._results import RadiusResult
from ._steps import coordinate_names
from ._values import Input, host_tensor
from ._wire import HostArray

# The most bins that the server takes in one call of pair_counts.
_MOST_BINS = 65536
# In SciPy, a positive `eps` allows an approximate answer. Here it widens the radius by at most this
# fraction, which is just enough to take in points that rounding has put outside.
_ROUNDING = 2.0**-40
_PAIR = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)
_SPARSE_TYPES = ("dok_matrix", "coo_matrix", "dok_array", "coo_array")


class _Queries(NamedTuple):
    # float64 [m, d].
    rows: HostArray
    columns: tuple[str, ...]
    # As they were given, without the last axis.
    shape: tuple[int, ...]


def _read(values: Input, name: str, other_has_names: bool) -> tuple[HostArray, tuple[str, ...]]:
    """As float64, with any names of its columns."""
    try:
        tensor = host_tensor(values, name)
    except ConversionError as error:
        if "dtype complex" in str(error):
            raise ConversionError(f"KDTree does not work with complex data: {error}") from None
        raise
    array = exact_reals(tensor.array, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, and has NaN or infinity")
    return array, coordinate_names(tensor, name, other_has_names)


def _box(boxsize: Input, data: HostArray) -> HostArray:
    box = np.broadcast_to(exact_reals(boxsize, "boxsize"), data.shape[1:]).copy()
    if ((box > 0) & ((data < 0) | (data >= box))).any():
        raise ValueError("data has values outside the periodic box; take them modulo boxsize")
    return box


def _widened(r: Input, eps: float) -> Any:
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; it must be 0 or more")
    return exact_reals(r, "r") * (1 + min(eps, _ROUNDING))


def _check_workers(workers: int | None) -> None:
    """Refuses what SciPy does, so that a program which runs here also runs there."""
    if workers == -1 and os.cpu_count() is None:
        raise NotImplementedError("Cannot determine the number of CPUs that workers=-1 stands for")
    if workers is not None and workers != -1 and workers < 1:
        raise ValueError(f"workers is {workers}; it must be -1 or at least 1")


def _ranks(k: Any) -> list[int]:
    if k is None or not np.size(k):
        raise ValueError("k must be an integer or a list of ranks; for all, use query_ball_point")
    # As in SciPy, a whole float will do.
    ranks = [int(x) if isinstance(x, float) and x.is_integer() else x for x in np.ravel(k).tolist()]
    return [whole_number(rank, "k", range(1, 2**63)) for rank in ranks]


class KDTree:
    """Exact searches of float64 points, with the interface of `scipy.spatial.KDTree`.

    It keeps a copy of the points, and builds an index on the server for each `p` that is used.

    Args:
        boxsize: the length of a periodic box, or one for each axis, where 0 is open.
        target: the server's address, or a Client, for credentials and timeouts.
        device: a device selector.
        leafsize, compact_nodes, balanced_tree: accepted, and without effect, as `workers` is.
    """

    # The type of the index that a query of one point for one neighbour returns.
    _index_type: type = np.intp

    def __init__(
        self,
        data: Input,
        leafsize: int = 10,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Input | None = None,
        *,
        target: str | Client | None = None,
        device: str | None = None,
    ) -> None:
        given, columns = _read(data, "data", other_has_names=False)
        if given.ndim != 2:
            raise ValueError(f"data has shape {given.shape}; it must be [points, dimensions]")
        self.leafsize = whole_number(leafsize, "leafsize", range(1, 2**63))
        self._fitted = FittedPoints(np.array(given, order="C"), columns, target, device)
        self.data = given if given is data and not copy_data else self._fitted.points
        self.n, self.m = given.shape
        self.mins = given.min(axis=0) if self.n else np.zeros(self.m)
        self.maxes = given.max(axis=0) if self.n else np.zeros(self.m)
        self.boxsize = None if boxsize is None else _box(boxsize, given)
        self._fitted.build(self._options(2))

    def query(
        self,
        x: Input,
        k: Any = 1,
        eps: float = 0.0,
        p: float = 2.0,
        distance_upper_bound: float = np.inf,
        workers: int = 1,
    ) -> tuple[Any, Any]:
        """The distances and the indices of the `k` nearest, or of the ranks in a list `k`.

        A missing neighbour has index `n` at infinite distance. The bound itself is too far.
        """
        _check_workers(workers)
        ranks = _ranks(k)
        queries, bound = self._queries(x), real_number(distance_upper_bound, "distance_upper_bound")
        indices, distances = self._fitted.ask(
            Client.knn,
            self._options(p),
            queries.rows,
            max(ranks),
            max_distance=None if bound == np.inf else max(math.nextafter(bound, 0), 0.0),
            query_columns=queries.columns,
        )
        if not bound > 0:
            indices[...], distances[...] = self.n, np.inf
        elif bound < np.inf or max(ranks) > self.n:
            # Read as unsigned, the -1 of a missing neighbour is above every index.
            np.minimum(indices.view(np.uint64), np.uint64(self.n), out=indices.view(np.uint64))
        if np.ndim(k):
            chosen = np.subtract(ranks, 1)
            indices, distances = indices[:, chosen], distances[:, chosen]
        elif k == 1 and not queries.shape:
            return distances.item(), self._index_type(indices.item())
        shape = queries.shape + (indices.shape[1:] if np.ndim(k) or k > 1 else ())
        return distances.reshape(shape), indices.reshape(shape)

    def query_ball_point(
        self,
        x: Input,
        r: Input,
        p: float = 2.0,
        eps: float = 0.0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: bool = False,
    ) -> Any:
        """The list of the points within `r` of `x`, or for several an array of such lists.

        Each list is in the order of the indices, unless `return_sorted` is False.
        """
        _check_workers(workers)
        queries, radii = self._queries(x), _widened(r, eps)
        if radii.ndim:
            radii = np.broadcast_to(radii, queries.shape).ravel()
        asked = self._options(p), queries.rows, radii
        if return_length:
            counts = self._fitted.ask(Client.radius_counts, *asked, query_columns=queries.columns)
            return counts.reshape(queries.shape)[()]
        found = self._fitted.ask(
            Client.radius, *asked, sort=False, distances=False, query_columns=queries.columns
        )
        if return_sorted is None or return_sorted:
            order_by_index(found, self.n)
        return split(found.indices, found.offsets, as_lists=True).reshape(queries.shape)[()]

    def query_ball_tree(
        self, other: KDTree, r: float, p: float = 2.0, eps: float = 0.0
    ) -> list[list[int]]:
        """For each of this tree's points, the indices of the other's that are within `r`."""
        found = self._pairs_with(other, _widened(r, eps), p, distances=False)
        return list(split(found.indices, found.offsets, as_lists=True))

    def query_pairs(
        self,
        r: float,
        p: float = 2.0,
        eps: float = 0.0,
        output_type: Literal["set", "ndarray"] = "set",
    ) -> Any:
        """The pairs `(i, j)` of this tree's points that are within `r`, with `i < j`."""
        if output_type not in ("set", "ndarray"):
            raise ValueError(f"output_type is {output_type!r}; it must be 'set' or 'ndarray'")
        found = self._fitted.ask(
            Client.radius, self._options(p), None, _widened(r, eps), sort=False, distances=False
        )
        # Each pair was found from both of its ends.
        pairs, filled = np.empty((len(found.indices) // 2, 2), np.intp), 0
        for lists, entries in runs_of_lists(found.offsets):
            first, second = lists.start + list_numbers(found.offsets[lists]), found.indices[entries]
            forward = np.flatnonzero(first < second)
            keys = np.sort(first[forward] * self.n + second[forward])
            part, filled = pairs[filled : filled + len(keys)], filled + len(keys)
            part[:, 0] = first[forward]
            part[:, 1] = keys - part[:, 0] * self.n
        return set(zip(*pairs.T.tolist(), strict=True)) if output_type == "set" else pairs

    def count_neighbors(
        self,
        other: KDTree,
        r: Input,
        p: float = 2.0,
        weights: Input | None = None,
        cumulative: bool = True,
    ) -> Any:
        """How many pairs of a point of each tree are within `r`, or within each of several.

        Args:
            weights: a tuple of this tree's and the other's, where None is ones. If the two trees
                are the same, one array serves both.
            cumulative: False counts only the pairs that are beyond the previous radius.
        """
        radii = exact_reals(r, "r")
        if radii.ndim > 1:
            raise ValueError(f"r has shape {radii.shape}; it must be a number or a flat list")
        if not cumulative and (radii.ravel()[1:] < radii.ravel()[:-1]).any():
            raise ValueError("r must be non-decreasing, unless cumulative is True")
        if not isinstance(weights, tuple):
            if weights is not None and other is not self:
                raise ValueError("two different trees need a tuple of weights, one for each")
            weights = weights, weights
        # No pair is within a negative radius, whatever its size.
        distinct, places = np.unique(np.where(radii < 0, -1, radii).ravel(), return_inverse=True)
        edges, queries = np.r_[-np.inf, distinct], self._points_of(other)
        parts = [
            self._fitted.ask(
                Client.pair_counts,
                self._options(p),
                queries.points,
                edges[first : first + _MOST_BINS + 1],
                weights=weights,
                query_columns=queries.columns,
            )
            for first in range(0, len(distinct), _MOST_BINS)
        ]
        bins = np.concatenate([np.empty(0, np.intp), *parts])
        if cumulative:
            counts = bins.cumsum()[places]
        else:
            # A radius that repeats the one before it has no pairs of its own.
            counts = np.where(np.diff(places, prepend=-1) > 0, bins[places], 0)
        return counts if radii.ndim else counts.item()

    def sparse_distance_matrix(
        self, other: KDTree, max_distance: float, p: float = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        """The distances of at most `max_distance` from this tree's points to the other's.

        `output_type` is "dict", "ndarray" with the fields i, j and v, or one of SciPy's
        "dok_matrix", "coo_matrix", "dok_array" and "coo_array", which need SciPy.
        """
        if output_type not in (accepted := ("dict", "ndarray", *_SPARSE_TYPES)):
            raise ValueError(f"output_type is {output_type!r}; it must be one of {accepted}")
        found = self._pairs_with(other, max_distance, p, distances=True)
        i, j, v = list_numbers(found.offsets), found.indices, np.asarray(found.distances)
        if output_type == "dict":
            return dict(zip(zip(i.tolist(), j.tolist(), strict=True), v.tolist(), strict=True))
        if output_type == "ndarray":
            pairs = np.empty(len(v), _PAIR)
            pairs["i"], pairs["j"], pairs["v"] = i, j, v
            return pairs
        from scipy import sparse

        layout, _, kind = output_type.partition("_")
        return getattr(sparse, f"coo_{kind}")((v, (i, j)), (self.n, other.n)).asformat(layout)

    def _options(self, p: float) -> IndexOptions:
        if self.boxsize is None or not self.boxsize.any():
            return IndexOptions(**minkowski(p))
        return IndexOptions(**minkowski(p), box=tuple(self.boxsize.tolist()))

    def _queries(self, x: Input) -> _Queries:
        # A single row's labels name its columns only when it is read as a row of a table.
        is_row = bool(labels_as_a_row(x))
        array, columns = _read([x] if is_row else x, "x", bool(self._fitted.columns))
        # As in SciPy, a bare number is a point on a line.
        array = np.atleast_1d(array[0] if is_row else array)
        if array.shape[-1] != self.m:
            raise ValueError(f"x has shape {array.shape}; its last axis must have length {self.m}")
        return _Queries(array.reshape(-1, self.m), columns, array.shape[:-1])

    def _points_of(self, other: KDTree) -> FittedPoints:
        """`other` may also be one of SciPy's trees."""
        if other.m != self.m:
            raise ValueError(f"the trees have {self.m} and {other.m} dimensions; they must agree")
        if isinstance(other, KDTree):
            return other._fitted
        return FittedPoints(other.data, (), self._fitted.target, self._fitted.device)

    def _pairs_with(
        self, other: KDTree, r: Input, p: float, distances: bool
    ) -> RadiusResult[HostArray]:
        """Lists the other tree's points near each of this one's, in this tree's periodic box."""
        found: RadiusResult[HostArray] = self._points_of(other).ask(
            Client.radius,
            self._options(p),
            self._fitted.points,
            real_number(r, "r"),
            sort=False,
            distances=distances,
            query_columns=self._fitted.columns,
        )
        order_by_index(found, other.n)
        return found


class cKDTree(KDTree):
    """As in SciPy, it differs only in giving a single query's index as Python's own integer."""

    _index_type = int
