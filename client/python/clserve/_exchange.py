"""One attempt at one call: chooses how each input and result travels, and moves it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _transfer
from ._connection import BALANCED, DIRECT
from ._options import Call
from ._records import Execution
from ._session import SMALL_BYTES, Session
from ._shared_memory import Loan
from ._steps import Step
from ._values import ArrayOwner, DeviceArray, Operand, StepOutput
from ._wire import DTYPES, HostArray, HostTensor, Message, Parts, Spec, embed, pb

# Above this, a stream saves more in copies than its extra calls cost.
_STREAM_BYTES = 2 << 20
# The share of a message that tensors may fill; the rest is for other fields.
_MESSAGE_SHARE = 0.9
_RESULT_ALIGNMENT = 64


class Exchange:
    """Holds the call's temporary handles and regions until it is dropped."""

    def __init__(self, client: ArrayOwner, session: Session, call: Call) -> None:
        self._client = client
        self._session = session
        self._call = call
        # DIRECT once the call names a handle or a region, or makes one.
        self.route = BALANCED
        self._inline_bytes = 0
        # For each array that travels outside the message, its Value and what keeps it there.
        self._placed: dict[tuple[int, Spec], tuple[Parts, object]] = {}
        self._results: Loan | None = None

    def _fits_inline(self, size: int) -> bool:
        call = self._call
        if call.transport != "auto":
            return call.transport == "inline"
        if size < SMALL_BYTES:
            return True
        limit = self._session.server(call).max_message_bytes * _MESSAGE_SHARE
        return size <= (min(limit, _STREAM_BYTES) if call.direct else limit)

    def needs_one_stream(self, points: HostTensor) -> bool:
        """Whether an index of `points` must be made by a single Upload, with no handle between."""
        return not self._call.direct and self._inline_bytes + points.array.nbytes >= SMALL_BYTES

    def encode_step(self, step: Step) -> Parts:
        parts = [step.request.SerializeToString()]
        for name, source in step.inputs.items():
            parts += embed(type(step.request), name, self.encode(source))
        if step.leased_index is not None:
            self.route = DIRECT
        return parts

    def encode(self, source: Operand) -> Parts:
        """As a Value. An array that is not to be in the message is moved now."""
        if isinstance(source, HostTensor):
            return self._place(source)
        if isinstance(source, StepOutput):
            value = pb.Value(step={"index": source.step, "output": source.output})
        else:
            value = pb.Value(handle=source.handle)
            self.route = DIRECT
        return [value.SerializeToString()]

    def _place(self, tensor: HostTensor) -> Parts:
        spec, array = tensor
        if self._placed and (earlier := self._placed.get((id(array), spec))):
            return earlier[0]
        if shared := _transfer.share(self._session, tensor, self._call):
            value = pb.Value()
            place = spec.write(value.shared)
            place.region, place.offset, keeper = shared
        elif self._fits_inline(self._inline_bytes + array.nbytes):
            self._inline_bytes += array.nbytes
            return tensor.encode()
        else:
            keeper = _transfer.upload_unshared(self._session, tensor, self._call)
            value = pb.Value(handle=keeper.handle)
        parts = [value.SerializeToString()]
        self._placed[id(array), spec] = parts, keeper
        self.route = DIRECT
        return parts

    def expect(self, request: Message, steps: Iterable[Step], keep: bool) -> None:
        """Tells the server where the results of `steps` go."""
        if keep:
            request.keep = True
            self.route = DIRECT
            return
        size = 0
        for step in steps:
            for spec in step.outputs.values():
                size += spec.nbytes + _RESULT_ALIGNMENT if spec else 0
        self._results = _transfer.borrow_for_results(self._session, size, self._call)
        if self._results:
            self._results.describe(request.delivery.shared, size)
        elif self._fits_inline(size):
            return
        request.delivery.keep_above_bytes = 0
        self.route = DIRECT

    def send(self, method: str, request: Message, parts: Parts) -> Message:
        """Sends the fields of `request` and those in `parts` as one message."""
        request.device = self._call.device
        request.lease_seconds = self._call.lease
        encoded = b"".join([*parts, request.SerializeToString()])
        return self._session.connection.unary(method, encoded, self._call, self.route)

    def result(self, step: Step, response: Message, execution: Execution, keep: bool) -> Any:
        outputs = [self._take(getattr(response, name), execution, keep) for name in step.outputs]
        return step.finish(outputs, response, execution)

    def _take(self, value: Message, execution: Execution, keep: bool) -> HostArray | DeviceArray:
        kind = value.WhichOneof("kind")
        if kind == "tensor":
            tensor = value.tensor
            return np.ndarray(tensor.shape[:], DTYPES[tensor.dtype], tensor.data).copy()
        if kind == "shared" and self._results:
            spec = Spec.read(value.shared)
            return _transfer.shared_result(self._session, self._results, spec, value.shared.offset)
        spec = Spec.read(value.info)
        lease = self._session.leases.hold(value.handle, value.info.lease_seconds)
        if keep:
            return DeviceArray(self._client, lease, spec, execution)
        return _transfer.download_in_pieces(self._session, lease.handle, spec, self._call)
