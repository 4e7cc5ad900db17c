"""Sends changes to indexes so that each is applied once, however often it is tried.

Each function takes a request with what the user chose, such as `name`, `options` and
`change.if_generation`. It adds the arrays, the call's options and the request id.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from . import _transfer
from ._connection import BALANCED, DIRECT
from ._errors import UnavailableError
from ._exchange import Exchange
from ._options import Call
from ._session import Session
from ._values import ArrayOwner, Operand
from ._wire import HostTensor, Message, embed, pb

# Points of shape [n, d], and either None or their ids, as int64 [n].
Batch: TypeAlias = tuple[HostTensor, HostTensor | None]

# An upload of batches can be tried again until it has sent this much.
_REPLAY_BYTES = 16 << 20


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

    def attempt() -> Message:
        exchange, request = Exchange(owner, session, call), change.next_try()
        if ids is not None:
            request.ids.MergeFromString(b"".join(exchange.encode(ids)))
        if isinstance(points, HostTensor) and exchange.needs_one_stream(points):
            index = _transfer.upload_as_index(session, points, request, call)
            return pb.CreateIndexResponse(index=index)
        parts = embed(pb.CreateIndexRequest, "points", exchange.encode(points))
        if not request.name:
            exchange.route = DIRECT
        return exchange.send("CreateIndex", request, parts)

    return session.with_fallback(call, attempt)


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
    """Messages from a source that gives each only once. The first few can be sent again."""

    def __init__(self, source: Iterator[bytes]) -> None:
        self._source = source
        self._kept: list[bytes] = []
        self._bytes = 0
        # False once a message has been forgotten, or the source has failed.
        self.can_restart = True

    def from_start(self, header: bytes) -> Iterator[bytes]:
        yield header
        yield from self._kept
        while True:
            self.can_restart = False
            message = next(self._source, None)
            self._bytes += len(message or b"")
            self.can_restart = self._bytes <= _REPLAY_BYTES
            if message is None:
                return
            if self.can_restart:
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
    change, chunk_bytes = _creation(request, call), _transfer.chunk_bytes(session, call)
    replay = _Replay(_encode_batches(first, batches, chunk_bytes))
    route = BALANCED if request.name else DIRECT

    def attempt() -> Message | UnavailableError:
        start = _transfer.announce(spec, call, create_index=change.next_try(), open_ended=True)
        largest = start.ByteSize() + chunk_bytes + _transfer.FRAMING_BYTES
        messages = replay.from_start(start.SerializeToString())
        try:
            return session.connection.upload_from_this_thread(messages, largest, call, route).index
        except UnavailableError as failure:
            if replay.can_restart:
                raise
            return failure

    outcome = session.connection.retrying(call, attempt)
    if isinstance(outcome, UnavailableError):
        raise outcome
    return outcome


def delete_index(session: Session, call: Call, request: Message) -> None:
    """Deletes a named index, or frees an unnamed one."""
    change, connection = _Change(request), session.connection
    route = DIRECT if request.name.startswith("@") else BALANCED
    connection.retrying(
        call, lambda: connection.unary_once("DeleteIndex", change.next_try(), call, route)
    )
