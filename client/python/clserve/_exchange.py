"""One attempt at one call: chooses how each input and result travels, and moves it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _transfer
from ._connection import BALANCED, DIRECT
from ._options import Call
from ._results import Execution
from ._session import SMALL_BYTES, Session
from ._shared_memory import Loan, server_using
from ._steps import Step
from ._values import DeviceArray, Operand, StepOutput
from ._wire import HostArray, HostTensor, Message, Spec

if TYPE_CHECKING:
    from ._client import Client

# Above this, striping over connections gains more than its extra calls cost.
_STREAM_BYTES = 8 << 20
# The share of a message that tensors may fill; the rest is for other fields.
_MESSAGE_SHARE = 0.9
_RESULT_ALIGNMENT = 64


class Exchange:
    """Holds the call's temporary handles and regions until it is dropped.

    Unless `direct` is set, it makes them only for what cannot fit a message.
    """

    def __init__(self, client: Client, session: Session, call: Call, direct: bool) -> None:
        self._client = client
        self._session = session
        self._call = call
        self._direct = direct
        self._route = BALANCED
        self._inline_bytes = 0
        self._temporaries: list[object] = []
        self._placed: dict[tuple[int, Spec], Message] = {}
        self._results: Loan | None = None

    def pin(self) -> None:
        """Sends the call to the server that has this client's handles."""
        self._route = DIRECT

    def fits_inline(self, size: int) -> bool:
        transport = self._call.transport
        if transport != "auto":
            return transport == "inline"
        if size < SMALL_BYTES:
            return True
        limit = self._session.server(self._call).max_message_bytes * _MESSAGE_SHARE
        return size <= (min(limit, _STREAM_BYTES) if self._direct else limit)

    def needs_one_stream(self, points: HostTensor) -> bool:
        """Whether an index of `points` must be made by a single Upload, with no handle between."""
        size = self._inline_bytes + points.spec.nbytes
        stays_inline = self._call.transport == "inline" or (
            self._call.transport == "auto" and not self._direct
        )
        return stays_inline and size >= SMALL_BYTES

    def put_step(self, request: Message, step: Step) -> None:
        request.CopyFrom(step.request)
        for name, source in step.inputs.items():
            self.put(getattr(request, name), source)
        if step.leased_index is not None:
            self.pin()

    def put(self, value: Message, source: Operand) -> None:
        if isinstance(source, HostTensor):
            self._put_host_tensor(value, source)
        elif isinstance(source, StepOutput):
            value.step.index = source.step
            value.step.output = source.output
        else:
            value.handle = source.handle
            self.pin()

    def _put_host_tensor(self, value: Message, tensor: HostTensor) -> None:
        spec, array = tensor
        if earlier := self._placed.get((id(array), spec)):
            value.CopyFrom(earlier)
            return
        if shared := _transfer.share(self._session, tensor, self._call, self._direct):
            spec.write(value.shared)
            value.shared.region = shared.region
            value.shared.offset = shared.offset
            self._temporaries.append(shared.owner)
        elif self.fits_inline(self._inline_bytes + array.nbytes):
            spec.write(value.tensor)
            value.tensor.data = array.astype(spec.dtype, copy=False).tobytes()
            self._inline_bytes += array.nbytes
            return
        else:
            lease = _transfer.upload_by_stream(self._session, tensor, self._call, self._direct)
            value.handle = lease.handle
            self._temporaries.append(lease)
        self._placed[id(array), spec] = value
        self.pin()

    def expect(self, request: Message, steps: Iterable[Step], keep: bool) -> None:
        """Tells the server where the results of `steps` go."""
        if keep:
            request.keep = True
            self.pin()
            return
        sizes = [spec.nbytes for step in steps for spec in step.outputs.values() if spec]
        size = sum(sizes) + _RESULT_ALIGNMENT * len(sizes)
        self._results = self._session.borrow(size, self._call, self._direct)
        if self._results:
            request.delivery.shared.region = self._results.region.id
            request.delivery.shared.size = size
        elif self.fits_inline(size):
            return
        request.delivery.keep_above_bytes = 0
        self.pin()

    def send(self, method: str, request: Message) -> Message:
        request.device = self._call.device
        request.lease_seconds = self._call.lease
        connection = self._session.connection

        def attempt() -> Message:
            with server_using(self._results, *self._temporaries):
                return connection.unary_once(method, request, self._call, self._route)

        return connection.retrying(self._call, attempt)

    def result(self, step: Step, response: Message, execution: Execution, keep: bool) -> Any:
        outputs = [self._take(getattr(response, name), execution, keep) for name in step.outputs]
        return step.finish(outputs, response, execution)

    def _take(self, value: Message, execution: Execution, keep: bool) -> HostArray | DeviceArray:
        kind = value.WhichOneof("kind")
        if kind == "tensor":
            spec = Spec.read(value.tensor)
            return np.frombuffer(value.tensor.data, spec.dtype).reshape(spec.shape).copy()
        if kind == "shared" and self._results:
            spec = Spec.read(value.shared)
            return _transfer.shared_result(self._session, self._results, spec, value.shared.offset)
        spec = Spec.read(value.info)
        lease = self._session.leases.hold(value.handle, value.info.lease_seconds)
        if keep:
            return DeviceArray(self._client, lease, spec, execution)
        return _transfer.download(self._session, lease.handle, spec, self._call, self._direct)
