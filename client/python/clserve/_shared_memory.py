"""Regions of memory shared with a server on this host, and a pool that reuses them."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import operator
import os
import socket
import sys
import threading
import time
import weakref
from collections import deque
from contextlib import ExitStack

import numpy as np

from . import _policy
from ._errors import FailedPreconditionError, ResourceExhaustedError
from ._options import Call
from ._wire import HostArray, Message

_MAX_LINE_BYTES = 1024
_MIN_REGION_BYTES = 1 << 20
_IDLE_SECONDS = 10.0
# Each region costs two file descriptors here and part of the server's host budget. These bound the
# idle regions, and separately those that callers hold as results.
_MAX_REGIONS = 32
_BUDGET_SHARE = 1 / 8
_HUGE_PAGE_BYTES = 2 << 20
# Linux's value, which the mmap module lacks.
_MAP_FIXED = 0x10

_size_of = operator.attrgetter("size")


def _map_over(memory: HostArray, descriptor: int, flags: int) -> None:
    """Puts a file's pages in the place of those of `memory`, in one step."""
    libc_mmap = ctypes.CDLL(None, use_errno=True).mmap
    libc_mmap.restype = ctypes.c_void_p
    address, size = ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    mapped = libc_mmap(address, size, access, flags | _MAP_FIXED, descriptor, ctypes.c_long(0))
    if mapped != address.value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _limit_waits(connection: socket.socket, seconds: float, call: Call) -> None:
    connection.settimeout(min(seconds, call.seconds_left() or seconds))


def _read_line(connection: socket.socket, descriptors: list[int]) -> str:
    line = b""
    while not line.endswith(b"\n"):
        data, received, _, _ = socket.recv_fds(connection, _MAX_LINE_BYTES, 1)
        descriptors += received
        line += data
        if not data or len(line) > _MAX_LINE_BYTES:
            raise ConnectionError("the handshake broke off")
    return line[:-1].decode(errors="replace")


class Region:
    """Memory that a server has handed over through its Unix socket, mapped into this process.

    The server keeps its side until `close`. This side stays mapped while any array uses it.
    """

    def __init__(self, path: str, server_id: str, size: int, call: Call) -> None:
        self._cleanup = ExitStack()
        self.size = size
        self.idle_since = 0.0
        self.is_private = False
        descriptors: list[int] = []
        try:
            connection = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
            _limit_waits(connection, _policy.GREETING_SECONDS, call)
            connection.connect(path)
            if _read_line(connection, descriptors) != f"clserve {server_id}":
                raise ConnectionError("it leads to another server")
            seconds = _policy.REGION_SECONDS + size / _policy.REGION_BYTES_PER_SECOND
            _limit_waits(connection, seconds, call)
            connection.sendall(b"%d\n" % size)
            verdict, _, self.id = _read_line(connection, descriptors).partition(" ")
            if verdict != "ok":
                raise ResourceExhaustedError(self.id)
            if len(descriptors) != 1:
                raise ConnectionError("no memory came with its answer")
            self._descriptor = descriptors.pop()
            self._cleanup.callback(os.close, self._descriptor)
            # An anonymous mapping reserves addresses, aligned for huge pages, and the region is
            # mapped over them. Python unmaps them when the last array on `room` is gone.
            room = np.frombuffer(mmap.mmap(-1, size + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE), np.uint8)
            self.raw: HostArray = room[-room.ctypes.data % _HUGE_PAGE_BYTES :][:size]
            # Mapping every page at once is several times cheaper than a fault for each.
            _map_over(self.raw, self._descriptor, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        except OSError as error:
            call.seconds_left()
            raise FailedPreconditionError(f"no shared memory through {path!r}: {error}") from None
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self.interface = self.raw.__array_interface__
        self.address: int = self.raw.ctypes.data

    def make_private(self) -> None:
        """Keeps the contents, but hides later writes from other processes, the server included."""
        if not self.is_private:
            self.is_private = True
            _map_over(self.raw, self._descriptor, mmap.MAP_PRIVATE)

    def close(self) -> None:
        self._cleanup.close()

    def __del__(self) -> None:
        self.close()


class _Forks:
    """Makes results in shared memory copy-on-write just before a fork, as ordinary arrays are.

    Otherwise the parent and the child would see each other's writes to them.
    """

    def __init__(self) -> None:
        # A child may use a region for as long as it likes, so one that was on loan during a fork
        # is never filled again.
        self.count = 0
        self._results: weakref.WeakSet[Loan] = weakref.WeakSet()
        # Held across the fork, so that no other thread hands out a result meanwhile.
        self._lock = threading.RLock()
        if sys.platform == "linux":
            release = self._lock.release
            os.register_at_fork(
                before=self._prepare, after_in_parent=release, after_in_child=release
            )

    def watch(self, result: Loan) -> None:
        with self._lock:
            self._results.add(result)

    def _prepare(self) -> None:
        self._lock.acquire()
        self.count += 1
        for result in list(self._results):
            result.region.make_private()


_forks = _Forks()


class Loan:
    """A region in use. Every array in it has this as its `base`, and the last one returns it."""

    def __init__(self, pool: RegionPool, region: Region, call: Call) -> None:
        self.pool = pool
        self.region = region
        self._call = call
        # The interpreter may clear globals before it runs `__del__`.
        self._forks = _forks
        self._counts_before = _forks.count, call.failures
        self.__array_interface__ = region.interface

    def describe(self, shared_range: Message, size: int) -> None:
        shared_range.region = self.region.id
        shared_range.size = size

    def __del__(self) -> None:
        undisturbed = self._counts_before == (self._forks.count, self._call.failures)
        self.pool.take_back(self.region, reusable=undisturbed)


def loan_of(array: HostArray) -> Loan | None:
    """The loan in whose region an array lies, if any."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, Loan) else None


@functools.lru_cache(1024)
def _size_class(size: int) -> int:
    """Rounds up by at most an eighth, so that similar sizes share regions."""
    step = max(_MIN_REGION_BYTES, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


class RegionPool:
    """The regions of one server. Thread-safe."""

    def __init__(self, path: str, server_id: str, host_budget_bytes: int) -> None:
        self._path = path
        self.server_id = server_id
        self._max_bytes = host_budget_bytes * _BUDGET_SHARE
        self._reached = False
        # Why the socket could not be used, and until when it is not tried again.
        self._obstacle, self._obstacle_until = "", 0.0
        if sys.platform != "linux":
            self._obstacle, self._obstacle_until = "shared memory needs Linux", math.inf
        self._closed = False
        self._lock = threading.Lock()
        self._idle: list[Region] = []
        # The garbage collector fills and drains these two at any moment, so they take no lock.
        self._returned: deque[Region] = deque()
        self._held_results: dict[str, int] = {}

    @property
    def out_of_reach(self) -> str | None:
        """Why the server is taken to be on another host, or frozen, if it is."""
        return self._obstacle if time.monotonic() < self._obstacle_until else None

    def lend(self, size: int, call: Call) -> Loan:
        """Raises FailedPreconditionError on another host, and ResourceExhaustedError if refused."""
        # A server that has only gone silent is asked again, for the calls that have no other way.
        if not self._reached and self.out_of_reach:
            raise FailedPreconditionError(self.out_of_reach)
        size = _size_class(size)
        return Loan(self, self._take_idle(size) or self._create(size, call), call)

    def has_room_for_result(self, size: int) -> bool:
        """Whether a caller may keep one more region for good, rather than get a copy."""
        held = list(self._held_results.values())
        return len(held) < _MAX_REGIONS and sum(held) + size <= self._max_bytes

    def hold_result(self, loan: Loan) -> None:
        self._held_results[loan.region.id] = loan.region.size
        _forks.watch(loan)

    def locate(self, array: HostArray) -> tuple[str, int] | None:
        """The region and offset of an array that this server can read in place."""
        owner = loan_of(array)
        if owner is None or owner.pool.server_id != self.server_id:
            return None
        if owner.region.is_private or not (array.flags.c_contiguous and array.flags.aligned):
            return None
        return owner.region.id, array.ctypes.data - owner.region.address

    def take_back(self, region: Region, reusable: bool) -> None:
        self._held_results.pop(region.id, None)
        if reusable and not self._closed and region.size <= self._max_bytes:
            region.idle_since = time.monotonic()
            self._returned.append(region)

    def trim(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        """Frees the regions that have been idle for this long."""
        with self._lock:
            self._collect()
            oldest = time.monotonic() - idle_seconds
            self._idle = [region for region in self._idle if region.idle_since > oldest]

    def close(self) -> None:
        self._closed = True
        self.trim(0)

    def _collect(self) -> None:
        while self._returned:
            self._idle.append(self._returned.popleft())
        total = sum(map(_size_of, self._idle))
        while len(self._idle) > _MAX_REGIONS or total > self._max_bytes:
            total -= self._idle.pop(0).size

    def _take_idle(self, size: int) -> Region | None:
        """Takes the smallest that fits without waste, and of those the latest to come back."""
        with self._lock:
            self._collect()
            best = None
            for region in self._idle:
                if size <= region.size <= (best.size if best else 2 * size):
                    best = region
            if best:
                self._idle.remove(best)
            return best

    def _create(self, size: int, call: Call) -> Region:
        asked = time.monotonic()
        try:
            region = Region(self._path, self.server_id, size, call)
        except FailedPreconditionError as error:
            was_silent = time.monotonic() - asked >= _policy.GREETING_SECONDS
            if was_silent or not self._reached:
                self._obstacle = str(error)
                self._obstacle_until = time.monotonic() + _policy.AVOID_SOCKET_SECONDS
            raise
        except ResourceExhaustedError:
            self.trim(0)
            raise
        self._reached, self._obstacle_until = True, 0.0
        return region
