"""The messages of clserve.v1, and NumPy's types in them.

The classes are made from a descriptor set in a pool of their own, so they work with any version of
protobuf and beside a program's own stubs of the same files. `./dev build` keeps that set current.
"""

from __future__ import annotations

import functools
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from numpy.typing import DTypeLike, NDArray

Message: TypeAlias = Any
HostArray: TypeAlias = NDArray[Any]
# An encoded message, as `bytes` and flat arrays of bytes that are yet to be joined.
Parts: TypeAlias = list[Any]

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("descriptors.binpb").read_bytes()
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
# An array of one of these is sent as it is.
NUMBER_TYPES = frozenset(DTYPES.values())
_BOOL = np.dtype(np.bool_)
# Up to this size, a copy of an array is quicker to make than a view of its bytes.
_MOST_COPIED_BYTES = 16 << 10
# A boolean is one byte, 0 or 1, so the server takes it as uint8.
_DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
_DTYPE_NUMBERS[_BOOL] = _DTYPE_NUMBERS[np.dtype(np.uint8)]
# The little-endian form of each type that can be sent, in either byte order.
SENT_AS = {dtype.newbyteorder(order): dtype for dtype in _DTYPE_NUMBERS for order in ("<", ">")}


def dtype_number(dtype: DTypeLike, name: str) -> int:
    """The DataType of a NumPy type of numbers, in either byte order."""
    given = np.dtype(dtype)
    if given not in SENT_AS or given == _BOOL:
        accepted = ", ".join(known.name for known in DTYPES.values())
        raise TypeError(f"{name} is {given}; it must be one of {accepted}")
    return _DTYPE_NUMBERS[SENT_AS[given]]


def copy_of(message: Message) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def is_handle(name: str) -> bool:
    """Whether the name of an index is a handle, as that of every unnamed index is."""
    return name.startswith("@")


class Spec(NamedTuple):
    """The type and shape of a tensor. The type is little-endian, as on the wire."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fraction_bits: int = 0
    # The names along the last axis, if it has any. Only the client knows them.
    columns: tuple[str, ...] = ()

    @classmethod
    def read(cls, message: Message) -> Spec:
        return cls(DTYPES[message.dtype], tuple(message.shape[:]), message.fraction_bits)

    def write(self, message: Message) -> Message:
        message.dtype = _DTYPE_NUMBERS[self.dtype]
        message.shape.extend(self.shape)
        message.fraction_bits = self.fraction_bits
        return message

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, raw: HostArray, offset: int = 0) -> HostArray:
        """The tensor that lies in an array of bytes."""
        return np.ndarray(self.shape, self.dtype, raw, offset)


class HostTensor(NamedTuple):
    """A caller's array, with any strides and byte order."""

    spec: Spec
    array: HostArray

    def encode(self) -> Parts:
        """Encodes it as a Value message with the data inline."""
        spec, array = self
        array = np.ascontiguousarray(array, spec.dtype)
        is_small = array.nbytes <= _MOST_COPIED_BYTES
        raw = array.tobytes() if is_small else array.ravel().view(np.uint8)
        return [_start_of_inline_value(spec), raw]


@functools.lru_cache(1024)
def encode_shared(spec: Spec, region: str, offset: int) -> bytes:
    """Encodes a Value message for a tensor in shared memory."""
    value = pb.Value(shared={"region": region, "offset": offset})
    spec.write(value.shared)
    encoded: bytes = value.SerializeToString()
    return encoded


def inline_array(value: Message) -> HostArray:
    """The caller's own array for a Value message that has its data inline."""
    tensor = value.tensor
    return np.ndarray(tensor.shape[:], DTYPES[tensor.dtype], tensor.data).copy()


# The functions below encode the fields that hold arrays by hand, because protobuf would copy each
# array three times. They rely on this: encoded fields that lie end to end are a valid message.


def _varint(number: int) -> bytes:
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7) if number >> 7 else bytes([number])


@functools.lru_cache(1024)
def _field_prefix(kind: Any, path: str, size: int) -> bytes:
    """The tags and the lengths that stand before `size` bytes of a field."""
    name, _, rest = path.partition(".")
    field = kind.DESCRIPTOR.fields_by_name[name]
    inner = _field_prefix(getattr(pb, field.message_type.name), rest, size) if rest else b""
    return _varint(field.number << 3 | 2) + _varint(len(inner) + size) + inner


@functools.lru_cache(1024)
def _start_of_inline_value(spec: Spec) -> bytes:
    start: bytes = spec.write(pb.Tensor()).SerializeToString()
    start += _field_prefix(pb.Tensor, "data", spec.nbytes)
    return _field_prefix(pb.Value, "tensor", len(start) + spec.nbytes) + start


def embed(kind: Any, field: str, parts: Parts) -> Parts:
    """Encodes `parts` as the field `field` of a message of class `kind`.

    `field` may be a path, such as "filter.allow_ids".
    """
    return [_field_prefix(kind, field, sum(map(len, parts))), *parts]


def encode_upload(start: Message, chunks: Iterable[HostArray]) -> Iterator[bytes]:
    """An UploadRequest for each chunk, the first with the fields of `start`."""
    # grpcio takes only `bytes`, and making those holds the interpreter lock, so that stripes would
    # run one at a time. NumPy fills a BytesIO without the lock, and `getvalue` then copies nothing
    # provided that grpcio has let go of the last value. It keeps one, so two buffers take turns.
    buffers = [io.BytesIO(), io.BytesIO()]
    for turn, chunk in enumerate(chunks):
        head = b"" if turn else start.SerializeToString()
        head += _field_prefix(pb.UploadRequest, "data", chunk.nbytes)
        if len(buffers[turn % 2].getvalue()) != len(head) + chunk.nbytes:
            buffers[turn % 2] = io.BytesIO(bytes(len(head) + chunk.nbytes))
        buffer, dtype = buffers[turn % 2], chunk.dtype.newbyteorder("<")
        buffer.seek(0)
        buffer.write(head)
        np.frombuffer(buffer.getbuffer()[len(head) :], dtype).reshape(chunk.shape)[...] = chunk
        yield buffer.getvalue()


def decode_chunk(encoded: bytes, expected: int) -> HostArray:
    """The `data` of a DownloadResponse, with no copy if it has the size expected of it."""
    start = len(encoded) - expected
    if start > 0 and encoded.endswith(
        _field_prefix(pb.DownloadResponse, "data", expected), 0, start
    ):
        return np.frombuffer(encoded, np.uint8, offset=start)
    return np.frombuffer(pb.DownloadResponse.FromString(encoded).data, np.uint8)
