"""The arguments that every search takes: which rows, of which generation, and what to fetch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Set, ValuesView
from typing import Any, TypeAlias

import numpy as np

from ._arrays import whole_number
from ._attributes import decode_attributes
from ._errors import ConversionError
from ._ids import id_set
from ._series import decode_series
from ._values import Input, Operand
from ._where import Where, encode_where
from ._wire import HostArray, Message, pb

# The names of attributes, or True for all.
Fetch: TypeAlias = Iterable[str] | bool | None

_GENERATIONS = range(2**64)
_PYTHON_CONTAINERS = (list, tuple, range, Set, ValuesView, Iterator)


def freshness(min_generation: int | None, at_generation: int | None) -> Message:
    """The `freshness` field of a request, or None for the default."""
    if at_generation is None:
        if min_generation is None:
            return None
        least = whole_number(min_generation, "min_generation", _GENERATIONS)
        return pb.Freshness(min_generation=least)
    if min_generation is not None:
        raise ValueError("give min_generation or at_generation, not both")
    # To the server, 0 would mean any generation.
    exact = whole_number(at_generation, "at_generation", _GENERATIONS[1:])
    return pb.Freshness(at_generation=exact)


def _names(fetch: Iterable[str]) -> list[str]:
    names = [fetch] if isinstance(fetch, str) else list(fetch)
    if not all(isinstance(name, str) for name in names):
        raise ConversionError(f"fetch is {names!r}; it must be the names of attributes, or True")
    return list(dict.fromkeys(names))


class Selection:
    """Writes the fields `filter`, `fetch`, `fetch_all` and `freshness` of a search's request.

    Its arguments are copied when it is made. Only arrays of ids are read again at each use, so that
    they can be refilled between the runs of a Pipeline.
    """

    def __init__(
        self,
        where: Where | None = None,
        allow_ids: Input | None = None,
        deny_ids: Input | None = None,
        fetch: Fetch = None,
        min_generation: int | None = None,
        at_generation: int | None = None,
    ) -> None:
        # The request's fields that are set, apart from the ids.
        self._fields: dict[str, Any] = {}
        if fetch is True:
            self._fields["fetch_all"] = True
        elif fetch is not None and fetch is not False:
            self._fields["fetch"] = _names(fetch)
        if where is not None:
            self._fields["filter"] = pb.Filter(where=encode_where(where))
        if min_generation is not None or at_generation is not None:
            self._fields["freshness"] = freshness(min_generation, at_generation)
        self._id_lists: dict[str, dict[str, Operand]] = {}
        self.id_arrays: dict[str, Input] = {}
        if allow_ids is not None:
            self._add_ids("allow_ids", allow_ids)
        if deny_ids is not None:
            self._add_ids("deny_ids", deny_ids)

    def _add_ids(self, name: str, ids: Input) -> None:
        if isinstance(ids, _PYTHON_CONTAINERS):
            self._id_lists[name] = id_set(ids, name)
        else:
            self.id_arrays[name] = ids

    def __deepcopy__(self, _memo: object) -> Selection:
        return self

    def write(self, request: Message, inputs: dict[str, Operand]) -> None:
        """Fills in the request, and adds the ids to `inputs` under their fields' paths."""
        if self._fields:
            request.MergeFrom(type(request)(**self._fields))
        if not (self._id_lists or self.id_arrays):
            return
        arrays = {name: id_set(ids, name) for name, ids in self.id_arrays.items()}
        for name, fields in (self._id_lists | arrays).items():
            # An empty list allows no row, so it must be there.
            getattr(request.filter, name).SetInParent()
            inputs |= {f"filter.{name}.{field}": ids for field, ids in fields.items()}

    def read(
        self, response: Message, shape: tuple[int, ...]
    ) -> tuple[dict[str, HostArray], HostArray | None]:
        """The attributes and any string ids of a response, for neighbours of this shape."""
        if not (self._fields or response.HasField("ids")):
            return {}, None
        places = math.prod(shape)
        # A name that the index does not have is missing in every row.
        attributes = {name: np.full(shape, None) for name in self._fields.get("fetch", ())}
        for name, values in decode_attributes(response.attributes, places).items():
            attributes[name] = values.reshape(shape)
        if not response.HasField("ids"):
            return attributes, None
        return attributes, decode_series(response.ids, places).reshape(shape)
