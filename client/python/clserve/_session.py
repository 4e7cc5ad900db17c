"""What one client knows and holds of its server."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import TypeVar

from ._connection import BALANCED, DIRECT, Connection
from ._errors import Error, FailedPreconditionError, ResourceExhaustedError
from ._leases import LeaseKeeper
from ._options import Call
from ._shared_memory import Loan, RegionPool
from ._wire import Message, pb

T = TypeVar("T")

# Below this, a message is cheaper than a region, and nothing need be known about the server.
SMALL_BYTES = 64 << 10
# How long automatic choices stay off handles and regions after those met another server.
_INDIRECT_SECONDS = 30.0
_MAX_THREADS = 64


@dataclass
class Server:
    """The process at the other end of the direct connection."""

    id: str
    max_message_bytes: int
    regions: RegionPool
    # For each further connection that has been tried, whether it leads to the same process.
    same_server: dict[int, bool] = field(default_factory=dict)


class Session:
    """Thread-safe. It ends with `leases`, and has no reference that would keep its Client alive."""

    def __init__(self, connection: Connection, stripes: int) -> None:
        self.connection = connection
        self._stripes = stripes
        self._server: Server | None = None
        self._indirect_until = 0.0
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "clserve-transfer")
        self.leases = LeaseKeeper(connection, self._trim_regions, self._disconnect)

    def ask(self, method: str, request: Message, call: Call, about: str = "") -> Message:
        """Makes a call that has no arrays and changes nothing, with retries.

        Any replica may answer, unless `about`, the name of an index, is a handle.
        """
        route = DIRECT if about.startswith("@") else BALANCED
        return self.connection.unary(method, request, call, route)

    def ask_home(self, method: str, request: Message, call: Call) -> Message:
        """Like `ask`, of the replica that holds this client's handles."""
        return self.connection.unary(method, request, call, DIRECT)

    def server_info(self, call: Call) -> Message:
        return self.ask_home("GetServerInfo", pb.GetServerInfoRequest(), call)

    def server(self, call: Call) -> Server:
        if server := self._server:
            return server
        info = self.server_info(call)
        regions = RegionPool(info.shm_socket, info.server_id, info.host_budget_bytes)
        with self._lock:
            self._server = self._server or Server(info.server_id, info.max_message_bytes, regions)
            return self._server

    def regions_for(self, size: int, call: Call) -> RegionPool | None:
        """The pool, if `size` bytes of this call should travel by shared memory."""
        automatic = size >= SMALL_BYTES and call.transport == "auto" and call.direct
        return self.server(call).regions if automatic or call.transport == "shared" else None

    def lend(self, size: int, call: Call) -> Loan:
        """A region for `size` bytes, or an error that says why there is none."""
        try:
            return self.server(call).regions.lend(size, call)
        except FailedPreconditionError:
            # The server may have restarted since it was last asked who it is.
            self._forget_server()
            return self.server(call).regions.lend(size, call)

    def borrow(self, size: int, call: Call) -> Loan | None:
        """A region for `size` bytes, or None if they are to travel another way."""
        if call.transport == "shared":
            return self.lend(size, call)
        regions = self.regions_for(size, call)
        try:
            return self.lend(size, call) if regions and not regions.out_of_reach else None
        except (FailedPreconditionError, ResourceExhaustedError):
            return None

    def stripe_routes(self, wanted: int, call: Call) -> list[int]:
        """Between one and `wanted` connections that all lead to the direct server."""
        server = self.server(call)
        routes = range(DIRECT + 1, DIRECT + min(wanted, self._stripes))

        def probe(route: int, _: object) -> None:
            request = pb.GetServerInfoRequest()
            try:
                info = self.connection.unary_once("GetServerInfo", request, call, route)
            except Error:
                return
            server.same_server[route] = info.server_id == server.id

        untried = [route for route in routes if route not in server.same_server]
        self.in_parallel(probe, untried, untried)
        return [DIRECT, *(route for route in routes if server.same_server.get(route))]

    def in_parallel(
        self, work: Callable[[T, int], object], parts: Sequence[T], workers: Sequence[int]
    ) -> None:
        """Calls `work(part, worker)` on a thread for each worker, until the first failure.

        Returns or raises only once every thread has ended.
        """
        # Threads may share a list's iterator.
        left = iter(list(parts))

        def take_turns(worker: int) -> None:
            try:
                for part in left:
                    work(part, worker)
            finally:
                list(left)  # After a failure, this leaves the others nothing to take.

        others = []
        try:
            for worker in workers[1 : len(parts)]:
                others.append(self._threads.submit(take_turns, worker))
        except RuntimeError as refusal:
            # A pool takes no work once the main thread has ended. This thread then does it all.
            if "shutdown" not in str(refusal):
                raise
        try:
            if parts:
                take_turns(workers[0])
        finally:
            wait(others)
        for other in others:
            other.result()

    def with_fallback(self, call: Call, attempt: Callable[..., T], *arguments: object) -> T:
        """Runs `attempt`, and if need be again with `call.direct` unset.

        Handles and regions meet another server behind a balancer that routes each call, or after a
        restart.
        """
        if call.transport == "auto" and time.monotonic() < self._indirect_until:
            call.direct = False
        try:
            return attempt(*arguments)
        except FailedPreconditionError:
            self._forget_server()
            if not call.direct or call.transport != "auto":
                raise
        call.direct = False
        result = attempt(*arguments)
        self._indirect_until = time.monotonic() + _INDIRECT_SECONDS
        return result

    def _forget_server(self) -> None:
        with self._lock:
            server, self._server = self._server, None
        if server:
            server.regions.close()

    def _disconnect(self) -> None:
        self._forget_server()
        self.connection.close()
        self._threads.shutdown()

    def _trim_regions(self) -> None:
        if server := self._server:
            server.regions.trim()
