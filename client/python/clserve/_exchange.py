"""One try at one call: chooses its replica and how each input and result travels, and moves it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Mapping
from typing import Any

from . import _policy
from ._leases import Lease
from ._options import Call
from ._records import Execution
from ._replicas import Replica, server_id_of
from ._session import Session
from ._shared_memory import Loan, loan_of
from ._steps import Step
from ._transfer import Transfer
from ._values import ArrayOwner, DeviceArray, Operand, StepOutput
from ._wire import (
    HostArray,
    HostTensor,
    Message,
    Parts,
    Spec,
    embed,
    encode_shared,
    inline_array,
    pb,
)

# The server starts each result in shared memory at a multiple of this.
_RESULT_ALIGNMENT = 64
# With no other way to go, tensors may fill this share of a message. The rest is for other fields.
_MESSAGE_SHARE = 0.9

_reader_of = functools.cache(operator.attrgetter)


class Exchange:
    """One request and its response.

    A small array travels inside the message. A large one goes through shared memory, or is
    uploaded to a temporary handle, and the call must then reach the replica that has it. Those
    handles and regions live until the Exchange is dropped.

    `operands` are all the inputs, `keep` says that the call leaves the caller with handles, and
    `index` is the name or handle of an index that it uses.
    """

    # None while no replica has been chosen.
    _replica: Replica | None = None
    _has_callers_handle = False
    _inline_bytes = 0
    # Where the server is to put results that are not kept. None if they all come in the response.
    _delivery: Message = None
    _results: Loan | None = None
    # Whether some result's size was not known before the call.
    _is_size_open = False

    def __init__(
        self,
        owner: ArrayOwner,
        session: Session,
        call: Call,
        operands: Collection[Operand],
        keep: bool,
        index: str = "",
    ) -> None:
        self._owner = owner
        self._session = session
        self._call = call
        self._operands = operands
        self._keep = keep
        # Any replica may get the call, unless it uses or makes a handle or a region.
        self.connection = session.connection
        # For each array that travels outside the message, its Value and what keeps it there.
        self._placed: dict[tuple[int, Spec], tuple[Parts, object]] = {}

        for operand in operands:
            if isinstance(operand, DeviceArray):
                index = operand.handle
        if index and (server_id := server_id_of(index)):
            self._has_callers_handle = True
            self._replica = session.replicas.discover(server_id, call)
        elif keep:
            self._replica = session.home(call)
        if self._replica:
            self.connection = self._replica.connection

    def transfer(self, size: int = 0) -> Transfer:
        """A Transfer to the call's replica. If there is none yet, `size` helps to choose one."""
        call = self._call
        if self._replica is None:
            fits_a_message = call.transport == "auto" and size < _policy.MIN_STREAM_BYTES
            replicas = self._session.replicas
            self._replica = self._replica_sharing() or replicas.pick(call, fits_a_message)
        return Transfer(self._session, self._replica, call)

    def _replica_sharing(self) -> Replica | None:
        """The replica in whose shared memory an input lies. After a failure, it may be gone."""
        for operand in () if self._call.has_failed_over else self._operands:
            if isinstance(operand, HostTensor) and (loan := loan_of(operand.array)):
                return self._session.replicas.find(loan.pool.server_id)
        return None

    def _rely_on(self, transfer: Transfer) -> None:
        """Sends the call to the replica that has, or is about to have, some of its data."""
        self.connection = transfer.replica.connection
        # A call with the caller's own handles has no other replica or way to fall back on.
        if not self._has_callers_handle:
            self._call.relies_on = transfer.replica.id

    def _is_always_inline(self, size: int) -> bool:
        """Whether `size` bytes go in the message on any server, so that none need be asked."""
        transport = self._call.transport
        return transport == "inline" or (transport == "auto" and size < _policy.MIN_SHARED_BYTES)

    def _fits_inline(self, transfer: Transfer, size: int, others: int) -> bool:
        """Whether `size` bytes should go in a message that already has `others`, or be streamed."""
        call = self._call
        limit = transfer.replica.capabilities(call).max_message_bytes
        if not call.direct:
            return size + others <= limit * _MESSAGE_SHARE
        is_small = call.transport == "auto" and size < _policy.MIN_STREAM_BYTES
        return is_small and size + others <= limit // 2

    def reserve_for_labels(self, size: int) -> bool:
        """Sets aside `size` bytes of the message for ids and attributes. False if too many."""
        if size >= _policy.MIN_SHARED_BYTES:
            limit = self.transfer(size).replica.capabilities(self._call).max_message_bytes
            if size > min(_policy.LABEL_MESSAGE_BYTES, limit // 4):
                return False
        self._inline_bytes += size
        return True

    def needs_one_stream(self, points: HostTensor) -> bool:
        """Whether an index of `points` must be made by a single Upload, with no handle between."""
        size = self._inline_bytes + points.array.nbytes
        return not self._call.direct and size >= _policy.MIN_SHARED_BYTES

    def encode_step(self, step: Step) -> Parts:
        request = step.request
        if step.index:
            request = self._session.generations.including_own_changes(request, request.index)
        return self._with_inputs(request, step.inputs)

    def ask(self, method: str, request: Message, inputs: Mapping[str, Operand]) -> Message:
        """Makes a call that needs no device. `inputs` are keyed by the paths of their fields."""
        encoded = b"".join(self._with_inputs(request, inputs))
        return self.connection.unary(method, encoded, self._call)

    def _with_inputs(self, request: Message, inputs: Mapping[str, Operand]) -> Parts:
        parts = [request.SerializeToString()]
        for path, source in inputs.items():
            parts += embed(type(request), path, self.encode(source))
        return parts

    def encode(self, source: Operand) -> Parts:
        """Encodes an input as a Value. An array that travels outside the message is moved now."""
        if isinstance(source, StepOutput):
            value = pb.Value(step={"index": source.step, "output": source.output})
            return [value.SerializeToString()]
        if isinstance(source, DeviceArray):
            return [pb.Value(handle=source.handle).SerializeToString()]
        spec, array = source
        if self._placed and (earlier := self._placed.get((id(array), spec))):
            return earlier[0]
        inline_bytes = self._inline_bytes + array.nbytes
        if not self._is_always_inline(inline_bytes) and (placed := self._place_outside(source)):
            self._placed[id(array), spec] = placed
            return placed[0]
        self._inline_bytes = inline_bytes
        return source.encode()

    def _place_outside(self, tensor: HostTensor) -> tuple[Parts, object] | None:
        """Shares or uploads a tensor. Returns its Value and the object that keeps its data alive.

        Returns None, and moves nothing, if the tensor is better sent inside the message.
        """
        size = tensor.array.nbytes
        transfer = self.transfer(size)
        if shared := transfer.share(tensor):
            self._rely_on(transfer)
            region, offset, keeper = shared
            return [encode_shared(tensor.spec, region, offset)], keeper
        if self._fits_inline(transfer, size, self._inline_bytes):
            return None
        self._rely_on(transfer)
        lease = transfer.upload_unshared(tensor)
        return [pb.Value(handle=lease.handle).SerializeToString()], lease

    def release_upload(self, tensor: HostTensor) -> bool:
        """Frees the temporary handle in which `tensor` went. False if it went another way."""
        _, keeper = self._placed.get((id(tensor.array), tensor.spec), (None, None))
        if isinstance(keeper, Lease):
            keeper.release()
        return isinstance(keeper, Lease)

    def expect(self, outputs: Collection[Spec | None]) -> None:
        """Decides how results of these types and shapes come back. None is one of unknown size."""
        if self._keep:
            return
        size = 0
        for spec in outputs:
            size += spec.nbytes + _RESULT_ALIGNMENT if spec else 0
        if None in outputs and self._call.direct:
            self._expect_any_size(size, len(outputs))
        elif not self._is_always_inline(size):
            self._expect_large(size)

    def _expect_large(self, size: int) -> None:
        """Results come in shared memory, or failing that in the message, or else as handles."""
        transfer = self.transfer(size)
        self._results = transfer.borrow_for_results(size)
        if self._results or not self._fits_inline(transfer, size, 0):
            self._delivery = pb.Delivery(keep_above_bytes=0)
            self._rely_on(transfer)
        if self._results:
            self._results.describe(self._delivery.shared, size)

    def _expect_any_size(self, known_size: int, outputs: int) -> None:
        """Small results come in the message, and others as handles, which are then fetched."""
        transfer, call = self.transfer(known_size), self._call
        capabilities = transfer.replica.capabilities(call)
        is_local = capabilities.regions and not capabilities.regions.out_of_reach
        limit = _policy.MIN_SHARED_BYTES if is_local else _policy.MIN_STREAM_BYTES
        limit = min(limit, capabilities.max_message_bytes // 2 // outputs)
        self._delivery = pb.Delivery(keep_above_bytes=limit if call.transport == "auto" else 0)
        self._is_size_open = True
        self._rely_on(transfer)

    def send(self, method: str, parts: Parts) -> Message:
        """Sends the fields in `parts` as one message, with those that every operation has."""
        call = self._call
        if self._keep or self._delivery is not None or call.device or call.lease:
            # The request of each operation has these fields under the same numbers.
            common = pb.RunRequest(
                device=call.device,
                lease_seconds=call.lease,
                keep=self._keep,
                delivery=self._delivery,
            )
            parts = [*parts, common.SerializeToString()]
        return self.connection.unary(method, b"".join(parts), call)

    def result(self, step: Step, response: Message, execution: Execution) -> Any:
        values = [_reader_of(path)(response) for path in step.outputs]
        if self._keep or self._delivery is not None:
            # Every handle gets its lease before any download can fail.
            leases = list(map(self._adopt, values))
            outputs = [self._take(value, leases.pop(0), execution) for value in values]
        else:
            outputs = list(map(inline_array, values))
        return step.finish(outputs, response, execution)

    def _adopt(self, value: Message) -> Lease | None:
        if not value.handle:
            return None
        return self._session.adopt(value.handle, value.info.lease_seconds, self.connection)

    def _take(
        self, value: Message, lease: Lease | None, execution: Execution
    ) -> HostArray | DeviceArray:
        kind = value.WhichOneof("kind")
        if kind == "tensor":
            return inline_array(value)
        if kind == "shared" and self._results:
            shared = value.shared
            return self.transfer().shared_result(self._results, Spec.read(shared), shared.offset)
        spec = Spec.read(value.info)
        assert lease
        if self._keep:
            return DeviceArray(self._owner, lease, spec, execution)
        transfer = self.transfer(spec.nbytes)
        # Where the size was known, shared memory has already been tried for the whole.
        fetch = transfer.download if self._is_size_open else transfer.download_in_pieces
        return fetch(lease.handle, spec)
