"""The servers behind a target, for calls that must reach one in particular.

Handles and shared memory belong to one server, while gRPC spreads calls over all of a target's
addresses. "The balancer" below is that spreading, or a proxy that does the same. The client learns
which replica it picks by sending GetServerInfo through it, and then connects to that one directly.
"""

from __future__ import annotations

import math
import queue
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from . import _policy
from ._connection import Connection
from ._errors import Error, FailedPreconditionError, UnavailableError
from ._options import Call
from ._shared_memory import RegionPool
from ._target import addresses_of
from ._wire import Message, is_handle, pb


def server_id_of(handle: str) -> str:
    """The id in a handle or a region, "@ID:RANDOM". Empty for any other text."""
    return handle[1:].partition(":")[0] if is_handle(handle) else ""


def ask_server_info(connection: Connection, call: Call) -> Message:
    return connection.unary("GetServerInfo", pb.GetServerInfoRequest(), call)


class Capabilities(NamedTuple):
    """What a server offers for large transfers."""

    max_message_bytes: int
    regions: RegionPool


class Replica:
    """One server process. After a restart a server has a new id, and is another. Thread-safe."""

    def __init__(self, server_id: str, connection: Connection) -> None:
        self.id = server_id
        # It bypasses the balancer. Further connections, for stripes, follow it in `connections`.
        self.connection = connection
        self.connections = [connection]
        self._lock = threading.Lock()
        self._capabilities: Capabilities | None = None
        # For each further connection that has been tried, whether it leads to this server.
        self.leads_here: dict[Connection, bool] = {}

    @property
    def regions(self) -> RegionPool | None:
        """None until the capabilities are known."""
        return self._capabilities.regions if self._capabilities else None

    def confirm(self, call: Call) -> Capabilities:
        """Raises FailedPreconditionError if another server answers at the address."""
        info = ask_server_info(self.connection, call)
        if info.server_id != self.id:
            raise FailedPreconditionError(
                f"server {info.server_id} answers at {self.connection.address} in place of "
                f"{self.id}; handles do not outlive a restart, and need a direct address"
            )
        return self.learn(info)

    def capabilities(self, call: Call) -> Capabilities:
        return self._capabilities or self.confirm(call)

    def learn(self, info: Message) -> Capabilities:
        with self._lock:
            if self._capabilities is None:
                regions = RegionPool(info.shm_socket, self.id, info.host_budget_bytes)
                self._capabilities = Capabilities(info.max_message_bytes, regions)
            return self._capabilities

    def further_connections(self, count: int) -> list[Connection]:
        with self._lock:
            while len(self.connections) <= count:
                self.connections.append(self.connection.to(self.connection.address))
            return self.connections[1 : count + 1]


class Replicas:
    """The replicas that have answered this client. Thread-safe."""

    def __init__(self, balanced: Connection) -> None:
        self._balanced = balanced
        self._lock = threading.Lock()
        # A replica is known while a call or a handle uses it, and for a while after it was met.
        self._known: weakref.WeakValueDictionary[str, Replica] = weakref.WeakValueDictionary()
        self._last_met: dict[Replica, float] = {}
        # The connections of replicas that are known no more. The garbage collector fills this.
        self._to_close: deque[list[Connection]] = deque()
        # For the id of each server that only the balancer can reach, the replica used in its place.
        self._hidden: dict[str, Replica] = {}
        self._home: Replica | None = None
        self._home_in_doubt = False
        self._last_pick: Replica | None = None
        self._last_pick_in_doubt = False
        self._reuse_pick_until = 0.0
        self._several_until = 0.0

    def pick(self, call: Call, fits_a_message: bool = False) -> Replica:
        """The replica that the balancer chooses. A recent choice may be reused.

        A call that `fits_a_message` needs a replica only for its shared memory. If the last pick
        had none within reach, the call will go through the balancer anyway, so none is asked.
        """
        last = self._last_pick
        if last and not self._last_pick_in_doubt:
            is_distant = last.regions and last.regions.out_of_reach
            if time.monotonic() < self._reuse_pick_until or (fits_a_message and is_distant):
                return last
        replica = self._ask_balancer(call)
        now = time.monotonic()
        if last and last is not replica:
            self._several_until = now + _policy.SEVERAL_REPLICAS_SECONDS
        # The first pick says nothing of how many there are.
        is_alone = last and now >= self._several_until
        self._reuse_pick_until = now + _policy.REUSE_PICK_SECONDS if is_alone else now
        self._last_pick, self._last_pick_in_doubt = replica, False
        return replica

    def home(self, call: Call) -> Replica:
        """The replica that gets all the caller's handles, so that one call can use any of them."""
        home = self._home
        if home and (not self._home_in_doubt or self._still_serves(home, call)):
            self._home_in_doubt = False
            return home
        replica = self._ask_balancer(call)
        with self._lock:
            if self._home is home or self._home is None:
                self._home, self._home_in_doubt = replica, False
            return self._home

    def note_failure(self, server_id: str) -> None:
        """Makes `pick` ask anew after a failed try, and `home` too if `server_id` is the home's."""
        self._last_pick_in_doubt = True
        if replica := self._known.get(server_id):
            replica.leads_here.clear()
            self._home_in_doubt |= replica is self._home
            # No direct address was found for it. Forgetting it lets the search be made again.
            if replica.connection.address == self._balanced.target:
                with self._lock:
                    self._known.pop(server_id, None)

    def find(self, server_id: str) -> Replica | None:
        return self._known.get(server_id)

    def discover(self, server_id: str, call: Call) -> Replica:
        """Like `find`, but asks the balancer repeatedly until the replica turns up.

        If it never does, any other replica is returned, whose error will say what is wrong.
        """
        for _ in range(_policy.DISCOVERY_TRIES):
            if replica := self._known.get(server_id):
                return replica
            self._ask_balancer(call)
        return self._known.get(server_id) or self.pick(call)

    def register(self, server_id: str, via: Connection) -> Replica:
        """Returns the replica that has just answered through `via`, and adds it if it is new."""
        replica = self._known.get(server_id) or self._add(server_id, self._balanced.to(via.address))
        # If the home has restarted, its successor now holds the caller's handles.
        if self._home and self._home.connection is via:
            self._home = replica
        return replica

    def tidy(self) -> None:
        """Frees idle regions, and what is left of forgotten replicas."""
        oldest = time.monotonic() - _policy.FORGET_REPLICA_SECONDS
        with self._lock:
            self._last_met = {r: met for r, met in self._last_met.items() if met > oldest}
            self._hidden = {key: r for key, r in self._hidden.items() if r in self._last_met}
            pools = [replica.regions for replica in self._known.values()]
        for pool in filter(None, pools):
            pool.trim()
        while self._to_close:
            for connection in self._to_close.popleft():
                connection.close()

    def close(self) -> None:
        with self._lock:
            replicas = {*self._known.values(), *self._last_met}
        for replica in replicas:
            self._to_close.append(replica.connections)
            if replica.regions:
                replica.regions.close()
        self.tidy()

    def _still_serves(self, replica: Replica, call: Call) -> bool:
        try:
            replica.confirm(call)
        except (FailedPreconditionError, UnavailableError) as failure:
            return getattr(failure, "advice", None) == "later"
        return True

    def _add(self, server_id: str, connection: Connection) -> Replica:
        """Takes charge of `connection`."""
        with self._lock:
            replica = self._known.get(server_id)
            if replica:
                self._to_close.append([connection])
            else:
                replica = self._known[server_id] = Replica(server_id, connection)
                closing = weakref.finalize(replica, self._to_close.append, replica.connections)
                # At exit the connections must stay open until the handles have been released.
                closing.atexit = False
            self._last_met[replica] = time.monotonic()
            return replica

    def _ask_balancer(self, call: Call) -> Replica:
        info = ask_server_info(self._balanced, call)
        replica = self._known.get(info.server_id)
        if replica:
            replica.learn(info)
        else:
            replica = self._hidden.get(info.server_id) if not self._last_pick_in_doubt else None
            replica = replica or self._find_address(info, call)
        with self._lock:
            self._last_met[replica] = time.monotonic()
            if replica.id != info.server_id:
                self._hidden[info.server_id] = replica
        return replica

    def _find_address(self, wanted: Message, call: Call) -> Replica:
        """Asks every address of the target at once who is there.

        If none leads to `wanted`, as when a name gives other addresses each time, any replica that
        has answered will do. If none has, the target itself is the only way.
        """
        seconds = min(self._balanced.keepalive, call.seconds_left() or math.inf)
        addresses = addresses_of(self._balanced.target, seconds)
        probe = Call(seconds)
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        asked: dict[Any, Connection] = {}
        found = None
        try:
            for connection in map(self._balanced.to, addresses):
                with suppress(Error):
                    future = connection.start_unary(
                        "GetServerInfo", pb.GetServerInfoRequest(), probe
                    )
                    asked[future] = connection
                    future.add_done_callback(answers.put)
            for _ in range(len(asked)):
                future = answers.get()
                if not future.exception():
                    info = pb.GetServerInfoResponse.FromString(future.result())
                    found = self._add(info.server_id, asked.pop(future))
                    found.learn(info)
                    if found.id == wanted.server_id:
                        break
        finally:
            self._to_close.append(list(asked.values()))
        if found is None:
            call.seconds_left()
            found = self.register(wanted.server_id, self._balanced)
            found.learn(wanted)
        return found
