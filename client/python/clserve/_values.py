"""What operations take besides NumPy arrays: arrays and indexes on the server, and step outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._leases import Lease
from ._options import IndexOptions
from ._records import Execution
from ._wire import DTYPES, HostArray, HostTensor, Spec, dtype_number

if TYPE_CHECKING:
    from types import EllipsisType

KeyEntry: TypeAlias = "int | np.integer[Any] | slice | EllipsisType | None"
Key: TypeAlias = "KeyEntry | tuple[KeyEntry, ...]"


class ArrayOwner(Protocol):
    """What a DeviceArray needs of the Client that made it."""

    def slice(self, values: DeviceArray, key: Key, *, keep: bool) -> Any: ...

    def download(self, values: DeviceArray) -> HostArray: ...


class StepOwner(Protocol):
    """What a StepOutput needs of the Pipeline that has its step."""

    def slice(self, values: StepOutput, key: Key) -> StepOutput: ...


@dataclass(frozen=True)
class FixedPoint:
    """An int8 or int16 array whose elements stand for `element / 2**fraction_bits`."""

    array: ArrayLike
    fraction_bits: int


class DeviceArray:
    """An immutable array on the server, which lives as long as this object.

    Indexing gives another DeviceArray, and `numpy.asarray` fetches the elements. `execution` tells
    how the call that made it ran, and is None after an upload.
    """

    def __init__(
        self, client: ArrayOwner, lease: Lease, spec: Spec, execution: Execution | None = None
    ) -> None:
        self._client = client
        self._lease = lease
        self.spec = spec
        self.execution = execution

    @property
    def handle(self) -> str:
        return self._lease.handle

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def fraction_bits(self) -> int:
        return self.spec.fraction_bits

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    def release(self) -> None:
        """Frees the server's memory now, rather than when this object is collected."""
        self._lease.release()

    def __enter__(self) -> DeviceArray:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of an array with no axes")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    # Python would otherwise compare identities, and find `array[0] == 0` false whatever it holds.
    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != other

    def __getitem__(self, key: Key) -> DeviceArray:
        output: DeviceArray = self._client.slice(self, key, keep=True)
        return output

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return np.asarray(self._client.download(self), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray belongs to its Client; pickle numpy.asarray(it) instead")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


@dataclass(frozen=True)
class Index:
    """Points prepared for searching. One made without a name lives as long as this object.

    In a listing, `error` says why an index's file cannot be read; only `name` is set beside it.
    """

    name: str
    generation: int
    dtype: np.dtype[Any] | None
    rows: int
    dimensions: int
    options: IndexOptions
    has_ids: bool
    error: str = ""
    execution: Execution | None = field(default=None, compare=False, repr=False)
    _lease: Lease | None = field(default=None, compare=False, repr=False)
    # The Client, which renews the lease only while something refers to it.
    _client: object = field(default=None, compare=False, repr=False)

    def release(self) -> None:
        """Frees an unnamed index now. A named one stays until `Client.delete_index`."""
        if self._lease:
            self._lease.release()


@dataclass(frozen=True, eq=False)
class StepOutput:
    """A result of a step, for later steps of its pipeline. Indexing it adds a slice step."""

    pipeline: StepOwner
    step: int
    output: int
    # As the client expects it. None if the server is going to refuse the step.
    spec: Spec | None

    def __getitem__(self, key: Key) -> StepOutput:
        return self.pipeline.slice(self, key)

    # Python would otherwise iterate by indexing, and add a step for each row.
    __iter__ = None


Input: TypeAlias = "ArrayLike | FixedPoint | DeviceArray | StepOutput"
Operand: TypeAlias = HostTensor | DeviceArray | StepOutput


def host_tensor(value: ArrayLike | FixedPoint, name: str) -> HostTensor:
    if isinstance(value, FixedPoint):
        spec, array = host_tensor(value.array, name)
        return HostTensor(spec._replace(fraction_bits=value.fraction_bits), array)
    # Merely naming numpy.ma imports it, which takes longer than a hundred calls.
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise TypeError(f"{name} has masked elements; pass its compressed() or filled() instead")
    array = np.asarray(value)
    return HostTensor(Spec(DTYPES[dtype_number(array.dtype, name)], array.shape), array)


def operand(value: Input, name: str) -> Operand:
    return value if isinstance(value, (DeviceArray, StepOutput)) else host_tensor(value, name)
