"""Moves whole tensors to and from a server.

A large one goes in pieces, several at once: through small regions if the server is on this host,
and otherwise in a stream on each of several connections. No second copy of the whole is made.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from . import _policy
from ._connection import Connection
from ._errors import (
    DataLossError,
    Error,
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._leases import Lease
from ._options import Call
from ._replicas import Replica, ask_server_info, server_id_of
from ._session import Session
from ._shared_memory import Loan, RegionPool
from ._wire import HostArray, HostTensor, Message, Spec, decode_chunk, encode_upload, pb

# Up to this size a tensor gets one region. That is no slower than pieces, which take a call each,
# as measured on 16 Xeon cores. But it doubles the tensor's memory, so larger ones go in pieces.
_WHOLE_BYTES = 256 << 20
_PIECE_BYTES = 16 << 20
_MIN_STRIPE_BYTES = 4 << 20
# The data in each message that the server sends.
_DOWNLOAD_CHUNK_BYTES = 2 << 20
# Enough for several messages of each stripe, with the copies that grpcio makes of them.
_KEPT_HEAP_BYTES = 60 << 20
# The most that the tags and lengths around a chunk take.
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


@functools.cache
def _let_malloc_keep_messages() -> None:
    """Stops glibc from giving back the memory of each message, only to fault it in for the next.

    When a mapped block of up to 32 MiB is freed, glibc starts to take smaller blocks from its heap,
    and to keep twice that much free at the heap's end. So this allocates and frees one such block.
    The change applies to the whole process, and lasts until it ends.
    """
    np.empty(_KEPT_HEAP_BYTES // 2, np.uint8)


def announce(spec: Spec, call: Call, **fields: object) -> Message:
    """The first message of an upload."""
    header = pb.UploadHeader(device=call.device, lease_seconds=call.lease, **fields)
    return pb.UploadRequest(header=spec.write(header))


class Transfer:
    """Moves tensors between this process and one replica, for one try of one call."""

    def __init__(self, session: Session, replica: Replica, call: Call) -> None:
        self._session = session
        self.replica = replica
        self._call = call

    @property
    def chunk_bytes(self) -> int:
        """How much data each message of an upload carries."""
        return min(
            _policy.CHUNK_BYTES, self.replica.capabilities(self._call).max_message_bytes // 2
        )

    def share(self, tensor: HostTensor) -> tuple[str, int, object] | None:
        """Finds or puts a whole tensor in shared memory, or returns None if it goes another way.

        Returns the region's id, the offset, and an object that keeps the region in use.
        """
        spec, array = tensor
        regions = self._regions_for(array.nbytes)
        if regions is None:
            return None
        if array.dtype == spec.dtype and (place := regions.locate(array)):
            return *place, array
        if array.nbytes <= _WHOLE_BYTES and (loan := self._borrow_from(regions, array.nbytes)):
            _copy(self._session, spec.view(loan.region.raw), array)
            return loan.region.id, 0, loan
        return None

    def borrow_for_results(self, size: int) -> Loan | None:
        """A region for the server to write in, unless the results are to travel another way."""
        regions = self._regions_for(size)
        if regions and (size <= _WHOLE_BYTES or regions.has_room_for_result(size)):
            return self._borrow_from(regions, size)
        return None

    def shared_result(self, loan: Loan, spec: Spec, offset: int) -> HostArray:
        """The caller's own array for a result that the server wrote in a region."""
        written, pool = spec.view(loan.region.raw, offset), loan.pool
        if written.nbytes < _MIN_LENT_RESULT_BYTES:
            return written.copy()
        if pool.has_room_for_result(loan.region.size):
            pool.hold_result(loan)
            return spec.view(np.asarray(loan), offset)
        copy = np.empty_like(written)
        _copy(self._session, copy, written)
        return copy

    def stream(self, start: Message, array: HostArray, connection: Connection) -> Message:
        """One Upload stream, which passes through any balancer."""
        is_small = array.nbytes < _policy.MIN_SHARED_BYTES
        limit = _policy.MIN_SHARED_BYTES if is_small else self.chunk_bytes
        messages = encode_upload(start, blocks(array, limit))
        if array.nbytes <= limit:
            return connection.unary("Upload", next(messages), self._call)
        return connection.upload(messages, start.ByteSize() + limit + FRAMING_BYTES, self._call)

    def upload(self, tensor: HostTensor) -> Lease:
        shared = self.share(tensor)
        if shared is None:
            return self.upload_unshared(tensor)
        source = pb.SharedRange(region=shared[0], offset=shared[1], size=tensor.spec.nbytes)
        return self._send_header(announce(tensor.spec, self._call, shared=source))

    def upload_unshared(self, tensor: HostTensor) -> Lease:
        """Uploads in one stream or in pieces, for a tensor for which `share` returned None."""
        if self._takes_pieces(tensor.array):
            return self._upload_in_stripes(tensor)
        start = announce(tensor.spec, self._call)
        return self._adopt(self.stream(start, tensor.array, self.replica.connection))

    def download(self, handle: str, spec: Spec) -> HostArray:
        loan = self.borrow_for_results(spec.nbytes)
        if loan is None:
            return self.download_in_pieces(handle, spec)
        self._fetch(pb.DownloadRequest(handle=handle, size=spec.nbytes), loan)
        return self.shared_result(loan, spec, 0)

    def download_in_pieces(self, handle: str, spec: Spec) -> HostArray:
        def receive(offset: int, piece: HostArray, connection: Connection) -> None:
            request = pb.DownloadRequest(handle=handle, offset=offset, size=piece.size)
            if loan := self._borrow(piece.size):
                self._fetch(request, loan)
                piece[:] = loan.region.raw[: piece.size]
                return
            for message in connection.receive("Download", request, self._call):
                chunk = decode_chunk(message, min(piece.size, _DOWNLOAD_CHUNK_BYTES))
                piece[: chunk.size] = chunk
                piece = piece[chunk.size :]
            if piece.size:
                raise DataLossError(f"the download ended {piece.size} bytes early")

        result = np.empty(spec.shape, spec.dtype)
        raw = result.reshape(-1).view(np.uint8)
        if self._takes_pieces(raw):
            _let_malloc_keep_messages()
            self._in_pieces(raw, receive)
        else:
            receive(0, raw, self.replica.connection)
        return result

    def _regions_for(self, size: int) -> RegionPool | None:
        """The pool, if `size` bytes of this call should travel by shared memory."""
        call = self._call
        automatic = size >= _policy.MIN_SHARED_BYTES and call.transport == "auto" and call.direct
        if automatic or call.transport == "shared":
            return self.replica.capabilities(call).regions
        return None

    def _borrow(self, size: int) -> Loan | None:
        """A region for `size` bytes, or None if they are to travel another way."""
        regions = self._regions_for(size)
        return self._borrow_from(regions, size) if regions else None

    def _borrow_from(self, regions: RegionPool, size: int) -> Loan | None:
        if self._call.transport == "shared":
            # If the server has restarted, its socket leads to another, and a new choice mends that.
            self._call.relies_on = self.replica.id
            return regions.lend(size, self._call)
        try:
            return None if regions.out_of_reach else regions.lend(size, self._call)
        except (FailedPreconditionError, ResourceExhaustedError):
            return None

    def _fetch(self, request: Message, loan: Loan) -> None:
        loan.describe(request.shared, request.size)
        self.replica.connection.unary("Download", request, self._call)

    def _adopt(self, response: Message) -> Lease:
        lease_seconds = response.info.lease_seconds
        return self._session.adopt(response.handle, lease_seconds, self.replica.connection)

    def _send_header(self, start: Message) -> Lease:
        return self._adopt(self.replica.connection.unary("Upload", start, self._call))

    def _takes_pieces(self, array: HostArray) -> bool:
        return self._call.direct and array.nbytes >= 2 * _MIN_STRIPE_BYTES

    def _stripe_connections(self, wanted: int) -> list[Connection]:
        """Between one and `wanted` connections that all lead to the replica.

        Behind a balancer that routes each connection, some lead to other servers.
        """
        replica = self.replica
        further = replica.further_connections(min(wanted, self._call.stripes) - 1)

        def probe(connection: Connection, _: object) -> None:
            with suppress(Error):
                server_id = ask_server_info(connection, self._call).server_id
                replica.leads_here[connection] = server_id == replica.id

        untried = [connection for connection in further if connection not in replica.leads_here]
        self._session.in_parallel(probe, untried, untried)
        return [replica.connection, *filter(replica.leads_here.get, further)]

    def _in_pieces(
        self, array: HostArray, move: Callable[[int, HostArray, Connection], None]
    ) -> None:
        """Calls `move(offset, piece, connection)` on each piece, with several threads."""
        if self._borrow(_PIECE_BYTES):
            connections, limit = [self.replica.connection] * _COPY_THREADS, _PIECE_BYTES
        else:
            connections = self._stripe_connections(array.nbytes // _MIN_STRIPE_BYTES)
            limit = math.ceil(array.size / len(connections)) * array.itemsize
        views = list(blocks(array.reshape(-1) if array.flags.c_contiguous else array, limit))
        offsets = itertools.accumulate((view.nbytes for view in views), initial=0)
        pieces = list(zip(offsets, views, strict=False))
        self._session.in_parallel(lambda piece, via: move(*piece, via), pieces, connections)

    def _upload_in_stripes(self, tensor: HostTensor) -> Lease:
        lease = self._send_header(announce(tensor.spec, self._call, striped=True))

        def send(offset: int, piece: HostArray, connection: Connection) -> None:
            stripe = {"handle": lease.handle, "offset": offset, "size": piece.nbytes}
            request = pb.UploadRequest(stripe=stripe)
            try:
                if loan := self._borrow(piece.nbytes):
                    Spec(tensor.spec.dtype, piece.shape).view(loan.region.raw)[...] = piece
                    loan.describe(request.stripe.shared, piece.nbytes)
                    connection.unary("Upload", request, self._call)
                else:
                    self.stream(request, piece, connection)
            except NotFoundError as error:
                # Another stripe has broken off, which ends the whole upload.
                raise UnavailableError(f"the upload broke off: {error}") from None

        try:
            self._in_pieces(tensor.array, send)
        except BaseException:
            # The traceback would keep the lease, and so the server's memory.
            self._session.leases.release_soon(lease.handle)
            raise
        return lease


def upload(session: Session, tensor: HostTensor, call: Call) -> Lease:
    """One try at copying a tensor to the client's home replica."""
    return Transfer(session, session.home(call), call).upload(tensor)


def download(session: Session, handle: str, spec: Spec, call: Call) -> HostArray:
    """One try at fetching the tensor of a handle."""
    replica = session.replicas.discover(server_id_of(handle), call)
    return Transfer(session, replica, call).download(handle, spec)
