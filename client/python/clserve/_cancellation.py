"""Lets one thread end the blocking calls that another is making."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

T = TypeVar("T")


class Cancellation:
    """The calls that are made inside `run`. Once cancelled, they raise and make no more requests.

    Their timeouts count from `since`, when the work was asked for.
    """

    def __init__(self) -> None:
        self.since = time.monotonic()
        self._is_cancelled = threading.Event()
        self._lock = threading.Lock()
        self._watched: weakref.WeakSet[Any] = weakref.WeakSet()

    def run(self, work: Callable[[], T]) -> T:
        this_thread.cancellation = self
        try:
            return work()
        finally:
            this_thread.cancellation = None

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled.set()
            watched = list(self._watched)
        for future in watched:
            future.cancel()

    def watch(self, future: T) -> T:
        """Has a gRPC call, or anything else with a `cancel` method, cancelled with the rest."""
        with self._lock:
            self._watched.add(future)
        if self._is_cancelled.is_set():
            self.cancel()
        return future

    def check(self) -> None:
        if self._is_cancelled.is_set():
            raise CancelledError

    def sleep(self, seconds: float) -> None:
        self._is_cancelled.wait(seconds)


class _ThisThread(threading.local):
    cancellation: Cancellation | None = None


this_thread = _ThisThread()
