"""Reads an index's rows, by id or all in order. However many there are, one generation answers."""

from __future__ import annotations

from collections.abc import Generator, Iterator

import numpy as np

from . import _policy
from ._attributes import decode_attributes
from ._errors import ResourceExhaustedError
from ._exchange import Exchange
from ._generations import restart_if_collected
from ._ids import HostIds, ids_field
from ._options import Call
from ._results import Rows
from ._series import Series, decode_series
from ._session import Session
from ._values import ArrayOwner
from ._wire import DTYPES, HostArray, Message, Spec, pb


def _points(rows: Message) -> HostArray:
    return Spec.read(rows.points).view(np.frombuffer(rows.points.data, np.uint8)).copy()


def _get_in_batches(
    owner: ArrayOwner, session: Session, call: Call, request: Message, ids: HostIds
) -> Iterator[Message]:
    """The responses. Rows may be of any size, so each batch is sized by the one before it."""

    def attempt(batch: HostIds) -> Message:
        inputs = {f"ids.{field}": value for field, value in ids_field(batch, "ids").items()}
        exchange = Exchange(owner, session, call, list(inputs.values()), False, request.name)
        return exchange.ask("GetRows", request, inputs)

    start, count, most = 0, _policy.FIRST_GET_ROWS, len(ids)
    while True:
        batch = ids[start : start + count]
        try:
            response = session.retry(call, attempt, batch)
        except ResourceExhaustedError:
            if len(batch) < 2:
                raise
            count = most = len(batch) // 2
            continue
        yield response
        start += len(batch)
        if start == len(ids):
            return
        request.freshness.CopyFrom(pb.Freshness(at_generation=response.generation))
        count = min(max(len(batch) * _policy.GET_BYTES // response.ByteSize(), 1), most)


def _get_once(
    owner: ArrayOwner, session: Session, call: Call, request: Message, ids: HostIds
) -> Rows:
    sent = pb.GetRowsRequest(ids={})
    sent.MergeFrom(session.generations.including_own_changes(request, request.name))
    found, points, tables = [], [], []
    for response in _get_in_batches(owner, session, call, sent, ids):
        found.append(np.array(response.found[:], np.bool_))
        points.append(_points(response.rows))
        tables.append(decode_attributes(response.rows.attributes, len(response.found)))
    asked = np.array([i.decode() for i in ids.values], object) if isinstance(ids, Series) else ids
    return Rows(
        np.concatenate(points),
        asked.copy(),
        {name: np.concatenate([table[name] for table in tables]) for name in tables[0]},
        found=np.concatenate(found),
        generation=response.generation,
    )


def get_rows(
    owner: ArrayOwner, session: Session, call: Call, request: Message, ids: HostIds
) -> Rows:
    return restart_if_collected(request, lambda: _get_once(owner, session, call, request, ids))


class Scan(Iterator[Rows]):
    """The batches of a ScanRows call. A stream that breaks off is taken up where it was.

    An index with no rows gives one empty batch, which still has its type and dimensions.
    """

    def __init__(self, held: object, session: Session, call: Call, request: Message) -> None:
        """`held` refers to the Client and the Index, so that they live as long as the scan."""
        self._held = held
        self._session = session
        self._call = call
        self._request = session.generations.including_own_changes(request, request.name)
        self._stream: Generator[bytes, None, None] | None = None
        self._index: Message = None
        # How many rows the caller has had, and how many the present stream has brought. A new
        # stream starts from the first row again, and those that the caller has had are skipped.
        self._given = self._received = 0
        # The first is read now, so that the call itself fails or fixes the generation.
        self._first: Rows | None = session.retry(call, self._try_next) or self._no_rows()
        self._has_ended = not self._given

    def __next__(self) -> Rows:
        rows, self._first = self._first, None
        if rows is None and not self._has_ended:
            rows = self._session.retry(self._call, self._try_next)
        if rows is None:
            self._has_ended = True
            raise StopIteration
        return rows

    def close(self) -> None:
        """Ends the server's work early. Dropping the iterator does so too."""
        self._first, self._has_ended = None, True
        if self._stream is not None:
            self._stream.close()

    def _try_next(self) -> Rows | None:
        if self._stream is None:
            connection = self._session.connection_for(self._request.name, self._call)
            self._stream = connection.receive("ScanRows", self._request, self._call)
            self._received = 0
        try:
            for encoded in self._stream:
                if (rows := self._new_rows(pb.ScanRowsResponse.FromString(encoded))) is not None:
                    return rows
        except BaseException:
            self._stream = None
            if self._index is not None:
                exactly = pb.Freshness(at_generation=self._index.generation)
                self._request.freshness.CopyFrom(exactly)
            raise
        return None

    def _new_rows(self, response: Message) -> Rows | None:
        if response.HasField("index"):
            self._index = response.index
        count = response.rows.points.shape[0] if response.rows.points.shape else 0
        self._received += count
        if self._received <= self._given:
            return None
        new, self._given = slice(self._given - self._received, None), self._received
        ids, table = response.rows.ids, decode_attributes(response.rows.attributes, count)
        keys = decode_series(ids, count) if ids.strings else np.array(ids.integers[:], np.int64)
        attributes = {name: values[new] for name, values in table.items()}
        return self._rows(_points(response.rows)[new], keys[new], attributes)

    def _no_rows(self) -> Rows:
        index = self._index
        points = np.empty((0, index.dimensions), DTYPES[index.dtype])
        attributes = {name: np.empty(0, object) for name in sorted(index.attribute_types)}
        return self._rows(points, np.empty(0, object if index.has_string_ids else "i8"), attributes)

    def _rows(self, points: HostArray, ids: HostArray, attributes: dict[str, HostArray]) -> Rows:
        index = self._index
        return Rows(points, ids, attributes, tuple(index.columns), generation=index.generation)
