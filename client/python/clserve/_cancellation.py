"""Lets one thread end the blocking calls that another is making."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from types import GeneratorType
from typing import Any, TypeVar

T = TypeVar("T")


def cancel(work: Any) -> None:
    """Cancels a gRPC call or a future.

    An interceptor, such as OpenTelemetry's, may hand over a stream as a plain generator. That
    cannot be cancelled, and grpcio ends the call behind it once the generator is dropped.
    """
    if not isinstance(work, GeneratorType):
        work.cancel()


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
            cancel(future)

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
