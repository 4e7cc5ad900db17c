"""gRPC channels to one target, with credentials, deadlines and retries."""

from __future__ import annotations

import os
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from ._credentials import Credentials
from ._errors import Error, UnavailableError, error_for
from ._options import Call
from ._wire import Message, pb

T = TypeVar("T")

# A route names a channel. BALANCED spreads calls over every address of the target. DIRECT stays
# with one server, as handles and shared memory need; higher numbers are more connections like it.
BALANCED = -1
DIRECT = 0

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 2.0
# How a server that is starting or draining ends its refusal. A balancer may send the next try
# elsewhere, so that many tries follow with no pause.
_TRY_ANOTHER_REPLICA = "or try another replica"
_MAX_TRIES_ELSEWHERE = 16
# What gRPC gives when a server that is stopping, or a proxy that has lost its server, drops a call.
_DROPPED = (grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN)
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Channels with equal settings would otherwise share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    # A download is read by the thread that asks for it.
    ("SingleThreadedUnaryStream", 1),
    ("grpc.initial_reconnect_backoff_ms", int(_FIRST_BACKOFF_SECONDS * 1000)),
    ("grpc.max_reconnect_backoff_ms", int(_MAX_BACKOFF_SECONDS * 1000)),
)


class Connection:
    """Thread-safe. Each channel is opened by the first call that takes its route."""

    def __init__(self, target: str, credentials: Credentials, retries: int) -> None:
        self.target = target
        self._credentials = credentials.tls
        token = credentials.token
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._retries = retries
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._channels: dict[int, Any] = {}
        self._methods: dict[tuple[str, str, int], Any] = {}

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._methods.clear()
            while self._channels:
                self._channels.popitem()[1].close()

    def check_usable(self) -> None:
        if self._closed:
            raise ValueError("the Client is closed")
        if os.getpid() != self._process:
            raise RuntimeError("a Client cannot cross a fork; make a new one in each process")

    def retrying(self, call: Call, attempt: Callable[..., T], *arguments: object) -> T:
        """Repeats `attempt`, with backoff, while the server is unavailable and time is left."""
        backoff = _FIRST_BACKOFF_SECONDS
        retries, tries_elsewhere = self._retries, _MAX_TRIES_ELSEWHERE
        while retries > 0:
            try:
                return attempt(*arguments)
            except UnavailableError as refusal:
                if tries_elsewhere > 0 and str(refusal).endswith(_TRY_ANOTHER_REPLICA):
                    tries_elsewhere -= 1
                    continue
                retries -= 1
                pause = backoff * random.uniform(0.5, 1.0)
                left = call.seconds_left()
                if left is not None and left <= pause:
                    raise
            time.sleep(pause)
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
        return attempt(*arguments)

    def unary(self, method: str, request: Message | bytes, call: Call, route: int) -> Message:
        return self.retrying(call, self.unary_once, method, request, call, route)

    def unary_once(self, method: str, request: Message | bytes, call: Call, route: int) -> Message:
        """Also for a stream of one message, which grpcio would otherwise give a thread."""
        encoded = request if isinstance(request, bytes) else request.SerializeToString()
        response = self._invoke("unary_unary", method, encoded, len(encoded), call, route)
        return getattr(pb, f"{method}Response").FromString(response)

    def upload(self, messages: Iterator[bytes], largest: int, call: Call, route: int) -> Message:
        response = self._invoke("stream_unary", "Upload", messages, largest, call, route)
        return pb.UploadResponse.FromString(response)

    def upload_from_this_thread(
        self, messages: Iterator[bytes], largest: int, call: Call, route: int
    ) -> Message:
        """Like `upload`, for messages that come from the caller's code.

        grpcio would run that code on a thread of its own, and turn its exceptions into a status.
        """
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Released each time that grpcio wants a message, and when the call ends.
        wanted = threading.Semaphore(0)

        def next_message() -> bytes | None:
            wanted.release()
            return outbox.get()

        start = self._bind("stream_unary", "Upload", route).future
        metadata = (*self._metadata, ("clserve-message-bytes", str(largest)))
        response = start(iter(next_message, None), timeout=call.seconds_left(), metadata=metadata)
        response.add_done_callback(lambda _: wanted.release())
        try:
            while wanted.acquire() and not response.done():
                outbox.put(message := next(messages, None))
                if message is None:
                    break
            return pb.UploadResponse.FromString(response.result())
        except grpc.RpcError as failure:
            if failure is not response:
                raise
            raise self._error(failure) from None
        finally:
            # In this order: the server takes the end of a stream to mean that it has every row.
            response.cancel()
            outbox.put(None)

    def download(self, request: Message, call: Call, route: int) -> Iterator[bytes]:
        encoded = request.SerializeToString()
        stream = self._invoke("unary_stream", "Download", encoded, len(encoded), call, route)
        try:
            yield from stream
        except grpc.RpcError as failure:
            raise self._error(failure) from None
        finally:
            stream.cancel()

    def _invoke(
        self, kind: str, method: str, request: object, largest: int, call: Call, route: int
    ) -> Any:
        invoke = self._methods.get((kind, method, route)) or self._bind(kind, method, route)
        metadata = (*self._metadata, ("clserve-message-bytes", str(largest)))
        try:
            return invoke(request, timeout=call.seconds_left(), metadata=metadata)
        except BaseException as failure:
            call.failures += 1
            if isinstance(failure, grpc.RpcError):
                raise self._error(failure) from None
            raise

    def _bind(self, kind: str, method: str, route: int) -> Any:
        with self._lock:
            self.check_usable()
            if route not in self._channels:
                self._channels[route] = self._open(route)
            invoke = getattr(self._channels[route], kind)(f"/clserve.v1.Compute/{method}")
            self._methods[kind, method, route] = invoke
            return invoke

    def _open(self, route: int) -> Any:
        policy = "round_robin" if route == BALANCED else "pick_first"
        options = (*_CHANNEL_OPTIONS, ("grpc.lb_policy_name", policy))
        if self._credentials is None:
            return grpc.insecure_channel(self.target, options)
        return grpc.secure_channel(self.target, self._credentials, options)

    def _error(self, failure: Any) -> Error:
        code, message = failure.code(), failure.details()
        if code in _DROPPED and not self._closed:
            code, message = grpc.StatusCode.UNAVAILABLE, f"it dropped the call: {message}"
        if code == grpc.StatusCode.UNAVAILABLE:
            message = f"clserved at {self.target} is unavailable: {message}"
        return error_for(code.name, message)
