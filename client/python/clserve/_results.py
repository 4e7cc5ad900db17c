"""What operations return."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
        read_edges: Callable[[Message], HostArray],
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
        return self._read_edges(self._response)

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

    def __iter__(self) -> Iterator[ArrayT]:
        return iter((self.indices, self.distances))
