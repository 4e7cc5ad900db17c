"""The messages of clserve.v1, and NumPy's types in them.

The classes are made from a descriptor set in a pool of their own, so they work with any version of
protobuf and beside a program's own stubs of the same files. After a change in proto/, run:

    protoc -Iproto --include_imports -o client/python/clserve/descriptors.binpb \
        clserve/v1/compute.proto
"""

from __future__ import annotations

import io
import math
from collections import deque
from collections.abc import Iterator
from importlib import resources
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from numpy.typing import DTypeLike, NDArray

Message: TypeAlias = Any
HostArray: TypeAlias = NDArray[Any]

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("descriptors.binpb").read_bytes()
).file

pb = SimpleNamespace(
    **{
        name.removeprefix("clserve.v1."): message
        for name, message in message_factory.GetMessages(_FILES).items()
    }
)


class Enum:
    """An enum whose values are spelled in lower case without their prefix. None is the default."""

    def __init__(self, name: str, prefix: str) -> None:
        self._field = prefix.lower()
        values = next(e.value for file in _FILES for e in file.enum_type if e.name == name)
        self.names: dict[int, Any] = {
            v.number: v.name.removeprefix(f"{prefix}_").lower() for v in values if v.number
        }
        self._numbers = {None: 0} | {name: number for number, name in self.names.items()}

    def number(self, name: str | None) -> int:
        if name not in self._numbers:
            accepted = ", ".join(map(repr, self.names.values()))
            raise ValueError(f"{self._field} is {name!r}; it must be one of {accepted}")
        return self._numbers[name]


ALGORITHM = Enum("Algorithm", "ALGORITHM")
METRIC = Enum("Metric", "METRIC")
OVERFLOW = Enum("Overflow", "OVERFLOW")
ROUNDING = Enum("Rounding", "ROUNDING")
SPLITTING = Enum("Splitting", "SPLITTING")

DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(np.dtype(name).newbyteorder("<").str)
    for number, name in Enum("DataType", "DATA_TYPE").names.items()
}
_DTYPE_NUMBERS = {
    dtype.newbyteorder(order): number for number, dtype in DTYPES.items() for order in ("<", ">")
}


def dtype_number(dtype: DTypeLike, field: str) -> int:
    """The DataType of a NumPy type in either byte order."""
    dtype = np.dtype(dtype)
    if dtype not in _DTYPE_NUMBERS:
        accepted = ", ".join(known.name for known in DTYPES.values())
        raise TypeError(f"{field} has dtype {dtype}; it must be one of {accepted}")
    return _DTYPE_NUMBERS[dtype]


class Spec(NamedTuple):
    """The type and shape of a tensor. The type is little-endian, as on the wire."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fraction_bits: int = 0

    @classmethod
    def read(cls, message: Message) -> Spec:
        return cls(DTYPES[message.dtype], tuple(message.shape), message.fraction_bits)

    def write(self, message: Message) -> None:
        message.dtype = _DTYPE_NUMBERS[self.dtype]
        message.shape.extend(self.shape)
        message.fraction_bits = self.fraction_bits

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, raw: HostArray) -> HostArray:
        """The tensor at the start of an array of bytes."""
        return raw[: self.nbytes].view(self.dtype).reshape(self.shape)


class HostTensor(NamedTuple):
    """A caller's array, with any strides and byte order."""

    spec: Spec
    array: HostArray

    def raw(self) -> HostArray:
        """Its bytes as the wire has them, copied only if they are laid out otherwise."""
        return np.ascontiguousarray(self.array, self.spec.dtype).reshape(-1).view(np.uint8)


# Chunks of a stream are framed here, because protobuf would copy each of them twice more.
_DATA_TAG = pb.UploadRequest(data=b"x").SerializeToString()[0]


def _data_prefix(size: int) -> bytes:
    prefix = [_DATA_TAG]
    while size >= 0x80:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size])


def encode_chunks(start: bytes, data: HostArray, chunk_bytes: int) -> Iterator[bytes]:
    """UploadRequests that carry `data`, the first after the encoded fields `start`."""

    def encode(fields: bytes, chunk: HostArray) -> bytes:
        return b"".join((fields, _data_prefix(chunk.size), chunk.data))

    yield encode(start, data[:chunk_bytes])
    # gRPC takes only `bytes`, and making those holds the interpreter lock, which would run stripes
    # one at a time. NumPy fills a BytesIO without the lock, and `getvalue` then copies nothing
    # provided that gRPC has let go of the last value. It keeps one, so two buffers take turns.
    buffers: deque[io.BytesIO] = deque(maxlen=2)
    for offset in range(chunk_bytes, data.size, chunk_bytes):
        chunk = data[offset : offset + chunk_bytes]
        if len(buffers) < 2 or chunk.size < chunk_bytes:
            buffer = io.BytesIO(encode(b"", chunk))
        else:
            buffer = buffers[0]
            np.frombuffer(buffer.getbuffer(), np.uint8)[-chunk_bytes:] = chunk
        buffers.append(buffer)
        yield buffer.getvalue()


def decode_chunk(encoded: bytes) -> HostArray:
    """The `data` of a DownloadResponse."""
    # A large chunk is the field alone, behind a tag and three or four bytes of length.
    for prefix_size in (4, 5):
        size = len(encoded) - prefix_size
        if size > 0 and encoded[:prefix_size] == _data_prefix(size):
            return np.frombuffer(encoded, np.uint8, offset=prefix_size)
    return np.frombuffer(pb.DownloadResponse.FromString(encoded).data, np.uint8)
