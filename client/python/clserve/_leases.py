"""Keeps handles alive while the program holds them, and releases them afterwards."""

from __future__ import annotations

import atexit
import os
import queue
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from . import _policy
from ._connection import Connection
from ._errors import Error, FailedPreconditionError, NotFoundError
from ._options import Call
from ._replicas import Replica, Replicas, server_id_of
from ._wire import pb

_TICK_SECONDS = 1.0
_GATHER_SECONDS = 0.003
_HANDLES_PER_CALL = 500


class Lease:
    """Owns a handle."""

    __slots__ = ("_keeper", "handle")

    def __init__(self, keeper: LeaseKeeper, handle: str) -> None:
        self._keeper = keeper
        self.handle = handle

    def release(self) -> None:
        self._keeper.release_now(self.handle)

    def __del__(self) -> None:
        self._keeper.release_soon(self.handle)


@dataclass
class _Held:
    # None if it has never been met. The reference keeps its connection open.
    replica: Replica | None
    period: float
    due: float


class LeaseKeeper:
    """One client's background thread. It also tidies `replicas`, and calls `on_end` last.

    The garbage collector may call `release_soon` and `stop` in the middle of any other code, so
    they only touch dicts and a SimpleQueue, which are safe to re-enter.
    """

    def __init__(
        self, balanced: Connection, replicas: Replicas, on_end: Callable[[], None]
    ) -> None:
        self._balanced = balanced
        self._replicas = replicas
        self._on_end = on_end
        self._held: dict[str, _Held] = {}
        # A handle stays here until its release has been tried.
        self._to_release: dict[str, _Held] = {}
        # Wakes the thread. True has it look at the renewals too.
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._stopping = False
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._run, name="clserve-leases", daemon=True)
        self._thread.start()
        _running.add(self)

    def hold(self, handle: str, lease_seconds: float) -> Lease:
        period = lease_seconds / _policy.RENEWALS_PER_LEASE
        replica = self._replicas.find(server_id_of(handle))
        self._held[handle] = _Held(replica, period, time.monotonic() + period)
        if period < _TICK_SECONDS:
            self._wakeups.put(True)
        return Lease(self, handle)

    def release_now(self, handle: str) -> None:
        # A forked child must leave its parent's handles, and its parent's connections, alone.
        if os.getpid() == self._process and (held := self._held.pop(handle, None)):
            self._send("Release", {handle: held})

    def release_soon(self, handle: str) -> None:
        if held := self._held.pop(handle, None):
            self._to_release[handle] = held
            self._wakeups.put(False)

    @property
    def is_releasing(self) -> bool:
        return bool(self._to_release)

    def await_releases(self, call: Call) -> None:
        """Waits until the releases asked for so far have been tried."""
        for handle in self._to_release.copy():
            while handle in self._to_release and self._thread.is_alive():
                call.seconds_left()
                time.sleep(_GATHER_SECONDS)

    def stop(self) -> None:
        """Has the thread release every handle and end."""
        self._stopping = True
        self._wakeups.put(False)

    def close(self) -> None:
        self.stop()
        self._thread.join()

    def _run(self) -> None:
        next_round = 0.0
        while not self._stopping:
            renewal_is_near = self._sleep(max(next_round - time.monotonic(), 0))
            self._release_dropped()
            if renewal_is_near or time.monotonic() >= next_round:
                self._replicas.tidy()
                next_round = self._renew_due()
            # A loop that drops an array at each turn is better served by fewer, larger calls.
            time.sleep(_GATHER_SECONDS)
        for handle in self._held.copy():
            self.release_soon(handle)
        self._release_dropped()
        self._on_end()

    def _sleep(self, timeout: float) -> bool:
        wakeups = []
        with suppress(queue.Empty):
            wakeups.append(self._wakeups.get(timeout=timeout))
            while True:
                wakeups.append(self._wakeups.get_nowait())
        return any(wakeups)

    def _release_dropped(self) -> None:
        dropped = self._to_release.copy()
        # A handle that cannot be released is gone already, or goes when its lease runs out.
        self._send("Release", dropped)
        for handle in dropped:
            del self._to_release[handle]

    def _renew_due(self) -> float:
        """Returns when to look again."""
        now = time.monotonic()
        everything = self._held.copy()
        # Taking those that are nearly due as well gathers renewals into few calls.
        due = {key: held for key, held in everything.items() if held.due - held.period / 2 <= now}
        unreached = self._send("Describe", due)
        for held in due.values():
            soon = min(held.period / 2, _TICK_SECONDS)
            held.due = now + (soon if held.replica in unreached else held.period)
        return min([now + _TICK_SECONDS, *(held.due for held in everything.values())])

    def _send(self, method: str, handles: dict[str, _Held]) -> set[Replica | None]:
        """Gives each replica its handles, and returns those that could not take them."""
        by_replica = defaultdict(list)
        for handle, held in handles.items():
            by_replica[held.replica].append(handle)
        unreached = set()
        for replica, own in by_replica.items():
            connection = replica.connection if replica else self._balanced
            try:
                for start in range(0, len(own), _HANDLES_PER_CALL):
                    batch = own[start : start + _HANDLES_PER_CALL]
                    request = getattr(pb, f"{method}Request")(handles=batch)
                    # The server acts on every live handle even if a dead one fails the call.
                    with suppress(NotFoundError, FailedPreconditionError):
                        connection.unary(method, request, Call(_policy.LEASE_CALL_SECONDS))
            except Error:
                unreached.add(replica)
        return unreached


_running: weakref.WeakSet[LeaseKeeper] = weakref.WeakSet()


@atexit.register
def _release_everything() -> None:
    for keeper in list(_running):
        keeper.close()
