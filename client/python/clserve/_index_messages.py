"""The parts of messages that name, guard and describe an index."""

from __future__ import annotations

from ._arrays import whole_number
from ._options import decode_index_options
from ._records import Residence, from_message
from ._series import SERIES_TYPE
from ._values import Index
from ._wire import DTYPES, Message, pb


def name_of(index: str | Index) -> str:
    name = index.name if isinstance(index, Index) else index
    if not isinstance(name, str):
        raise TypeError(f"name is a {type(name).__name__}; it must be a string or an Index")
    return name


def condition(if_generation: int | None) -> Message:
    """The `change` field of a request, or None if the change is unconditional."""
    if if_generation is None:
        return None
    return pb.Change(if_generation=whole_number(if_generation, "if_generation", range(2**64)))


def read_index(index: Message) -> Index:
    return Index(
        index.name,
        index.generation,
        DTYPES.get(index.dtype),
        index.rows,
        index.dimensions,
        decode_index_options(index.options),
        index.has_ids,
        index.error,
        tuple(index.columns),
        tuple(from_message(Residence, residence) for residence in index.residences),
        index.host_bytes,
        index.disk_bytes,
        index.has_string_ids,
        {name: SERIES_TYPE.names[kind] for name, kind in sorted(index.attribute_types.items())},
        index.segments,
        index.dead_rows,
    )
