"""Sends changes to indexes so that each is applied once, however often it is tried.

Each function takes a request with what the user chose, such as `name`, `options` and
`change.if_generation`. It adds the arrays, the call's options and the request id.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from . import _policy, _transfer
from ._connection import Connection
from ._errors import ResourceExhaustedError
from ._exchange import Exchange
from ._options import Call
from ._replicas import server_id_of
from ._session import Session
from ._values import ArrayOwner, Operand
from ._wire import HostTensor, Message, Parts, embed, pb

# Points of shape [n, d], and either None or their ids, as int64 [n].
Batch: TypeAlias = tuple[HostTensor, HostTensor | None]


class _Change:
    """One request id for all tries of a request."""

    def __init__(self, request: Message) -> None:
        self._request = request
        self._id = uuid.uuid4().hex
        self._first_try = time.time()

    def next_try(self) -> Message:
        """A copy of the request, with the id and the time since the first try."""
        request = type(self._request)()
        request.CopyFrom(self._request)
        request.change.request_id = self._id
        # The wall clock, unlike the monotonic one, counts the time that a machine was suspended.
        request.change.age_seconds = max(time.time() - self._first_try, 0)
        return request


def _creation(request: Message, call: Call) -> _Change:
    request.device, request.lease_seconds = call.device, call.lease
    return _Change(request)


def _note_owner(session: Session, index: Message, via: Connection) -> None:
    """Lets the lease of an unnamed index find the replica that has it."""
    if server_id := server_id_of(index.name):
        session.replicas.meet(server_id, via)


def _place_points(exchange: Exchange, call: Call, points: Operand) -> Parts | HostTensor:
    """The points as a Value, or as they are if they must go in the stream that makes the index."""
    if not isinstance(points, HostTensor) or call.transport == "shared":
        return exchange.encode(points)
    if not exchange.needs_one_stream(points):
        # If no memory of the server's can hold them, that stream still takes them to its disk.
        with suppress(ResourceExhaustedError):
            return exchange.encode(points)
    return points


def _create_by_stream(exchange: Exchange, call: Call, sent: Message, points: HostTensor) -> Message:
    start = _transfer.announce(points.spec, call, create_index=sent)
    transfer = exchange.transfer(points.array.nbytes)
    index = transfer.stream(start, points.array, exchange.connection).index
    return pb.CreateIndexResponse(index=index)


def create_index(
    owner: ArrayOwner,
    session: Session,
    call: Call,
    request: Message,
    points: Operand,
    ids: Operand | None,
) -> Message:
    """Returns a CreateIndexResponse. It has no `execution` if the points went in one stream."""
    change = _creation(request, call)

    operands = [points] if ids is None else [points, ids]

    def attempt() -> Message:
        exchange = Exchange(owner, session, call, operands, keep=not request.name)
        sent = change.next_try()
        if ids is not None:
            sent.ids.MergeFromString(b"".join(exchange.encode(ids)))
        placed = _place_points(exchange, call, points)
        if isinstance(placed, HostTensor):
            response = _create_by_stream(exchange, call, sent, placed)
        else:
            parts = embed(pb.CreateIndexRequest, "points", placed)
            try:
                response = exchange.send("CreateIndex", sent, parts)
            except ResourceExhaustedError:
                # The points' temporary handle may take the room that the rest of the index needs.
                if not isinstance(points, HostTensor) or not exchange.release_upload(points):
                    raise
                response = _create_by_stream(exchange, call, sent, points)
        _note_owner(session, response.index, exchange.connection)
        return response

    return session.retry(call, attempt)


def _check_batch(number: int, batch: Batch, first: Batch) -> None:
    (points, _), ids = batch
    expected = first[0].spec
    if len(points.shape) != 2:
        raise ValueError(f"batch {number} has shape {points.shape}; it must be [rows, dimensions]")
    if points._replace(shape=points.shape[1:]) != expected._replace(shape=expected.shape[1:]):
        raise ValueError(
            f"batch {number} is {points.dtype} {points.shape} and the first is {expected.dtype} "
            f"{expected.shape}; all must have one type and one number of dimensions"
        )
    if (ids is None) != (first[1] is None):
        raise ValueError(f"only one of batch {number} and the first has ids; all must, or none")
    if ids is not None and (ids.spec.dtype != np.int64 or ids.spec.shape != points.shape[:1]):
        raise ValueError(
            f"the ids of batch {number} are {ids.spec.dtype} {ids.spec.shape}; "
            f"they must be int64 {points.shape[:1]}, one for each row"
        )


def _encode_batches(first: Batch, rest: Iterator[Batch], chunk_bytes: int) -> Iterator[bytes]:
    """The UploadRequests that follow the header."""
    batch: Batch | None = first
    number = 0
    while batch is not None:
        _check_batch(number, batch, first)
        for field, tensor in zip(("data", "ids"), batch, strict=True):
            if tensor is not None and tensor.array.size:
                for block in _transfer.blocks(tensor.array, chunk_bytes):
                    raw = np.ascontiguousarray(block, tensor.spec.dtype).reshape(-1).view(np.uint8)
                    yield b"".join(embed(pb.UploadRequest, field, [raw]))
        batch, number = next(rest, None), number + 1


class _Replay:
    """The messages of batches, whose source gives each only once. The first few are kept.

    So an upload that fails early, as one that the server refuses does, can start again.
    """

    def __init__(self, first: Batch, rest: Iterator[Batch], call: Call) -> None:
        self._batches = first, rest
        self._call = call
        self._source: Iterator[bytes] | None = None
        self._kept: list[bytes] = []
        self._bytes = 0

    def from_start(self, header: bytes, chunk_bytes: int) -> Iterator[bytes]:
        self._source = self._source or _encode_batches(*self._batches, chunk_bytes)
        yield header
        yield from self._kept
        while True:
            # A source that raises cannot go on.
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


def create_index_from_batches(
    session: Session, call: Call, request: Message, batches: Iterator[Batch]
) -> Message:
    """Makes an index of all the batches in one open-ended upload, and returns its Index message.

    `batches` is read once, on this thread, and may refill the same arrays for each batch. If it
    raises, no index is made and the exception comes out. There must be at least one batch, which
    may have no rows. A failure is retried only while everything sent so far can be sent again.
    """
    first = next(batches, None)
    if first is None:
        raise ValueError("there are no batches; for an empty index give points of shape [0, d]")
    _check_batch(0, first, first)
    spec = first[0].spec._replace(shape=(0, first[0].spec.shape[1]))
    change, replay = _creation(request, call), _Replay(first, batches, call)

    def attempt() -> Message:
        # An unnamed index belongs with the client's other handles.
        replica = session.replicas.pick(call) if request.name else session.home(call)
        connection = session.connection if request.name else replica.connection
        chunk_bytes = _transfer.Transfer(session, replica, call).chunk_bytes
        start = _transfer.announce(spec, call, create_index=change.next_try(), open_ended=True)
        largest = max(start.ByteSize(), chunk_bytes + _transfer.FRAMING_BYTES)
        messages = replay.from_start(start.SerializeToString(), chunk_bytes)
        index = connection.upload_from_this_thread(messages, largest, call).index
        _note_owner(session, index, connection)
        return index

    return session.retry(call, attempt)


def delete_index(session: Session, call: Call, request: Message) -> None:
    """Deletes a named index, or frees an unnamed one."""
    change = _Change(request)

    def attempt() -> None:
        session.connection_for(request.name, call).unary("DeleteIndex", change.next_try(), call)

    session.retry(call, attempt)
