"""One gRPC channel with its credentials. It makes single tries, and raises the package's errors."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any

import grpc

from . import _policy
from ._cancellation import cancel
from ._credentials import Credentials
from ._errors import Error, UnavailableError, error_for
from ._options import Call
from ._target import authority_of, is_on_this_host
from ._wire import Message, pb

# The server's trailing metadata that says whether to try later or elsewhere.
_RETRY_KEY = "clserve-retry"
# What gRPC gives when a server that is stopping, or a proxy that has lost its server, drops a call.
_DROPPED = (grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN)
# For each method, what decodes its response.
_DECODERS = {
    name.removesuffix("Response"): message.FromString
    for name, message in vars(pb).items()
    if name.endswith("Response")
}
_SHORTEST_KEEPALIVE_SECONDS = 1
_LONGEST_KEEPALIVE_SECONDS = 24 * 3600


def _channel_options(keepalive: float) -> dict[str, int | str]:
    times = {
        "grpc.initial_reconnect_backoff_ms": _policy.FIRST_RECONNECT_SECONDS,
        "grpc.max_reconnect_backoff_ms": _policy.LONGEST_RECONNECT_SECONDS,
        "grpc.dns_min_time_between_resolutions_ms": _policy.LONGEST_RECONNECT_SECONDS,
        # Despite its name, this is how long an attempt to connect may take.
        "grpc.min_reconnect_backoff_ms": keepalive / 2,
        "grpc.keepalive_time_ms": keepalive,
        # How long a ping may go unanswered. Which of the two counts depends on grpcio's version.
        "grpc.keepalive_timeout_ms": keepalive,
        "grpc.http2.ping_timeout_ms": keepalive,
    }
    return {
        **{key: int(seconds * 1000) for key, seconds in times.items()},
        "grpc.http2.max_pings_without_data": 0,
        # Idle connections ping too. A retry would otherwise wait anew on each to a frozen server.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.lb_policy_name": "round_robin",
        "grpc.max_receive_message_length": -1,
        # Channels with equal settings would otherwise share one connection.
        "grpc.use_local_subchannel_pool": 1,
        # Session.retry makes the retries, since they must repeat a call's transfers too.
        "grpc.enable_retries": 0,
        "grpc.enable_channelz": 0,
        # A download is read by the thread that asks for it.
        "SingleThreadedUnaryStream": 1,
    }


class Connection:
    """Spreads calls over the addresses of `target`, or sends them all to `address`, one of those.

    Thread-safe. The first call opens the channel, whose sockets no other shares.
    """

    def __init__(
        self, target: str, credentials: Credentials, keepalive: float, address: str = ""
    ) -> None:
        if not _SHORTEST_KEEPALIVE_SECONDS <= keepalive <= _LONGEST_KEEPALIVE_SECONDS:
            raise ValueError(f"keepalive is {keepalive} seconds; it must be from 1 second to a day")
        self.target = target
        self.address = address or target
        self.keepalive = keepalive
        self._credentials = credentials
        token = credentials.token
        self._authorization = (("authorization", f"Bearer {token}"),) if token else ()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._channel: Any = None
        self._methods: dict[tuple[str, str], Any] = {}

    def to(self, address: str) -> Connection:
        """A new connection with the same credentials."""
        self.check_usable()
        return Connection(self.target, self._credentials, self.keepalive, address)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._methods.clear()
            if self._channel is not None:
                self._channel.close()

    def check_usable(self) -> None:
        if self._closed:
            raise ValueError("the Client is closed")
        if os.getpid() != self._process:
            raise RuntimeError("a Client cannot cross a fork; make a new one in each process")

    def unary(self, method: str, request: Message | bytes, call: Call) -> Message:
        """Sends one message and waits for one.

        A streaming method with only one message goes this way too, since grpcio would start a
        thread for a stream.
        """
        encoded = request if isinstance(request, bytes) else request.SerializeToString()
        if call.cancellation:
            # No other thread can cancel a blocking request, and a future would cost a thread.
            (response,) = self.receive(method, encoded, call)
        else:
            invoke = self._method("unary_unary", method)
            response = self._invoke(invoke, encoded, len(encoded), call)
        return _DECODERS[method](response)

    def start_unary(self, method: str, request: Message, call: Call) -> Any:
        """Returns a grpc.Future of the encoded response."""
        encoded = request.SerializeToString()
        return self._start(self._method("unary_unary", method).future, encoded, len(encoded), call)

    def upload(self, messages: Iterator[bytes], largest: int, call: Call) -> Message:
        method, cancellation = self._method("stream_unary", "Upload"), call.cancellation

        def invoke(*args: object, **kwargs: object) -> Any:
            if cancellation is None:
                return method(*args, **kwargs)
            return cancellation.watch(method.future(*args, **kwargs)).result()

        return pb.UploadResponse.FromString(self._invoke(invoke, messages, largest, call))

    def upload_from_this_thread(
        self, messages: Iterator[bytes], largest: int, call: Call
    ) -> Message:
        """Like `upload`, for messages that come from the caller's code.

        grpcio would run that code on a thread of its own, and turn its exceptions into a status.
        Empty messages fill the code's pauses, so that the server keeps waiting.
        """
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Released each time that grpcio wants a message, and when the call ends.
        wanted = threading.Semaphore(0)

        def outgoing() -> Iterator[bytes]:
            wanted.release()
            while True:
                try:
                    message = outbox.get(timeout=_policy.HEARTBEAT_SECONDS)
                except queue.Empty:
                    yield b""
                    continue
                if message is None:
                    return
                yield message
                wanted.release()

        start = self._method("stream_unary", "Upload").future
        response = self._start(start, outgoing(), largest, call)
        try:
            response.add_done_callback(lambda _: wanted.release())
            while wanted.acquire() and not response.done():
                outbox.put(message := next(messages, None))
                if message is None:
                    break
            if failure := response.exception():
                raise self._error(failure)
            return pb.UploadResponse.FromString(response.result())
        finally:
            # In this order: the server takes the end of a stream to mean that it has every row.
            response.cancel()
            outbox.put(None)

    def receive(
        self, method: str, request: Message | bytes, call: Call
    ) -> Generator[bytes, None, None]:
        """The encoded responses of a method, which this thread reads as a stream."""
        encoded = request if isinstance(request, bytes) else request.SerializeToString()
        stream = self._start(self._method("unary_stream", method), encoded, len(encoded), call)
        try:
            yield from stream
        except grpc.RpcError as failure:
            call.failures += 1
            # gRPC gives one status for the caller's cancelling and for the server's dropping it.
            if call.cancellation:
                call.cancellation.check()
            raise self._error(failure) from None
        finally:
            cancel(stream)

    def _start(self, method: Any, request: object, largest: int, call: Call) -> Any:
        """Returns a request in flight, as a future or a stream."""
        started = self._invoke(method, request, largest, call)
        return call.cancellation.watch(started) if call.cancellation else started

    def _invoke(self, method: Any, request: object, largest: int, call: Call) -> Any:
        metadata = (*self._authorization, ("clserve-message-bytes", str(largest)))
        try:
            return method(request, timeout=call.seconds_left(), metadata=metadata)
        except BaseException as failure:
            call.failures += 1
            if isinstance(failure, grpc.RpcError):
                raise self._error(failure) from None
            raise

    def _method(self, kind: str, name: str) -> Any:
        if method := self._methods.get((kind, name)):
            return method
        with self._lock:
            self.check_usable()
            if self._channel is None:
                self._channel = self._open()
            method = getattr(self._channel, kind)(f"/clserve.v1.Compute/{name}")
            self._methods[kind, name] = method
            return method

    def _open(self) -> Any:
        options = _channel_options(self.keepalive)
        is_direct = self.address != self.target
        if is_direct and (authority := authority_of(self.target)):
            options["grpc.default_authority"] = authority
        # no_proxy lists names, and would not match the address that one stands for.
        if is_direct or is_on_this_host(self.target):
            options["grpc.enable_http_proxy"] = 0
        if self._credentials.tls is None:
            return grpc.insecure_channel(self.address, list(options.items()))
        return grpc.secure_channel(self.address, self._credentials.tls, list(options.items()))

    def _error(self, failure: Any) -> Error:
        code, message = failure.code(), failure.details()
        if code in _DROPPED and not self._closed:
            message = f"it dropped the call: {message}"
        elif code != grpc.StatusCode.UNAVAILABLE:
            return error_for(code.name, message)
        error = UnavailableError(f"clserved at {self.target} is unavailable: {message}")
        error.advice = dict(failure.trailing_metadata() or ()).get(_RETRY_KEY)
        return error
