"""A gRPC client of a few lines, for what no library will do: send slowly, or stop reading."""

import socket
import struct
import threading
from contextlib import suppress

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_FRAME_BYTES = 16384


class RawConnection:
    """One HTTP/2 connection that carries one call. Use it in a `with`.

    `ended` is set once the server has ended the call or the connection, and `trailers` then holds
    its last headers, still encoded. Unless `reads`, nothing is ever taken from the socket.
    """

    def __init__(self, address, reads=True):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host.strip("[]"), int(port)), timeout=120)
        self.ended = threading.Event()
        self.trailers = b""
        self.pongs = 0
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        self._windows = [65535, 65535]
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send_frame(SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, 1 << 30))
        self.send_frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        if reads:
            threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def send_frame(self, kind, flags, stream, payload):
        header = struct.pack(">IBBI", len(payload), kind, flags, stream)[1:]
        with self._sending:
            self.socket.sendall(header + payload)

    def start(self, method, message_bytes, metadata=()):
        """Begins a call and its message, whose bytes `send` then sends."""
        fields = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", f"/clserve.v1.Compute/{method}"),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            *metadata,
        ]
        block = b"".join(
            bytes([0, len(key)]) + key.encode() + bytes([len(value)]) + value.encode()
            for key, value in fields
        )
        self.send_frame(HEADERS, END_HEADERS, 1, block)
        self.send(struct.pack(">BI", 0, message_bytes))

    def send(self, data, last=False):
        """Sends within the server's flow control. False if the call ended first."""
        rest = memoryview(data)
        while rest:
            with self._changed:
                assert self._changed.wait_for(
                    lambda: min(self._windows) > 0 or self.ended.is_set(), 120
                )
                if self.ended.is_set():
                    return False
                size = min(len(rest), _FRAME_BYTES, *self._windows)
                self._windows = [window - size for window in self._windows]
            piece, rest = rest[:size], rest[size:]
            self.send_frame(DATA, END_STREAM if last and not rest else 0, 1, piece)
        return True

    def _read(self):
        with suppress(OSError, ValueError), self.socket.makefile("rb") as incoming:
            while len(header := incoming.read(9)) == 9:
                size, kind, flags, stream = struct.unpack(">IBBI", b"\0" + header)
                self._handle(kind, flags, stream, incoming.read(size))
        self._handle(GOAWAY, 0, 0, b"")

    def _handle(self, kind, flags, stream, payload):
        if kind in (SETTINGS, PING) and not flags & ACK:
            self.send_frame(kind, ACK, 0, payload if kind == PING else b"")
        with self._changed:
            if kind == SETTINGS:
                settings = dict(struct.iter_unpack(">HI", payload))
                self._windows[1] += settings.get(_INITIAL_WINDOW_SIZE, 65535) - 65535
            elif kind == WINDOW_UPDATE:
                self._windows[stream] += int.from_bytes(payload, "big")
            elif kind == PING and flags & ACK:
                self.pongs += 1
            elif kind == HEADERS and flags & END_STREAM:
                self.trailers = payload
                self.ended.set()
            elif kind in (RST_STREAM, GOAWAY):
                self.ended.set()
            self._changed.notify_all()

    def succeeded(self):
        """Waits for the call's end, and says whether its status is OK."""
        assert self.ended.wait(120)
        return b"grpc-status\x010" in self.trailers
