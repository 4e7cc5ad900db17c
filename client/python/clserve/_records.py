"""What the server reports of itself and of a call, as plain dataclasses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from ._wire import Message

T = TypeVar("T")


@cache
def _field_reader(kind: Any) -> Callable[[Message], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(kind)))


def from_message(kind: Callable[..., T], message: Message) -> T:
    """Fills a dataclass from the fields of the same names."""
    return kind(*_field_reader(kind)(message))


@dataclass
class Execution:
    """Where a call ran, and how long the server spent on each part of it."""

    device: str
    queue_seconds: float
    copy_in_seconds: float
    compute_seconds: float
    copy_out_seconds: float
    # How many calls shared the pass.
    batch_size: int


@dataclass(frozen=True)
class Device:
    """`id` is a device selector that picks this device alone."""

    id: str
    name: str
    type: str
    memory_bytes: int
    budget_bytes: int
    used_bytes: int


@dataclass(frozen=True)
class Residence:
    """What one device holds of an index, and the bytes that this takes there."""

    device: str
    # The rows whose screen or tree is on the device. Each search streams the others through it.
    searchable_rows: int
    # The rows that are on the device in full.
    full_rows: int
    bytes: int


@dataclass(frozen=True)
class ServerInfo:
    server_id: str
    version: str
    shm_socket: str
    max_message_bytes: int
    host_budget_bytes: int
    host_used_bytes: int
    handles: int
