"""Calls a server as stock stubs would: plain messages, and none of the client library's help."""

import mmap
import socket
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from clserve._wire import DTYPES, dtype_number, pb


class RawStub:
    """`stub.Histogram(input=...)` takes the request's fields; `stub.Upload(messages)` a stream."""

    def __init__(self, address, credentials=None, metadata=()):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self.metadata = metadata

    def method(self, name):
        streams = {"Upload": "stream_unary", "Download": "unary_stream", "ScanRows": "unary_stream"}
        kind = streams.get(name, "unary_unary")
        return getattr(self.channel, kind)(
            f"/clserve.v1.Compute/{name}",
            lambda fields: getattr(pb, f"{name}Request")(**fields).SerializeToString(),
            getattr(pb, f"{name}Response").FromString,
        )

    def __getattr__(self, name):
        def call(messages=None, /, **fields):
            request = fields if messages is None else iter(messages)
            return self.method(name)(request, timeout=120, metadata=self.metadata)

        return call

    def upload(self, array, **header):
        return self.Upload([{"header": spec(array) | header, "data": array.tobytes()}]).handle

    def download(self, handle, **fields):
        return b"".join(chunk.data for chunk in self.Download(handle=handle, **fields))

    def health(self, service=""):
        """1 is SERVING. The messages are small enough to spell out."""
        request = bytes([10, len(service)]) + service.encode()
        return self.channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=120)[1]

    def usage(self):
        """Handles, and bytes on the host and the devices."""
        info = self.GetServerInfo()
        on_devices = sum(device.used_bytes for device in self.ListDevices().devices)
        return info.handles, info.host_used_bytes + on_devices


class Region:
    """Shared memory, by the documented handshake."""

    def __init__(self, path, size):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.greeting = self.socket.recv(100)
        self.socket.sendall(f"{size}\n".encode())
        self.answer, descriptors, *_ = socket.recv_fds(self.socket, 1000, 1)
        if descriptors:
            self.id = self.answer.split()[1].decode()
            self.file = open(descriptors[0], "r+b")  # noqa: SIM115
            self.bytes = np.frombuffer(mmap.mmap(self.file.fileno(), size), np.uint8)


def spec(array):
    return {"dtype": dtype_number(array.dtype, "array"), "shape": array.shape}


def inline(array):
    array = np.asarray(array)
    return {"tensor": spec(array) | {"data": array.tobytes()}}


def array_of(value):
    return np.frombuffer(value.tensor.data, DTYPES[value.tensor.dtype]).reshape(value.tensor.shape)


@contextmanager
def refused(code, text="", retry=None):
    """`retry`, if given, is what the trailing metadata must say of trying again."""
    with pytest.raises(grpc.RpcError) as raised:
        yield
    assert raised.value.code().name == code, raised.value.details()
    assert text in raised.value.details()
    if retry:
        assert dict(raised.value.trailing_metadata())["clserve-retry"] == retry
