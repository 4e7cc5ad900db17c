"""The step of a lookup in a table."""

from __future__ import annotations

import functools

from ._arrays import real_number, scalar
from ._errors import ConversionError
from ._steps import Step, only_output
from ._values import Input, operand
from ._wire import Message, pb


def _request(fill: object) -> Message:
    if fill is None:
        return pb.TakeRequest()
    number = scalar(fill, "fill").array.item()
    if isinstance(number, int) and -(2**63) <= number < 2**64:
        nearest = float(number)
        return pb.TakeRequest(fill=nearest, fill_remainder=number - int(nearest))
    return pb.TakeRequest(fill=real_number(number, "fill"))


def take(table: Input, indices: Input, fill: object) -> Step:
    inputs = {"table": operand(table, "table"), "indices": operand(indices, "indices")}
    request, output = _request(fill), None
    entries, places = inputs["table"].spec, inputs["indices"].spec
    if places and places.dtype.kind == "b":
        raise ConversionError(
            "indices holds booleans, which NumPy would take for a mask; convert them to integers"
        )
    if entries and entries.dtype.kind == "b" and request.fill not in (0, 1):
        raise ConversionError(f"fill is {fill}; for a table of booleans it must be one too")
    if entries and places:
        output = entries._replace(
            shape=places.shape + entries.shape[1:],
            columns=entries.columns if len(entries.shape) > 1 else (),
        )
    return Step("Take", request, inputs, {"output": output}, functools.partial(only_output, output))
