"""Awaits code that makes blocking calls, so that the client's logic is written only once."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ._cancellation import Cancellation
from ._errors import DeadlineExceededError

T = TypeVar("T")

_END: Any = object()


class Workers:
    """Up to `count` threads, which start when they are needed and end with this object."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "clserve-async")

    async def run(
        self, work: Callable[[], T], timeout: float | None, cancellation: Cancellation | None = None
    ) -> T:
        """Awaits `work` on a thread. Cancelling this cancels the calls that it makes.

        `timeout` is that of those calls. They keep it themselves, once they have a thread.
        """
        cancellation = cancellation or Cancellation()
        job = self._threads.submit(contextvars.copy_context().run, cancellation.run, work)
        outcome = asyncio.wrap_future(job)
        try:
            if timeout is not None and timeout > 0:
                await asyncio.wait(
                    [outcome], timeout=cancellation.since + timeout - time.monotonic()
                )
                if job.cancel():
                    raise DeadlineExceededError(
                        f"the call's timeout of {timeout} s passed behind this client's other calls"
                    )
            return await outcome
        except BaseException:
            outcome.cancel()
            cancellation.cancel()
            raise


def blocking_iterator(source: AsyncIterator[T], cancellation: Cancellation) -> Iterator[T]:
    """For a worker to read. Each item is awaited in the event loop that calls this."""
    loop = asyncio.get_running_loop()

    async def next_item() -> T:
        return await anext(source, _END)

    def items() -> Iterator[T]:
        while True:
            coming = cancellation.watch(asyncio.run_coroutine_threadsafe(next_item(), loop))
            if (item := coming.result()) is _END:
                return
            yield item

    return items()
