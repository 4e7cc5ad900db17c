"""The calls of a Client that make, change, read and delete indexes."""

from __future__ import annotations

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, cast

from . import _changes, _new_rows, _rows
from ._arrays import truth
from ._ids import host_ids, id_set
from ._index_messages import condition, name_of, read_index
from ._options import Call, CallOptions, IndexOptions, encode_index_options
from ._records import Execution
from ._results import Rows
from ._selection import freshness
from ._session import Session
from ._steps import Columns
from ._values import ArrayOwner, Index, Input
from ._where import Where, encode_where
from ._wire import Message, is_handle, pb

if TYPE_CHECKING:
    from typing_extensions import Unpack

_INDEXES_PER_PAGE = 1000


def _described(index: Message, asked: str | Index, **outcome: Any) -> Index:
    """Decodes `index`. If `asked` holds the lease of an unnamed index, the result shares it."""
    if isinstance(asked, Index):
        outcome |= {"_lease": asked._lease, "_client": asked._client}
    return dataclasses.replace(read_index(index), **outcome)


class IndexCalls(abc.ABC):
    """Each change is atomic and applied once, and this client's later reads see it.

    With `if_generation`, a change raises AbortedError unless the index is at that generation. With
    `min_generation` or `at_generation`, a read is answered by at least or exactly that one.
    """

    _session: Session

    @abc.abstractmethod
    def _start(self, method: str, call: CallOptions) -> Call: ...

    @abc.abstractmethod
    def _record(self, response: Message) -> Execution: ...

    @property
    def _owner(self) -> ArrayOwner:
        return cast(ArrayOwner, self)

    def create_index(
        self,
        points: Input,
        name: str = "",
        *,
        options: IndexOptions | None = None,
        ids: Input | None = None,
        attributes: object = None,
        columns: Columns = None,
        replace: bool = False,
        if_generation: int | None = None,
        **call: Unpack[CallOptions],
    ) -> Index:
        """Prepares `points`, of shape `[n, d]`, for searches. It is made whole or not at all.

        Args:
            points: an array or Rows, or an iterator of batches of either, which is read once.
            name: stores the index durably. Without one, it lives as long as the result.
            ids: integers or strings that name the rows. With batches, all of them or an iterator.
            attributes: a dict of columns, a frame or a list of dicts. With batches, as `ids`.
            columns: a name for each coordinate, by default those of a table of points.
            replace: take the place of an index that has the name.
            if_generation: that index's generation, where 0 means that there is none.
        """
        settings = self._start("create_index", call)
        request = pb.CreateIndexRequest(
            name=name_of(name),
            options=encode_index_options(options),
            replace=truth(replace, "replace"),
            change=condition(if_generation),
        )
        rows, request.columns[:] = _new_rows.read(points, ids, attributes, columns)
        response = _changes.write_rows(self._owner, self._session, settings, request, rows)
        execution = self._record(response) if response.HasField("execution") else None
        index = dataclasses.replace(read_index(response.index), execution=execution)
        if not is_handle(index.name):
            return index
        lease = self._session.leases.hold(index.name, response.index.lease_seconds)
        return dataclasses.replace(index, _lease=lease, _client=self)

    def upsert(
        self,
        name: str | Index,
        points: Input,
        ids: Input | None = None,
        attributes: object = None,
        *,
        columns: Columns = None,
        if_generation: int | None = None,
        **call: Unpack[CallOptions],
    ) -> Index:
        """Adds rows, in place of all that have their ids. They are given as to `create_index`.

        Without ids, an index that has none numbers them from the result's `first_number`.
        """
        settings = self._start("upsert", call)
        request = pb.UpsertRequest(name=name_of(name), change=condition(if_generation))
        if not request.name:
            raise ValueError("the index's name is empty")
        rows, request.columns[:] = _new_rows.read(points, ids, attributes, columns)
        done = _changes.write_rows(self._owner, self._session, settings, request, rows)
        return _described(
            done.index, name, replaced_rows=done.replaced_rows, first_number=done.first_number
        )

    def delete_rows(
        self,
        name: str | Index,
        ids: Input | None = None,
        *,
        where: Where | None = None,
        if_generation: int | None = None,
        **call: Unpack[CallOptions],
    ) -> Index:
        """Deletes the rows that have `ids`, or that meet `where`. An absent id is no error."""
        settings = self._start("delete_rows", call)
        if (ids is None) == (where is None):
            raise ValueError("give either ids or where")
        request = pb.DeleteRowsRequest(name=name_of(name), change=condition(if_generation))
        inputs = {}
        if where is None:
            request.ids.SetInParent()
            inputs = {f"ids.{field}": value for field, value in id_set(ids, "ids").items()}
        else:
            request.where = encode_where(where)
        done = _changes.delete_rows(self._owner, self._session, settings, request, inputs)
        return _described(done.index, name, deleted_rows=done.deleted_rows)

    def get_rows(
        self,
        name: str | Index,
        ids: Input,
        *,
        min_generation: int | None = None,
        at_generation: int | None = None,
        **call: Unpack[CallOptions],
    ) -> Rows:
        """For each id, the last row that has it. The result's `found` says whether any does."""
        settings = self._start("get_rows", call)
        request = pb.GetRowsRequest(
            name=name_of(name), freshness=freshness(min_generation, at_generation)
        )
        return _rows.get_rows(self._owner, self._session, settings, request, host_ids(ids, "ids"))

    def scan_rows(
        self,
        name: str | Index,
        *,
        where: Where | None = None,
        min_generation: int | None = None,
        at_generation: int | None = None,
        **call: Unpack[CallOptions],
    ) -> _rows.Scan:
        """An iterator of Rows: all that one generation has, in the order of writing.

        `timeout` covers the whole iteration.
        """
        settings = self._start("scan_rows", call)
        request = pb.ScanRowsRequest(
            name=name_of(name),
            freshness=freshness(min_generation, at_generation),
            where=None if where is None else encode_where(where),
        )
        return _rows.Scan((self, name), self._session, settings, request)

    def get_index(
        self,
        name: str | Index,
        *,
        min_generation: int | None = None,
        at_generation: int | None = None,
        **call: Unpack[CallOptions],
    ) -> Index:
        """Its rows, generation, options and attribute types, where it resides and its cost."""
        settings = self._start("get_index", call)
        request = pb.GetIndexRequest(
            name=name_of(name), freshness=freshness(min_generation, at_generation)
        )
        request = self._session.generations.including_own_changes(request, request.name)
        return _described(
            self._session.ask("GetIndex", request, settings, request.name).index, name
        )

    def delete_index(
        self, name: str | Index, *, if_generation: int | None = None, **call: Unpack[CallOptions]
    ) -> None:
        """Deletes a named index, or frees an unnamed one."""
        request = pb.DeleteIndexRequest(name=name_of(name), change=condition(if_generation))
        _changes.delete_index(self._session, self._start("delete_index", call), request)

    def list_indexes(self, prefix: str = "", **call: Unpack[CallOptions]) -> list[Index]:
        """Every named index whose name starts with `prefix`, by name."""
        options, indexes = self._start("list_indexes", call), []
        request = pb.ListIndexesRequest(prefix=prefix, page_size=_INDEXES_PER_PAGE)
        while True:
            page = self._session.ask("ListIndexes", request, options)
            indexes += [read_index(index) for index in page.indexes]
            if not page.next_page_token:
                return indexes
            request.page_token = page.next_page_token
