"""Sends changes to indexes so that each is applied once, however often it is tried.

Each function takes a request with what the user chose, such as `name`, `options` and
`change.if_generation`. It adds the arrays, the call's options and the request id, and notes the
generation that the change made.
"""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from . import _policy, _transfer
from ._connection import Connection
from ._errors import ResourceExhaustedError
from ._exchange import Exchange
from ._new_rows import Batch, NewRows
from ._options import Call
from ._replicas import server_id_of
from ._session import Session
from ._values import ArrayOwner, Operand, host_tensor
from ._wire import HostTensor, Message, Parts, copy_of, embed, pb


class _Change:
    """Gives every try of a change the same request id, so that the server applies it only once."""

    def __init__(self, session: Session, request: Message) -> None:
        self._session = session
        self._request = request
        self._id = uuid.uuid4().hex
        self._first_try = time.time()
        self._generation_before = session.generations.min_generation(request.name)

    def next_try(self) -> Message:
        """A copy of the request, with the id and the time since the first try."""
        request = copy_of(self._request)
        request.change.request_id = self._id
        # The wall clock, unlike the monotonic one, counts the time that a machine was suspended.
        request.change.age_seconds = max(time.time() - self._first_try, 0)
        return request

    def record_generation(self, generation: int) -> None:
        """Notes the generation that the change made, so that the client's later reads see it."""
        if self._request.name:
            self._session.generations.note(self._request.name, generation, self._generation_before)


def _encode_batches(batches: Iterable[Batch], chunk_bytes: int) -> Iterator[bytes]:
    """The UploadRequests that follow the header of an open-ended upload."""
    # Once any row has labels, the messages of labels must cover every row.
    rows_without_labels, has_labels = 0, False
    for points, ids, labels in batches:
        for field, tensor in ("data", points), ("ids", ids):
            if tensor is not None and tensor.array.size:
                for block in _transfer.blocks(tensor.array, chunk_bytes):
                    raw = np.ascontiguousarray(block, tensor.spec.dtype).reshape(-1).view(np.uint8)
                    yield b"".join(embed(pb.UploadRequest, field, [raw]))
        has_labels = has_labels or bool(labels)
        rows_without_labels += 0 if labels else len(points.array)
        if has_labels and rows_without_labels:
            yield pb.UploadRequest(labels={"rows": rows_without_labels}).SerializeToString()
            rows_without_labels = 0
        for piece in labels.pieces(chunk_bytes) if labels else ():
            message = pb.UploadRequest(labels={"rows": piece.rows})
            piece.write(message.labels)
            yield message.SerializeToString()


class _Replay:
    """Encodes batches as messages, and keeps the first few so that they can be sent again.

    The caller's iterator gives each batch only once. Without the copies, not even an upload that a
    busy server refuses at its start could be retried.
    """

    def __init__(self, batches: Iterator[Batch], call: Call) -> None:
        self._batches = batches
        self._call = call
        self._source: Iterator[bytes] | None = None
        self._kept: list[bytes] = []
        self._bytes = 0

    def from_start(self, chunk_bytes: int) -> Iterator[bytes]:
        self._source = self._source or _encode_batches(self._batches, chunk_bytes)
        yield from self._kept
        while True:
            # If the caller's iterator raises, this stays False: it cannot be asked again.
            self._call.repeatable = False
            message = next(self._source, None)
            self._bytes += len(message or b"")
            self._call.repeatable = self._bytes <= _policy.REPLAY_BYTES
            if message is None:
                return
            if self._call.repeatable:
                self._kept.append(message)
            else:
                self._kept.clear()
            yield message


class _RowWriter:
    """Sends a CreateIndexRequest or an UpsertRequest with its rows, in the way that suits them."""

    def __init__(self, owner: ArrayOwner, session: Session, call: Call, request: Message) -> None:
        self._owner = owner
        self._session = session
        self._call = call
        self._name = request.name
        self._creates = isinstance(request, pb.CreateIndexRequest)
        request.device = call.device
        if self._creates:
            request.lease_seconds = call.lease
        self.change = _Change(session, request)

    def try_whole(self, rows: NewRows) -> Message:
        points, ids, labels = rows
        operands = [points] if ids is None else [points, ids]
        exchange = Exchange(
            self._owner, self._session, self._call, operands, not self._name, self._name
        )
        if not exchange.reserve_for_labels(labels.nbytes):
            keys = None if ids is None else _on_host(ids, "ids")
            return self.try_batches(Batch(_on_host(points, "points"), keys, labels), None)
        sent = self.change.next_try()
        labels.write(sent)
        if ids is not None:
            sent.ids.MergeFromString(b"".join(exchange.encode(ids)))
        placed = self._place_points(exchange, points)
        if isinstance(placed, HostTensor):
            return self._stream(exchange, sent, placed)
        method = "CreateIndex" if self._creates else "Upsert"
        parts = [*embed(type(sent), "points", placed), sent.SerializeToString()]
        try:
            response = exchange.connection.unary(method, b"".join(parts), self._call)
        except ResourceExhaustedError:
            # The points' temporary handle may take the room that the rest of the index needs.
            if not isinstance(points, HostTensor) or not exchange.release_upload(points):
                raise
            return self._stream(exchange, sent, points)
        return self._note_owner(response, exchange.connection)

    def try_batches(self, first: Batch, replay: _Replay | None) -> Message:
        """One open-ended upload, of all that `replay` has, or else of `first` alone."""
        session, call = self._session, self._call
        if not self._name:
            # An unnamed index belongs with the client's other handles.
            replica = session.home(call)
            connection = replica.connection
        else:
            # Replicas have the same limits, so any can say what a message may hold.
            replica, connection = (
                session.replicas.pick(call),
                session.connection_for(self._name, call),
            )
        chunk_bytes = _transfer.Transfer(session, replica, call).chunk_bytes
        spec = first.points.spec._replace(shape=(0, *first.points.spec.shape[1:]))
        start = _transfer.announce(
            spec, call, open_ended=True, **self._header_field(self.change.next_try())
        )
        # The call must announce its largest message. One row's labels are never split between
        # messages, and later batches have not been read yet, so a generous size is set aside.
        limit = replica.capabilities(call).max_message_bytes - _transfer.FRAMING_BYTES
        unseen = min(_policy.LABEL_MESSAGE_BYTES, limit) if replay else 0
        largest = max(start.ByteSize(), chunk_bytes, first.labels.longest_row_bytes, unseen)
        rest = replay.from_start(chunk_bytes) if replay else _encode_batches([first], chunk_bytes)
        response = connection.upload_from_this_thread(
            itertools.chain([start.SerializeToString()], rest),
            largest + _transfer.FRAMING_BYTES,
            call,
        )
        return self._uploaded(response, connection)

    def _place_points(self, exchange: Exchange, points: Operand) -> Parts | HostTensor:
        """Encodes the points as a Value, or returns them unchanged if they must be streamed."""
        if not isinstance(points, HostTensor) or self._call.transport == "shared":
            return exchange.encode(points)
        if not exchange.needs_one_stream(points):
            # If the server has no memory for them, a stream can still take them to its disk.
            with suppress(ResourceExhaustedError):
                return exchange.encode(points)
        return points

    def _stream(self, exchange: Exchange, sent: Message, points: HostTensor) -> Message:
        start = _transfer.announce(points.spec, self._call, **self._header_field(sent))
        transfer = exchange.transfer(points.array.nbytes)
        response = transfer.stream(start, points.array, exchange.connection)
        return self._uploaded(response, exchange.connection)

    def _header_field(self, sent: Message) -> dict[str, Message]:
        """The field of an upload's header that says what becomes of its rows."""
        return {"create_index" if self._creates else "upsert": sent}

    def _uploaded(self, response: Message, via: Connection) -> Message:
        if not self._creates:
            return response.upsert
        return self._note_owner(pb.CreateIndexResponse(index=response.index), via)

    def _note_owner(self, response: Message, via: Connection) -> Message:
        """Lets the lease of an unnamed index find the replica that has it."""
        if server_id := server_id_of(response.index.name):
            self._session.replicas.register(server_id, via)
        return response


def _on_host(source: Operand, name: str) -> HostTensor:
    return source if isinstance(source, HostTensor) else host_tensor(source, name)


def write_rows(
    owner: ArrayOwner,
    session: Session,
    call: Call,
    request: Message,
    rows: NewRows | Iterator[Batch],
) -> Message:
    """Returns the response to a CreateIndexRequest or an UpsertRequest.

    Batches, of which there must be one at least, are read once, on this thread, and may refill the
    same arrays. If their source raises, nothing changes and the exception comes out. A failure is
    retried only while everything sent so far can be sent again.
    """
    writer = _RowWriter(owner, session, call, request)
    if isinstance(rows, NewRows):
        response = session.retry(call, writer.try_whole, rows)
    else:
        first = next(rows)
        replay = _Replay(itertools.chain([first], rows), call)
        response = session.retry(call, writer.try_batches, first, replay)
    writer.change.record_generation(response.index.generation)
    return response


def delete_rows(
    owner: ArrayOwner, session: Session, call: Call, request: Message, inputs: Mapping[str, Operand]
) -> Message:
    """`inputs` are the values that the request lacks, by the paths of their fields."""
    change = _Change(session, request)

    def attempt() -> Message:
        exchange = Exchange(owner, session, call, list(inputs.values()), False, request.name)
        return exchange.ask("DeleteRows", change.next_try(), inputs)

    response = session.retry(call, attempt)
    change.record_generation(response.index.generation)
    return response


def delete_index(session: Session, call: Call, request: Message) -> None:
    """Deletes a named index, or frees an unnamed one."""
    change = _Change(session, request)

    def attempt() -> Message:
        connection = session.connection_for(request.name, call)
        return connection.unary("DeleteIndex", change.next_try(), call)

    change.record_generation(session.retry(call, attempt).generation)
