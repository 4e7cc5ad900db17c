"""Moves whole tensors to and from a server, through shared memory or striped streams."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from ._connection import BALANCED, DIRECT
from ._errors import DataLossError
from ._leases import Lease
from ._options import Call
from ._session import SMALL_BYTES, Session
from ._shared_memory import Loan, server_using
from ._wire import HostArray, HostTensor, Message, Spec, decode_chunk, encode_chunks, pb

_CHUNK_BYTES = 1 << 20
_FRAMING_BYTES = 16
_MIN_STRIPE_BYTES = 4 << 20
# One thread copies at a quarter of the speed that the memory allows.
_COPY_THREADS = min(8, os.cpu_count() or 1)
_MIN_COPY_BYTES = 2 << 20
# A smaller result is copied out of its region, which is then free for the next call.
_MIN_LENT_RESULT_BYTES = 1 << 20
_NO_DATA = np.empty(0, np.uint8)


class Shared(NamedTuple):
    """Where a tensor lies in shared memory. `owner` keeps it there."""

    region: str
    offset: int
    owner: object


class _Stripe(NamedTuple):
    route: int
    offset: int
    size: int


def _split(size: int, parts: int) -> list[slice]:
    return [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


def _copy(session: Session, to: HostArray, source: HostArray) -> None:
    threads = min(_COPY_THREADS, to.nbytes // _MIN_COPY_BYTES)
    if threads < 2:
        np.copyto(to, source)
        return
    axis = next((axis for axis, size in enumerate(to.shape) if size >= 4 * threads), 0)
    parts = [(slice(None),) * axis + (part,) for part in _split(to.shape[axis], threads)]
    session.in_parallel(lambda part: np.copyto(to[part], source[part]), parts)


def share(session: Session, tensor: HostTensor, call: Call, direct: bool) -> Shared | None:
    """Finds or puts a tensor in shared memory, unless it is to travel another way."""
    spec, array = tensor
    regions = session.regions_for(array.nbytes, call, direct)
    if regions is None:
        return None
    as_on_the_wire = array.flags.c_contiguous and array.flags.aligned and array.dtype == spec.dtype
    if as_on_the_wire and (place := regions.locate(array)):
        return Shared(*place, array)
    loan = session.borrow(array.nbytes, call, direct)
    if loan is None:
        return None
    _copy(session, spec.view(loan.region.raw), array)
    return Shared(loan.region.id, 0, loan)


def shared_result(session: Session, loan: Loan, spec: Spec, offset: int) -> HostArray:
    """The caller's own array for a result that the server wrote in a region."""
    result = spec.view(loan.raw()[offset:])
    if result.nbytes >= _MIN_LENT_RESULT_BYTES and loan.pool.may_hold_result(loan):
        return result
    copy = np.empty_like(result)
    _copy(session, copy, result)
    return copy


def _stripes(session: Session, size: int, call: Call, direct: bool) -> list[_Stripe]:
    wanted = size // _MIN_STRIPE_BYTES if direct and call.transport != "inline" else 1
    routes = session.stripe_routes(wanted, call) if wanted > 1 else [DIRECT]
    parts = zip(routes, _split(size, len(routes)), strict=True)
    return [_Stripe(route, part.start, part.stop - part.start) for route, part in parts]


def _send(session: Session, start: Message, raw: HostArray, call: Call, route: int) -> Message:
    """One Upload stream."""
    encoded = start.SerializeToString()
    chunk = _CHUNK_BYTES
    if raw.size >= SMALL_BYTES:
        chunk = min(chunk, session.server(call).max_message_bytes // 2)
    largest = len(encoded) + min(chunk, raw.size) + _FRAMING_BYTES
    return session.connection.upload(encode_chunks(encoded, raw, chunk), largest, call, route)


def _announce(spec: Spec, call: Call, **fields: object) -> Message:
    header = pb.UploadHeader(device=call.device, lease_seconds=call.lease, **fields)
    spec.write(header)
    return pb.UploadRequest(header=header)


def _start_upload(session: Session, start: Message, raw: HostArray, call: Call) -> Lease:
    response = _send(session, start, raw, call, DIRECT)
    return session.leases.hold(response.handle, response.info.lease_seconds)


def upload_by_stream(session: Session, tensor: HostTensor, call: Call, direct: bool) -> Lease:
    raw = tensor.raw()
    stripes = _stripes(session, raw.size, call, direct)

    def attempt() -> Lease:
        if len(stripes) == 1:
            return _start_upload(session, _announce(tensor.spec, call), raw, call)
        lease = _start_upload(session, _announce(tensor.spec, call, striped=True), _NO_DATA, call)

        def send(stripe: _Stripe) -> None:
            route, offset, size = stripe
            start = pb.UploadStripe(handle=lease.handle, offset=offset, size=size)
            _send(session, pb.UploadRequest(stripe=start), raw[offset : offset + size], call, route)

        try:
            session.in_parallel(send, stripes)
        except BaseException:
            # The traceback would keep the lease, and so the server's memory.
            session.leases.release_soon(lease.handle)
            raise
        return lease

    # A stripe that breaks off ends the whole upload, so the whole is what is retried.
    return session.connection.retrying(call, attempt)


def upload(session: Session, tensor: HostTensor, call: Call, direct: bool) -> Lease:
    shared = share(session, tensor, call, direct)
    if shared is None:
        return upload_by_stream(session, tensor, call, direct)
    source = pb.SharedRange(region=shared.region, offset=shared.offset, size=tensor.spec.nbytes)
    start = _announce(tensor.spec, call, shared=source)
    return session.connection.retrying(call, lambda: _start_upload(session, start, _NO_DATA, call))


def upload_as_index(session: Session, points: HostTensor, request: Message, call: Call) -> Message:
    """Makes an index in one stream, which passes through any balancer. Returns its Index."""
    start = _announce(points.spec, call, create_index=request)
    raw = points.raw()
    route = BALANCED if request.name and request.ids.WhichOneof("kind") != "handle" else DIRECT
    return session.connection.retrying(call, lambda: _send(session, start, raw, call, route)).index


def download(session: Session, handle: str, spec: Spec, call: Call, direct: bool) -> HostArray:
    connection = session.connection
    if loan := session.borrow(spec.nbytes, call, direct):
        to = pb.SharedRange(region=loan.region.id, size=spec.nbytes)
        request = pb.DownloadRequest(handle=handle, shared=to)

        def attempt() -> None:
            with server_using(loan):
                list(connection.download(request, call, DIRECT))

        connection.retrying(call, attempt)
        return shared_result(session, loan, spec, 0)

    result = np.empty(spec.shape, spec.dtype)
    raw = result.reshape(-1).view(np.uint8)

    def receive(stripe: _Stripe) -> None:
        route, offset, size = stripe
        left = raw[offset : offset + size]
        request = pb.DownloadRequest(handle=handle, offset=offset, size=size)
        for chunk in map(decode_chunk, connection.download(request, call, route)):
            left[: chunk.size] = chunk
            left = left[chunk.size :]
        if left.size:
            raise DataLossError(f"the download ended {left.size} bytes early")

    session.in_parallel(
        lambda stripe: connection.retrying(call, lambda: receive(stripe)),
        _stripes(session, raw.size, call, direct),
    )
    return result
