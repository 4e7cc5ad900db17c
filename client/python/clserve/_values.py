"""What operations take besides NumPy arrays: arrays and indexes on the server, and step outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import Converted, convert, whole_number
from ._errors import ConversionError
from ._leases import Lease
from ._options import IndexOptions
from ._records import Execution, Residence
from ._series import AttributeType
from ._wire import NUMBER_TYPES, SENT_AS, HostArray, HostTensor, Spec

if TYPE_CHECKING:
    from types import EllipsisType

KeyEntry: TypeAlias = "int | np.integer[Any] | slice | EllipsisType | None"
Key: TypeAlias = "KeyEntry | tuple[KeyEntry, ...]"
_Self = TypeVar("_Self", bound="_Operators")


class _Arithmetic(Protocol):
    def add(self, a: Any, b: Any) -> Any: ...

    def subtract(self, a: Any, b: Any) -> Any: ...

    def multiply(self, a: Any, b: Any) -> Any: ...


class ArrayOwner(_Arithmetic, Protocol):
    """What a DeviceArray needs of the Client that made it."""

    def slice(self, values: DeviceArray, key: Key, *, keep: bool) -> Any: ...

    def download(self, values: DeviceArray) -> HostArray: ...


class StepOwner(_Arithmetic, Protocol):
    """What a StepOutput needs of the Pipeline that has its step."""

    def slice(self, values: StepOutput, key: Key) -> StepOutput: ...


@dataclass(frozen=True)
class FixedPoint:
    """An int8 or int16 array whose elements stand for `element / 2**fraction_bits`."""

    array: object
    fraction_bits: int


class _Operators:
    """`+`, `-` and `*`, as the owner's `add`, `subtract` and `multiply`."""

    # Not an abstract class, which would slow every call's `isinstance` checks of its inputs.
    @property
    def _owner(self) -> _Arithmetic:
        raise NotImplementedError

    def _owner_beside(self, other: object) -> _Arithmetic:
        """A step's output has no value yet, so only its pipeline can take it."""
        return other.pipeline if isinstance(other, StepOutput) else self._owner

    def __add__(self: _Self, other: object) -> _Self:
        return cast(_Self, self._owner_beside(other).add(self, other))

    def __radd__(self: _Self, other: object) -> _Self:
        return cast(_Self, self._owner.add(other, self))

    def __sub__(self: _Self, other: object) -> _Self:
        return cast(_Self, self._owner_beside(other).subtract(self, other))

    def __rsub__(self: _Self, other: object) -> _Self:
        return cast(_Self, self._owner.subtract(other, self))

    def __mul__(self: _Self, other: object) -> _Self:
        return cast(_Self, self._owner_beside(other).multiply(self, other))

    def __rmul__(self: _Self, other: object) -> _Self:
        return cast(_Self, self._owner.multiply(other, self))


class DeviceArray(_Operators):
    """An immutable array on the server, which lives as long as this object.

    Indexing, `+`, `-` and `*` give another DeviceArray, and `numpy.asarray` fetches the elements.
    `execution` tells how the call that made it ran, and is None after an upload.
    """

    def __init__(
        self, client: ArrayOwner, lease: Lease, spec: Spec, execution: Execution | None = None
    ) -> None:
        self._client = client
        self._lease = lease
        self.spec = spec
        self.execution = execution

    @property
    def _owner(self) -> ArrayOwner:
        return self._client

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
    def columns(self) -> tuple[str, ...]:
        """The names along the last axis, if it came from a table that has any."""
        return self.spec.columns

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
        return np.asarray(self) == _comparable(other)

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != _comparable(other)

    def __getitem__(self, key: Key) -> DeviceArray:
        output: DeviceArray = self._client.slice(self, key, keep=True)
        return output

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return np.asarray(self._client.download(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Runs `array * self` on the server, like `self * array`. Other functions fetch it."""
        if ufunc in (np.add, np.subtract, np.multiply) and method == "__call__" and not options:
            return getattr(self._client, ufunc.__name__)(*inputs)
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(array, DeviceArray) for array in written):
            return NotImplemented
        options = {name: _fetched(value) for name, value in options.items()}
        return getattr(ufunc, method)(*map(_fetched, inputs), **options)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray belongs to its Client; pickle numpy.asarray(it) instead")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def _fetched(value: object) -> object:
    return np.asarray(value) if isinstance(value, DeviceArray) else value


def _comparable(other: object) -> object:
    """Python's own scalars are left for NumPy to compare, as it does with any array."""
    if other is None or isinstance(other, (int, float, str)):
        return other
    return host_tensor(other, "the other side of the comparison").array


@dataclass(frozen=True)
class Index:
    """Points prepared for searching. One made without a name lives as long as this object.

    In a listing, `error` says why an index's file cannot be read; only `name` is set beside it.
    `residences` and the counts of bytes are as of the call that gave this object.
    """

    name: str
    generation: int
    dtype: np.dtype[Any] | None
    rows: int
    dimensions: int
    options: IndexOptions
    has_ids: bool
    error: str = ""
    # The names of the coordinates, if it was given any.
    columns: tuple[str, ...] = ()
    # What each device holds of it. Empty in a listing, as `host_bytes` is 0.
    residences: tuple[Residence, ...] = field(default=(), compare=False)
    host_bytes: int = field(default=0, compare=False)
    disk_bytes: int = field(default=0, compare=False)
    has_string_ids: bool = False
    attribute_types: Mapping[str, AttributeType] = field(default_factory=dict, hash=False)
    # The parts that a search goes through, and their rows that are deleted but still take room.
    segments: int = field(default=0, compare=False, repr=False)
    dead_rows: int = field(default=0, compare=False, repr=False)
    # What the `upsert` or `delete_rows` that gave this object did. An upsert's rows are numbered
    # from `first_number`, and those numbers are their ids if the index has no others.
    replaced_rows: int = field(default=0, compare=False, repr=False)
    deleted_rows: int = field(default=0, compare=False, repr=False)
    first_number: int = field(default=0, compare=False, repr=False)
    execution: Execution | None = field(default=None, compare=False, repr=False)
    _lease: Lease | None = field(default=None, compare=False, repr=False)
    # The Client, which renews the lease only while something refers to it.
    _client: object = field(default=None, compare=False, repr=False)

    def release(self) -> None:
        """Frees an unnamed index now. A named one stays until `Client.delete_index`."""
        if self._lease:
            self._lease.release()


@dataclass(frozen=True, eq=False)
class StepOutput(_Operators):
    """A result of a step, for later steps of its pipeline.

    Indexing it, `+`, `-` and `*` each add a step.
    """

    pipeline: StepOwner
    step: int
    output: int
    # As the client expects it. None if only the server can tell, or is going to refuse the step.
    spec: Spec | None

    @property
    def _owner(self) -> StepOwner:
        return self.pipeline

    def __getitem__(self, key: Key) -> StepOutput:
        return self.pipeline.slice(self, key)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a step's output has no values yet; get them with client.run(pipeline)")

    # Python would otherwise iterate by indexing, and add a step for each row.
    __iter__ = None
    # Makes NumPy leave `array * output` to this class.
    __array_ufunc__ = None


# Whatever `convert` takes, or a FixedPoint, a DeviceArray or a StepOutput.
Input: TypeAlias = object
Operand: TypeAlias = HostTensor | DeviceArray | StepOutput


def tensor_of(converted: Converted) -> HostTensor:
    array = converted.array
    return HostTensor(Spec(SENT_AS[array.dtype], array.shape, 0, converted.columns), array)


def host_tensor(value: Input, name: str) -> HostTensor:
    """For an argument that must be on this host. A DeviceArray is fetched."""
    if isinstance(value, FixedPoint):
        spec, array = host_tensor(value.array, name)
        bits = whole_number(value.fraction_bits, "fraction_bits", range(2**31))
        return HostTensor(spec._replace(fraction_bits=bits), array)
    if isinstance(value, DeviceArray):
        return HostTensor(value.spec, np.asarray(value))
    if isinstance(value, StepOutput):
        raise ConversionError(f"{name} is a step's output; pass what Client.run gives for it")
    return tensor_of(convert(value, name))


def operand(value: Input, name: str) -> Operand:
    if type(value) is np.ndarray and value.dtype in NUMBER_TYPES:
        return HostTensor(Spec(value.dtype, value.shape), value)
    if isinstance(value, (DeviceArray, StepOutput)):
        return value
    return host_tensor(value, name)
