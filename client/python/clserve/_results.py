"""What operations return."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._options import Algorithm
from ._records import Execution
from ._values import DeviceArray
from ._wire import HostArray, Message

ArrayT = TypeVar("ArrayT", bound=HostArray | DeviceArray)


class HistogramResult(Generic[ArrayT]):
    """Unpacks as `counts, edges`, like the result of `numpy.histogram`.

    `below`, `above` and `nan` count the elements in no bin, with one entry for each histogram.
    """

    def __init__(
        self,
        counts: ArrayT,
        response: Message,
        read_edges: Callable[[Sequence[float], Sequence[float]], HostArray],
        execution: Execution,
    ) -> None:
        self.counts = counts
        self.execution = execution
        # The rest is made into arrays only when it is asked for.
        self._response = response
        self._read_edges = read_edges

    @cached_property
    def edges(self) -> HostArray:
        """Bin `i` holds `edges[i] <= v < edges[i + 1]`. Real bins also count the last edge."""
        return self._read_edges(self._response.edges, self._response.edge_remainders)

    @cached_property
    def below(self) -> NDArray[np.int64]:
        return self._one_for_each(self._response.below)

    @cached_property
    def above(self) -> NDArray[np.int64]:
        return self._one_for_each(self._response.above)

    @cached_property
    def nan(self) -> NDArray[np.int64]:
        return self._one_for_each(self._response.nan)

    def _one_for_each(self, counts: Message) -> NDArray[np.int64]:
        return np.array(counts[:], np.int64).reshape(self.counts.shape[:-1])

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the response, which cannot be pickled."""
        names = "counts", "edges", "below", "above", "nan", "execution"
        return {name: getattr(self, name) for name in names}

    def __iter__(self) -> Iterator[Any]:
        return iter((self.counts, self.edges))

    def __getitem__(self, position: int) -> Any:
        return tuple(self)[position]

    def __repr__(self) -> str:
        return f"HistogramResult(counts={self.counts!r}, edges={self.edges!r})"


@dataclass(eq=False)
class HistogramddResult(Generic[ArrayT]):
    """Unpacks as `counts, edges`, like the result of `numpy.histogramdd`."""

    counts: ArrayT
    # One array for each coordinate.
    edges: list[HostArray]
    # How many points are in no bin.
    outside: int
    execution: Execution

    def __iter__(self) -> Iterator[Any]:
        return iter((self.counts, self.edges))

    def __getitem__(self, position: int) -> Any:
        return tuple(self)[position]


@dataclass(eq=False)
class KnnResult(Generic[ArrayT]):
    """Unpacks as `indices, distances`, each of shape `[queries, k]`."""

    indices: ArrayT
    distances: ArrayT
    # Of the index that answered.
    generation: int
    algorithm: Algorithm | None
    # Queries that the algorithm could not narrow down, and that a slower scan finished.
    rescanned_queries: int
    execution: Execution
    # What was fetched, by name. Each has the shape of `indices`, and holds Python's own values,
    # with None where there is no neighbour or no value.
    attributes: dict[str, NDArray[np.object_]] = field(default_factory=dict)
    _string_ids: NDArray[np.object_] | None = field(default=None, repr=False)
    # If the rows were their own queries: the index of each, as it would be returned for a
    # neighbour, and its id, which is the same unless the ids are strings.
    query_indices: ArrayT | None = None
    query_ids: ArrayT | None = field(default=None, repr=False)
    # With `return_sums`: what the neighbours are ordered by, such as the squared distances.
    sums: ArrayT | None = None
    # How many devices each searched a share of the rows.
    parts: int = 1

    @cached_property
    def ids(self) -> NDArray[np.object_]:
        """The neighbours' strings or integers, with None where there is no neighbour."""
        if self._string_ids is not None:
            return self._string_ids
        if not isinstance(self.indices, np.ndarray):
            raise AttributeError("a result that is kept on the server has no ids; see its indices")
        ids = self.indices.astype(object)
        ids[np.equal(self.indices, -1) & np.isinf(self.distances)] = None
        return ids

    def __iter__(self) -> Iterator[ArrayT]:
        return iter((self.indices, self.distances))


@dataclass(eq=False)
class RadiusResult(Generic[ArrayT]):
    """Lists that lie end to end: that of query `i` is from `offsets[i]` to `offsets[i + 1]`.

    Unpacks as `offsets, indices, distances`. The other fields are as in KnnResult.
    """

    offsets: ArrayT
    indices: ArrayT
    # None if they were not asked for.
    distances: ArrayT | None
    generation: int
    algorithm: Algorithm | None
    execution: Execution
    attributes: dict[str, NDArray[np.object_]] = field(default_factory=dict)
    _string_ids: NDArray[np.object_] | None = field(default=None, repr=False)
    query_indices: ArrayT | None = None
    query_ids: ArrayT | None = field(default=None, repr=False)

    @property
    def ids(self) -> HostArray:
        """The strings or the integers of the lists' rows."""
        if not isinstance(self.indices, np.ndarray):
            raise AttributeError("a result that is kept on the server has no ids; see its indices")
        return self.indices if self._string_ids is None else self._string_ids

    def __iter__(self) -> Iterator[Any]:
        return iter((self.offsets, self.indices, self.distances))


class OwnCounts(np.ndarray[Any, Any]):
    """What `radius_counts` returns when the rows were their own queries.

    `query_indices` and `query_ids` say whose each count is, as in KnnResult. They survive pickling.
    Slices and other arrays that are derived from this one have None in both.
    """

    query_indices: HostArray | None = None
    query_ids: HostArray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """NumPy's own pickle has the elements, and leaves out the attributes of a subclass."""
        return own_counts, (np.asarray(self), self.query_indices, self.query_ids)

    def __array_wrap__(
        self, array: Any, context: Any = None, return_scalar: bool = False, /
    ) -> Any:
        """Makes the results of NumPy's functions plain arrays and numbers."""
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def own_counts(
    counts: HostArray, query_indices: HostArray | None, query_ids: HostArray | None
) -> OwnCounts:
    """Returns a view of `counts` that also says whose each count is."""
    view = counts.view(OwnCounts)
    view.query_indices, view.query_ids = query_indices, query_ids
    return view


@dataclass(eq=False)
class Rows:
    """Some rows of an index. `create_index` and `upsert` take these too, alone or as batches.

    From the server, `points` is `[n, d]` and `ids` has int64 or strings. Each attribute is an array
    of Python's own values, with None where a row has no value.
    """

    points: Any
    ids: Any = None
    attributes: Any = None
    # The names of the coordinates, if `scan_rows` or the caller gave any.
    columns: tuple[str, ...] = ()
    # From `get_rows`: whether a row has each id. Otherwise its point is zeros.
    found: NDArray[np.bool_] | None = None
    generation: int = 0
