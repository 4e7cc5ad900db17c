"""What one client knows and holds of its servers."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from . import _policy
from ._connection import Connection
from ._errors import Error
from ._generations import Generations
from ._leases import Lease, LeaseKeeper
from ._options import Call
from ._replicas import Replica, Replicas, server_id_of
from ._retries import Retries
from ._shared_memory import Loan
from ._wire import Message, pb

T = TypeVar("T")
Worker = TypeVar("Worker")

_MAX_THREADS = 64


class Session:
    """The connections, replicas and handles of one Client, and its loop of retries. Thread-safe.

    It must not refer to the Client, so that a Client that is dropped can be collected. Stopping
    `leases` ends the session: that thread releases the handles, and then disconnects.
    """

    def __init__(self, connection: Connection, retries: int, stripes: int) -> None:
        # Balanced over every address of the target.
        self.connection = connection
        self.replicas = Replicas(connection)
        self.generations = Generations()
        self._retries = retries
        self._stripes = stripes
        # Until this time, calls with the transport "auto" presume a proxy and send all inline.
        self._inline_until = 0.0
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "clserve-transfer")
        self.leases = LeaseKeeper(connection, self.replicas, self._disconnect)

    def retry(self, call: Call, attempt: Callable[..., T], *arguments: object) -> T:
        """Calls `attempt`, which makes a whole call, until it works or is not worth another try."""
        if call.transport == "auto" and time.monotonic() < self._inline_until:
            call.direct = False
        call.stripes = self._stripes
        releasing = self.leases if self.leases.is_releasing else None
        retries = None
        while True:
            try:
                result = attempt(*arguments)
            except Error as failure:
                retries = retries or Retries(call, self._retries, self.replicas, releasing)
                if not retries.allow_another(failure):
                    raise
                # A failure from another thread is in a reference cycle, through which these frames
                # would hold the try's handles and regions until the garbage collector next runs.
                traceback.clear_frames(failure.__traceback__)
            else:
                if retries and retries.found_proxy:
                    self._inline_until = time.monotonic() + _policy.PRESUME_PROXY_SECONDS
                return result
            retries.wait()

    def home(self, call: Call) -> Replica:
        """The replica for a try that leaves the caller with a handle or with shared memory."""
        replica = self.replicas.home(call)
        call.relies_on = replica.id
        return replica

    def connection_for(self, name: str, call: Call) -> Connection:
        """To the replica of an index if `name` is its handle, and otherwise to any."""
        server_id = server_id_of(name)
        return self.replicas.discover(server_id, call).connection if server_id else self.connection

    def adopt(self, handle: str, lease_seconds: float, via: Connection) -> Lease:
        """Takes charge of a handle that has just come through `via`."""
        self.replicas.register(server_id_of(handle), via)
        return self.leases.hold(handle, lease_seconds)

    def ask(self, method: str, request: Message, call: Call, about: str = "") -> Message:
        """Makes a call that has no arrays and changes nothing, with retries.

        Any replica may answer, unless `about`, the name of an index, is a handle.
        """
        return self.retry(
            call, lambda: self.connection_for(about, call).unary(method, request, call)
        )

    def ask_usage(self, method: str, call: Call) -> Message:
        """Asks what is in use, after waiting for the release of what this client has dropped."""
        self.leases.await_releases(call)
        return self.ask(method, getattr(pb, f"{method}Request")(), call)

    def lend(self, size: int, call: Call) -> Loan:
        """A region of the home replica for `size` bytes, or an error that says why not."""
        call.transport, call.direct = "shared", True

        def attempt() -> Loan:
            # An idle region may be that of a server which has since restarted.
            regions = self.home(call).confirm(call).regions
            call.relies_on = ""
            return regions.lend(size, call)

        return self.retry(call, attempt)

    def in_parallel(
        self, work: Callable[[T, Worker], object], parts: Sequence[T], workers: Sequence[Worker]
    ) -> None:
        """Calls `work(part, worker)` on a thread for each worker, until the first failure.

        Returns or raises only once every thread has ended.
        """
        # Threads may share a list's iterator.
        left = iter(list(parts))

        def take_turns(worker: Worker) -> None:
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

    def _disconnect(self) -> None:
        self.connection.close()
        self.replicas.close()
        self._threads.shutdown()
