"""The AsyncClient."""

from __future__ import annotations

import asyncio
import functools
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._cancellation import Cancellation
from ._client import Client
from ._records import Execution
from ._workers import Workers, blocking_iterator

P = ParamSpec("P")
T = TypeVar("T")

# Half of what a server lets wait by default, so that one client's `gather` is not refused.
_MAX_CALLS = 64


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._call(functools.partial(method, self.blocking), *args, **kwargs)

    return call


def _iterated(
    method: Callable[Concatenate[Client, P], Iterator[T]],
) -> Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]]:
    @functools.wraps(method)
    async def call(
        self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        cancellation, timeout = Cancellation(), self._begin(kwargs)
        start = functools.partial(method, self.blocking, *args, **kwargs)
        try:
            items = await self._workers.run(start, timeout, cancellation)
            advance = functools.partial(next, items, None)
            while (item := await self._workers.run(advance, timeout, cancellation)) is not None:
                yield item
        finally:
            cancellation.cancel()

    return call


def _with_parameters_of(
    kind: Callable[P, Client],
) -> Callable[[Callable[..., None]], Callable[Concatenate[AsyncClient, P], None]]:
    """Shows type checkers and `help` the parameters of a class, as those of a constructor."""
    return functools.wraps(vars(kind)["__init__"])


class AsyncClient:
    """A Client for asyncio, with the same arguments and calls. Tasks may share one.

    Cancelling a call stops the server's work on it. `blocking` is the Client that does the work.
    """

    @_with_parameters_of(Client)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._use(Client(*args, **kwargs))

    @classmethod
    def of(cls, client: Client) -> AsyncClient:
        """One that shares the connections and handles of `client`. Closing either closes both."""
        awaited = cls.__new__(cls)
        awaited._use(client)
        return awaited

    def _use(self, client: Client) -> None:
        self.blocking = client
        self.target = client.target
        self._workers = Workers(_MAX_CALLS)
        self._executions: weakref.WeakKeyDictionary[Any, Execution] = weakref.WeakKeyDictionary()

    knn = _awaited(Client.knn)
    radius = _awaited(Client.radius)
    radius_counts = _awaited(Client.radius_counts)
    pair_counts = _awaited(Client.pair_counts)

    create_index = _awaited(Client.create_index)
    upsert = _awaited(Client.upsert)
    delete_rows = _awaited(Client.delete_rows)
    get_rows = _awaited(Client.get_rows)
    scan_rows = _iterated(Client.scan_rows)
    get_index = _awaited(Client.get_index)
    list_indexes = _awaited(Client.list_indexes)
    delete_index = _awaited(Client.delete_index)

    histogram = _awaited(Client.histogram)
    histogramdd = _awaited(Client.histogramdd)
    multiply = _awaited(Client.multiply)
    add = _awaited(Client.add)
    subtract = _awaited(Client.subtract)
    take = _awaited(Client.take)
    reduce = _awaited(Client.reduce)
    slice = _awaited(Client.slice)
    run = _awaited(Client.run)

    upload = _awaited(Client.upload)
    download = _awaited(Client.download)
    shared_array = _awaited(Client.shared_array)
    share = _awaited(Client.share)
    devices = _awaited(Client.devices)
    server_info = _awaited(Client.server_info)

    @property
    def last_execution(self) -> Execution | None:
        """How the server ran this task's latest operation, pipeline or index build."""
        return self._executions.get(asyncio.current_task())

    async def close(self) -> None:
        """Releases every DeviceArray and unnamed Index of this client, and disconnects."""
        await asyncio.to_thread(self.blocking.close)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"AsyncClient({self.target!r})"

    def _begin(self, keywords: dict[str, Any]) -> float | None:
        """The timeout of a call with these keywords. Raises if no call can be made."""
        # After a fork the workers' threads are gone, so a call would hang if it were not refused.
        self.blocking._session.connection.check_usable()
        timeout: float | None = keywords.get("timeout", self.blocking._defaults.get("timeout"))
        return timeout

    async def _call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Awaits any function that makes calls through `blocking`."""
        cancellation, timeout, workers = Cancellation(), self._begin(kwargs), self._workers
        if any(isinstance(value, AsyncIterator) for value in (*args, *kwargs.values())):
            # The iterator may itself await this client. If calls like this one held all the shared
            # threads, that would never finish, so this call gets a thread of its own.
            workers = Workers(1)

        def readable(value: Any) -> Any:
            is_async = isinstance(value, AsyncIterator)
            return blocking_iterator(value, cancellation) if is_async else value

        args, kwargs = tuple(map(readable, args)), {k: readable(v) for k, v in kwargs.items()}

        def work() -> tuple[T, Execution | None]:
            self.blocking._this_thread.execution = None
            return function(*args, **kwargs), self.blocking.last_execution

        result, execution = await workers.run(work, timeout, cancellation)
        if execution:
            self._executions[asyncio.current_task()] = execution
        return result
