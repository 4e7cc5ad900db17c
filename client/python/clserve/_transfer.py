"""Moves whole tensors to and from a server.

A large one goes in pieces, several at once: through small regions if the server is on this host,
and otherwise in a stream on each of several connections. No second copy of the whole is made.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterator

import numpy as np

from ._connection import BALANCED, DIRECT
from ._errors import DataLossError, InvalidArgumentError, NotFoundError, UnavailableError
from ._leases import Lease
from ._options import Call
from ._session import SMALL_BYTES, Session
from ._shared_memory import Loan
from ._wire import HostArray, HostTensor, Message, Spec, decode_chunk, encode_upload, pb

# On a host of 16 Xeon cores, a region for the whole tensor is no slower than pieces, which take a
# call each. This bounds the memory that it costs.
_WHOLE_BYTES = 256 << 20
_PIECE_BYTES = 16 << 20
_MIN_STRIPE_BYTES = 4 << 20
_UPLOAD_CHUNK_BYTES = 1 << 20
# What the server sends.
_DOWNLOAD_CHUNK_BYTES = 2 << 20
FRAMING_BYTES = 16
# One thread copies at a quarter of the speed that the memory allows.
_COPY_THREADS = min(8, os.cpu_count() or 1)
_MIN_COPY_BYTES = 2 << 20
# A smaller result is copied out of its region, which is then free for the next call.
_MIN_LENT_RESULT_BYTES = 1 << 20


def blocks(array: HostArray, limit: int) -> Iterator[HostArray]:
    """Views of at most `limit` bytes that cover an array of any strides in row-major order."""
    if array.nbytes <= limit:
        yield array
    elif rows := limit // array[0].nbytes:
        yield from (array[row : row + rows] for row in range(0, len(array), rows))
    else:
        yield from (block for row in array for block in blocks(row, limit))


def _copy(session: Session, to: HostArray, source: HostArray) -> None:
    threads = min(_COPY_THREADS, to.nbytes // _MIN_COPY_BYTES)
    if threads < 2:
        to[...] = source
        return
    limit = math.ceil(to.size / threads) * to.itemsize
    pairs = list(zip(blocks(to, limit), blocks(source, limit), strict=True))
    session.in_parallel(lambda pair, _: np.copyto(*pair), pairs, range(threads))


def share(session: Session, tensor: HostTensor, call: Call) -> tuple[str, int, object] | None:
    """Finds or puts a whole tensor in shared memory: its region, its offset and their keeper."""
    spec, array = tensor
    regions = session.regions_for(array.nbytes, call)
    if regions and array.dtype == spec.dtype and (place := regions.locate(array)):
        return *place, array
    if regions and array.nbytes <= _WHOLE_BYTES and (loan := session.borrow(array.nbytes, call)):
        _copy(session, spec.view(loan.region.raw), array)
        return loan.region.id, 0, loan
    return None


def borrow_for_results(session: Session, size: int, call: Call) -> Loan | None:
    """A region for the server to write in, unless the results are to travel another way."""
    regions = session.regions_for(size, call)
    if regions and (size <= _WHOLE_BYTES or regions.has_room_for_result(size)):
        return session.borrow(size, call)
    return None


def shared_result(session: Session, loan: Loan, spec: Spec, offset: int) -> HostArray:
    """The caller's own array for a result that the server wrote in a region."""
    result = spec.view(np.asarray(loan), offset)
    if result.nbytes >= _MIN_LENT_RESULT_BYTES and loan.pool.has_room_for_result(loan.region.size):
        loan.pool.hold_result(loan)
        return result
    copy = np.empty_like(result)
    _copy(session, copy, result)
    return copy


def _in_pieces(
    session: Session, array: HostArray, call: Call, move: Callable[[int, HostArray, int], None]
) -> None:
    """Calls `move(offset, piece, route)` on each piece, with a thread for each route."""
    if session.borrow(_PIECE_BYTES, call):
        routes, limit = [DIRECT] * _COPY_THREADS, _PIECE_BYTES
    else:
        routes = session.stripe_routes(array.nbytes // _MIN_STRIPE_BYTES, call)
        limit = math.ceil(array.size / len(routes)) * array.itemsize
    views = list(blocks(array.reshape(-1) if array.flags.c_contiguous else array, limit))
    offsets = itertools.accumulate((block.nbytes for block in views), initial=0)
    pieces = list(zip(offsets, views, strict=False))
    session.in_parallel(lambda piece, route: move(*piece, route), pieces, routes)


def _takes_pieces(array: HostArray, call: Call) -> bool:
    return call.direct and array.nbytes >= 2 * _MIN_STRIPE_BYTES


def announce(spec: Spec, call: Call, **fields: object) -> Message:
    header = pb.UploadHeader(device=call.device, lease_seconds=call.lease, **fields)
    return pb.UploadRequest(header=spec.write(header))


def chunk_bytes(session: Session, call: Call) -> int:
    """How much data each message of an upload carries."""
    return min(_UPLOAD_CHUNK_BYTES, session.server(call).max_message_bytes // 2)


def _stream(session: Session, start: Message, array: HostArray, call: Call, route: int) -> Message:
    """One Upload stream, which passes through any balancer."""
    connection, limit = session.connection, _UPLOAD_CHUNK_BYTES
    if array.nbytes >= SMALL_BYTES:
        limit = chunk_bytes(session, call)

    def attempt() -> Message:
        messages = encode_upload(start, blocks(array, limit))
        if array.nbytes <= limit:
            return connection.unary_once("Upload", next(messages), call, route)
        return connection.upload(messages, start.ByteSize() + limit + FRAMING_BYTES, call, route)

    return connection.retrying(call, attempt)


def _hold(session: Session, response: Message) -> Lease:
    return session.leases.hold(response.handle, response.info.lease_seconds)


def _upload_in_stripes(session: Session, tensor: HostTensor, call: Call) -> Lease:
    connection, start = session.connection, announce(tensor.spec, call, striped=True)
    lease = _hold(session, connection.unary_once("Upload", start, call, DIRECT))

    def send(offset: int, piece: HostArray, route: int) -> None:
        stripe = {"handle": lease.handle, "offset": offset, "size": piece.nbytes}
        request = pb.UploadRequest(stripe=stripe)
        try:
            if loan := session.borrow(piece.nbytes, call):
                Spec(tensor.spec.dtype, piece.shape).view(loan.region.raw)[...] = piece
                loan.describe(request.stripe.shared, piece.nbytes)
                connection.unary("Upload", request, call, route)
            else:
                _stream(session, request, piece, call, route)
        except (NotFoundError, InvalidArgumentError) as error:
            # A stripe that is refused can be sent again, but one that breaks off ends the upload.
            raise UnavailableError(f"the upload broke off: {error}") from None

    try:
        _in_pieces(session, tensor.array, call, send)
    except BaseException:
        # The traceback would keep the lease, and so the server's memory.
        session.leases.release_soon(lease.handle)
        raise
    return lease


def upload_unshared(session: Session, tensor: HostTensor, call: Call) -> Lease:
    """For a tensor that `share` has passed over."""
    spec, array = tensor
    if _takes_pieces(array, call):
        return session.connection.retrying(call, _upload_in_stripes, session, tensor, call)
    return _hold(session, _stream(session, announce(spec, call), array, call, DIRECT))


def upload(session: Session, tensor: HostTensor, call: Call) -> Lease:
    shared = share(session, tensor, call)
    if shared is None:
        return upload_unshared(session, tensor, call)
    source = pb.SharedRange(region=shared[0], offset=shared[1], size=tensor.spec.nbytes)
    start = announce(tensor.spec, call, shared=source)
    return _hold(session, session.connection.unary("Upload", start, call, DIRECT))


def upload_as_index(session: Session, points: HostTensor, request: Message, call: Call) -> Message:
    """Makes an index in one stream, and returns its Index."""
    start = announce(points.spec, call, create_index=request)
    route = BALANCED if request.name and request.ids.WhichOneof("kind") != "handle" else DIRECT
    return _stream(session, start, points.array, call, route).index


def _fetch(session: Session, request: Message, loan: Loan, call: Call) -> None:
    loan.describe(request.shared, request.size)
    session.connection.unary("Download", request, call, DIRECT)


def download_in_pieces(session: Session, handle: str, spec: Spec, call: Call) -> HostArray:
    connection = session.connection

    def stream(request: Message, left: HostArray, route: int) -> None:
        for message in connection.download(request, call, route):
            chunk = decode_chunk(message, min(left.size, _DOWNLOAD_CHUNK_BYTES))
            left[: chunk.size] = chunk
            left = left[chunk.size :]
        if left.size:
            raise DataLossError(f"the download ended {left.size} bytes early")

    def receive(offset: int, piece: HostArray, route: int) -> None:
        request = pb.DownloadRequest(handle=handle, offset=offset, size=piece.size)
        if loan := session.borrow(piece.size, call):
            _fetch(session, request, loan, call)
            piece[:] = loan.region.raw[: piece.size]
        else:
            connection.retrying(call, stream, request, piece, route)

    result = np.empty(spec.shape, spec.dtype)
    raw = result.reshape(-1).view(np.uint8)
    if _takes_pieces(raw, call):
        _in_pieces(session, raw, call, receive)
    else:
        receive(0, raw, DIRECT)
    return result


def download(session: Session, handle: str, spec: Spec, call: Call) -> HostArray:
    loan = borrow_for_results(session, spec.nbytes, call)
    if loan is None:
        return download_in_pieces(session, handle, spec, call)
    _fetch(session, pb.DownloadRequest(handle=handle, size=spec.nbytes), loan, call)
    return shared_result(session, loan, spec, 0)
