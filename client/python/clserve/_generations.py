"""Which generation of an index a read sees: one with the client's own changes, and only one."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from . import _policy
from ._errors import AbortedError
from ._wire import Message, copy_of, is_handle

T = TypeVar("T")


class Generations:
    """The generation that this client's latest change gave each name. Thread-safe.

    Reads ask for at least that generation, so they see the change even on a replica that lags.
    An entry is dropped once every replica has had ample time to catch up.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A generation and the time at which it was noted, with the oldest first.
        self._latest: OrderedDict[str, tuple[int, float]] = OrderedDict()

    def min_generation(self, name: str) -> int:
        """The oldest generation that a read of `name` may see, or 0 if any will do."""
        generation, noted = self._latest.get(name, (0, 0.0))
        return generation if time.monotonic() < noted + _policy.OWN_CHANGE_SECONDS else 0

    def note(self, name: str, generation: int, before: int) -> None:
        """Records a change. `before` is what `min_generation` gave before the change was sent.

        If another thread has recorded a change since then, the higher generation is kept. Otherwise
        this one is, even if it is lower: restoring a backup takes an index's generations back.
        """
        # An unnamed index lives on one server, so no read of it can lag.
        if is_handle(name):
            return
        with self._lock:
            known, now = self.min_generation(name), time.monotonic()
            self._latest[name] = generation if known == before else max(generation, known), now
            self._latest.move_to_end(name)
            while not self.min_generation(oldest := next(iter(self._latest))) and oldest != name:
                del self._latest[oldest]

    def including_own_changes(self, request: Message, name: str) -> Message:
        """Returns `request`, or if need be a copy that asks to see this client's last change."""
        least = name in self._latest and self.min_generation(name)
        if not least or request.freshness.at_generation:
            return request
        copy = copy_of(request)
        copy.freshness.min_generation = max(least, request.freshness.min_generation)
        return copy


def restart_if_collected(request: Message, read: Callable[[], T]) -> T:
    """Calls `read`, whose batches all ask for the generation that answered the first.

    The server may drop that generation before the last batch. The read then starts again, a few
    times at most, unless `request` shows that the caller chose the generation.
    """
    for _ in range(0 if request.freshness.at_generation else _policy.GENERATION_RESTARTS):
        with suppress(AbortedError):
            return read()
    return read()
