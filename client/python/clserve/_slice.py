"""The step of a slice."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ._steps import Step, only_output
from ._values import Input, Key, operand
from ._wire import Message, Spec, pb

_INT64_MAX = 2**63 - 1
_SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _position(value: Any, absent: int) -> int:
    """Clamps to 64 bits, which changes no slice of an array that can exist."""
    return absent if value is None else max(-_INT64_MAX, min(operator.index(value), _INT64_MAX))


def _slice_request(entries: tuple[Any, ...]) -> Message:
    ranges: list[int] = []
    masks = dict.fromkeys(_SLICE_MASKS, 0)
    for place, entry in enumerate(entries):
        begin = end = stride = None
        if isinstance(entry, slice):
            begin, end, stride = entry.start, entry.stop, entry.step
            masks["begin_mask"] |= (begin is None) << place
            masks["end_mask"] |= (end is None) << place
        elif isinstance(entry, (int, np.integer)) and not isinstance(entry, bool):
            begin = entry
            masks["shrink_axis_mask"] |= 1 << place
        elif entry is None or entry is Ellipsis:
            masks["new_axis_mask" if entry is None else "ellipsis_mask"] |= 1 << place
        else:
            raise IndexError(
                f"entry {place} of the key is a {type(entry).__name__}; "
                "it must be an integer, a slice, None or ..."
            )
        ranges += _position(begin, 0), _position(end, 0), _position(stride, 1)
    return pb.SliceRequest(begin=ranges[0::3], end=ranges[1::3], strides=ranges[2::3], **masks)


def _sliced_columns(spec: Spec, entries: tuple[Any, ...]) -> tuple[str, ...]:
    """The names along the result's last axis, if that is what remains of the source's."""
    axes_indexed = sum(entry is not None and entry is not Ellipsis for entry in entries)
    whole_axes = (slice(None),) * (len(spec.shape) - axes_indexed)
    place = entries.index(Ellipsis) if Ellipsis in entries else len(entries)
    last = (*entries[:place], *whole_axes, *entries[place + 1 :])[-1]
    return spec.columns[last] if isinstance(last, slice) else ()


def strided_slice(values: Input, key: Key) -> Step:
    source = operand(values, "values")
    entries = key if isinstance(key, tuple) else (key,)
    request = _slice_request(entries)
    output = source.spec
    if output:
        # An array that takes no memory. Its IndexError is what ends a loop over a DeviceArray.
        hollow = np.ndarray(output.shape, np.uint8, b"0", strides=(0,) * len(output.shape))
        shape = hollow[entries].shape
        columns = _sliced_columns(output, entries) if output.columns else ()
        output = Spec(output.dtype, shape, output.fraction_bits, columns)
    finish = functools.partial(only_output, output)
    return Step("Slice", request, {"input": source}, {"output": output}, finish)
