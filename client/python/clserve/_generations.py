"""Lets a client read its own changes through any replica."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict

from . import _policy
from ._wire import Message


class Generations:
    """The generation that this client's latest change gave each name. Thread-safe.

    Each is kept only until every replica has long since seen it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A generation and the time at which it was noted, with the oldest first.
        self._latest: OrderedDict[str, tuple[int, float]] = OrderedDict()

    def least(self, name: str) -> int:
        """What a read must ask for, or 0."""
        generation, noted = self._latest.get(name, (0, 0.0))
        return generation if time.monotonic() < noted + _policy.OWN_CHANGE_SECONDS else 0

    def note(self, name: str, generation: int, before: int) -> None:
        """Records a change. `before` is what `least` gave before that change was sent.

        Another thread's change since then may be the later one. Without such a change this one is,
        even if a restored backup has taken the name's generations back.
        """
        # An unnamed index has only one replica.
        if name.startswith("@"):
            return
        with self._lock:
            known, now = self.least(name), time.monotonic()
            self._latest[name] = generation if known == before else max(generation, known), now
            self._latest.move_to_end(name)
            while not self.least(oldest := next(iter(self._latest))) and oldest != name:
                del self._latest[oldest]

    def fresh_enough(self, request: Message, name: str) -> Message:
        """A request that reads the index `name`, or a copy that asks for this client's changes."""
        least = self.least(name)
        if not least or request.freshness.at_generation:
            return request
        copy = type(request)()
        copy.CopyFrom(request)
        copy.freshness.min_generation = max(least, request.freshness.min_generation)
        return copy
