"""What the stand-ins for SciPy's and scikit-learn's classes share."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ._arrays import real_number
from ._client import Client
from ._errors import Error, FailedPreconditionError, NotFoundError, UnavailableError
from ._options import CallOptions, IndexOptions
from ._results import RadiusResult
from ._values import Index
from ._wire import HostArray

T = TypeVar("T")

_ENTRIES_IN_RUN = 1 << 14


def minkowski(p: float) -> dict[str, Any]:
    """The fields of IndexOptions for the Minkowski distance with the power `p`."""
    power = real_number(p, "p")
    if not power >= 1:
        raise ValueError(f"p is {p}; it must be from 1 to infinity")
    named = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
    return {"metric": named[power]} if power in named else {"metric": "minkowski", "p": power}


def list_numbers(offsets: HostArray) -> HostArray:
    """For lists that lie end to end at `offsets`, the number of the list that each entry is in."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def runs_of_lists(offsets: HostArray) -> Iterator[tuple[slice, slice]]:
    """Cuts lists into runs that stay in a cache: slices of `offsets`, and of the entries."""
    firsts = offsets.searchsorted(np.arange(0, offsets[-1], _ENTRIES_IN_RUN), "right") - 1
    for first, end in itertools.pairwise([*np.unique(firsts).tolist(), len(offsets) - 1]):
        yield slice(first, end + 1), slice(offsets[first], offsets[end])


def order_by_index(found: RadiusResult[HostArray], rows: int) -> None:
    """Sorts each list in place by its indices, which are below `rows`."""
    indices, distances = found.indices, found.distances
    for lists, entries in runs_of_lists(found.offsets):
        starts = list_numbers(found.offsets[lists]) * rows
        keys = starts + indices[entries]
        if distances is None:
            # Narrow keys are sorted twice as fast.
            keys = keys.astype(np.uint32) if starts[-1] + rows < 2**32 else keys
            keys.sort()
            np.subtract(keys, starts, out=indices[entries])
        else:
            order = keys.argsort()
            indices[entries] = indices[entries][order]
            distances[entries] = distances[entries][order]


def split(entries: HostArray, offsets: HostArray, as_lists: bool = False) -> HostArray:
    """Cuts `entries` at `offsets`. Returns the slices, or lists of them, as an object array."""
    bounds = offsets.tolist()
    parts: Any = map(entries.__getitem__, map(slice, bounds, bounds[1:]))
    return np.fromiter(
        map(np.ndarray.tolist, parts) if as_lists else parts, object, len(bounds) - 1
    )


def _means_index_is_lost(failure: Error) -> bool:
    """Whether its server has restarted or gone away, or its lease has run out."""
    # A deadline that passes between tries has the last one's failure as its cause.
    for error in failure, failure.__cause__:
        if isinstance(error, UnavailableError):
            return error.advice != "later"
    return isinstance(failure, (FailedPreconditionError, NotFoundError))


class FittedPoints:
    """Points that nobody changes, with an index on the server for each set of options in use.

    An index is built again after its server has restarted or gone away, a fork or unpickling.
    """

    def __init__(
        self,
        points: HostArray,
        columns: tuple[str, ...],
        target: str | Client | None,
        device: str | None,
    ) -> None:
        self.points = points
        self.columns = columns
        self.target = target
        self.device = device
        self.indexes: dict[IndexOptions, Index] = {}
        self._client: Client | None = None
        self._process = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"indexes": {}, "_client": None}

    def build(self, options: IndexOptions) -> Index:
        self.indexes[options] = index = self._connected().create_index(
            self.points, options=options, columns=self.columns, **self._call()
        )
        return index

    def ask(
        self, search: Callable[..., T], options: IndexOptions, *arguments: Any, **keywords: Any
    ) -> T:
        """Calls `search`, a method of Client, on the index that has these options."""
        client = self._connected()
        keywords |= self._call()
        if index := self.indexes.get(options):
            try:
                return search(client, index, *arguments, **keywords)
            except Error as failure:
                if not _means_index_is_lost(failure):
                    raise
        return search(client, self.build(options), *arguments, **keywords)

    def _call(self) -> CallOptions:
        return {} if self.device is None else {"device": self.device}

    def _connected(self) -> Client:
        if self._client is None or self._process != os.getpid():
            target = self.target
            client = target._for_this_process() if isinstance(target, Client) else Client(target)
            self.indexes, self._client, self._process = {}, client, os.getpid()
        return self._client
