"""The Client."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _changes, _steps, _transfer
from ._connection import Connection
from ._credentials import PemFile, load_credentials
from ._exchange import Exchange
from ._options import (
    Call,
    CallOptions,
    IndexOptions,
    Overflow,
    Rounding,
    decode_index_options,
    encode_index_options,
)
from ._pipeline import Pipeline, check_outputs_belong
from ._records import Device, Execution, ServerInfo, from_message
from ._results import HistogramResult, KnnResult
from ._session import Session
from ._steps import Axes, Bins, Range, Step
from ._values import DeviceArray, FixedPoint, Index, Input, Key, StepOutput, host_tensor, operand
from ._wire import DTYPES, HostArray, HostTensor, Message, Spec, dtype_number, embed, pb

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A NumPy array, or a DeviceArray if the result was kept. Which it is depends on arguments' values.
Output: TypeAlias = Any

_DEFAULT_TARGET = "localhost:50051"


class Client:
    """A connection to clserve. Threads may share one; the first call connects.

    A target or credentials left out come from the variables that the command line reads, such as
    CLSERVE_SERVER and CLSERVE_TOKEN.

    Args:
        target: any gRPC target, by default localhost:50051.
        token: sent with every call.
        tls: use TLS with the system's roots. Giving any of the PEM files also turns it on.
        tls_ca: the authority that signed the server's certificate.
        tls_cert, tls_key: this client's certificate and key, for mutual TLS.
        insecure: send the token without TLS even to another host, which is otherwise refused.
        retries: how often a call that finds the server unavailable is tried again.
        stripes: the most connections that one large transfer uses.
        defaults: `timeout`, `device`, `lease` and `transport` for calls that give none.
    """

    def __init__(
        self,
        target: str | None = None,
        *,
        token: str | None = None,
        tls: bool = False,
        tls_ca: PemFile = None,
        tls_cert: PemFile = None,
        tls_key: PemFile = None,
        insecure: bool = False,
        retries: int = 5,
        stripes: int = 8,
        **defaults: Unpack[CallOptions],
    ) -> None:
        if retries < 0 or stripes < 1:
            raise ValueError(f"retries is {retries} and stripes {stripes}; the least are 0 and 1")
        Call(**defaults)
        self.target = target or os.environ.get("CLSERVE_SERVER") or _DEFAULT_TARGET
        credentials = load_credentials(self.target, token, tls, tls_ca, tls_cert, tls_key, insecure)
        self._defaults = defaults
        self._session = Session(Connection(self.target, credentials, retries), stripes)
        self._this_thread = threading.local()
        weakref.finalize(self, self._session.leases.stop)

    def close(self) -> None:
        """Releases every DeviceArray and unnamed Index of this client, and disconnects."""
        self._session.leases.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _memo: object) -> Client:
        """Shares the connection, as `sklearn.base.clone` needs of an estimator's parameter."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Client cannot be pickled; pass its target and make a new one")

    def __repr__(self) -> str:
        return f"Client({self.target!r})"

    @property
    def last_execution(self) -> Execution | None:
        """How the server ran this thread's latest operation, pipeline or index build."""
        return getattr(self._this_thread, "execution", None)

    def histogram(
        self,
        values: Input,
        bins: Bins = None,
        range: Range = None,
        *,
        per_axis: Axes = (),
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> HistogramResult[Output]:
        """Counts elements exactly. `bins` is a count over `range`, a list of edges or IntegerBins.

        By default 8-bit and 16-bit integers get a bin for each value, and other types 256 bins.
        There is one histogram for each index of the axes in `per_axis`.
        """
        step = _steps.histogram(values, bins, range, per_axis)
        result: HistogramResult[Output] = self._run_step(step, keep, call)
        return result

    def multiply(
        self,
        a: Input,
        b: Input,
        *,
        scale: float | None = None,
        dtype: DTypeLike | None = None,
        overflow: Overflow | None = None,
        rounding: Rounding | None = None,
        keep: bool | None = None,
        **call: Unpack[CallOptions],
    ) -> Output:
        """`a * b * scale`, broadcast. By default a DeviceArray comes out if one went in."""
        return self._run_step(_steps.multiply(a, b, scale, dtype, overflow, rounding), keep, call)

    def slice(
        self, values: Input, key: Key, *, keep: bool | None = None, **call: Unpack[CallOptions]
    ) -> Output:
        """`values[key]` by basic indexing. By default a DeviceArray comes out if one went in."""
        return self._run_step(_steps.strided_slice(values, key), keep, call)

    def knn(
        self,
        points: Index | str | Input,
        queries: Input,
        k: int,
        *,
        max_distance: float | None = None,
        options: IndexOptions | None = None,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> KnnResult[Output]:
        """The exact `k` nearest of `points`: an Index, its name, or an array with `options`.

        Neighbours beyond `max_distance` come back as index -1 at infinite distance.
        """
        step = _steps.knn(points, queries, k, max_distance, options)
        result: KnnResult[Output] = self._run_step(step, keep, call)
        return result

    def run(
        self,
        pipeline: Pipeline,
        returns: StepOutput | Sequence[StepOutput] | None = None,
        *,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> Any:
        """Runs a pipeline in one call, and gives what the last step would give on its own.

        `returns` picks another step by one of its outputs, or several, which gives a list.
        """
        steps = pipeline.steps
        if not steps:
            raise ValueError("the pipeline has no steps")
        outputs = [returns] if isinstance(returns, StepOutput) else list(returns or ())
        check_outputs_belong(pipeline, outputs)
        wanted = [output.step for output in outputs] or [len(steps) - 1]
        distinct = list(dict.fromkeys(wanted))
        options = self._start(call)

        def attempt() -> dict[int, Any]:
            exchange = Exchange(self, self._session, options)
            request, parts = pb.RunRequest(return_steps=distinct), []
            for step in steps:
                operation = embed(pb.Step, step.method.lower(), exchange.encode_step(step))
                parts += embed(pb.RunRequest, "steps", operation)
            exchange.expect(request, (steps[index] for index in distinct), keep)
            response = exchange.send("Run", request, parts)
            execution = self._record(response)
            return {
                index: exchange.result(
                    steps[index], getattr(result, steps[index].method.lower()), execution, keep
                )
                for index, result in zip(distinct, response.results, strict=True)
            }

        results = self._session.with_fallback(options, attempt)
        if isinstance(returns, Sequence):
            return [results[output.step] for output in outputs]
        return results[wanted[0]]

    def upload(self, values: ArrayLike | FixedPoint, **call: Unpack[CallOptions]) -> DeviceArray:
        """Copies an array to the server, where it stays for as long as the result lives."""
        tensor, session, options = host_tensor(values, "values"), self._session, self._start(call)
        lease = session.with_fallback(options, _transfer.upload, session, tensor, options)
        return DeviceArray(self, lease, tensor.spec)

    def download(self, values: DeviceArray, **call: Unpack[CallOptions]) -> HostArray:
        """`numpy.asarray(values)`, with a call's options."""
        session, options = self._session, self._start(call)
        return session.with_fallback(
            options, _transfer.download, session, values.handle, values.spec, options
        )

    def shared_array(
        self, shape: int | Sequence[int], dtype: DTypeLike, **call: Unpack[CallOptions]
    ) -> HostArray:
        """An uninitialised array that the server reads with no copy, as it does contiguous views.

        Raises FailedPreconditionError if the server is on another host.
        """
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
        if any(size < 0 for size in sizes):
            raise ValueError(f"shape is {shape}; no size may be negative")
        spec = Spec(DTYPES[dtype_number(dtype, "the array")], sizes)
        session, options = self._session, self._start(call)
        return spec.view(np.asarray(session.lend(spec.nbytes, options)))

    def create_index(
        self,
        points: Input,
        name: str = "",
        *,
        options: IndexOptions | None = None,
        ids: Input | None = None,
        replace: bool = False,
        **call: Unpack[CallOptions],
    ) -> Index:
        """Prepares `points`, of shape `[n, d]`, for searches, which return `ids` in place of rows.

        A named index is stored durably; an unnamed one lives as long as the result.
        """
        source, settings = operand(points, "points"), self._start(call)
        keys = None if ids is None else operand(ids, "ids")
        if isinstance(keys, HostTensor) and np.can_cast(keys.spec.dtype, np.int64):
            keys = host_tensor(keys.array.astype(np.int64, copy=False), "ids")
        request = pb.CreateIndexRequest(
            name=name, options=encode_index_options(options), replace=replace
        )
        response = _changes.create_index(self, self._session, settings, request, source, keys)
        execution = self._record(response) if response.HasField("execution") else None
        return self._index(response.index, execution)

    def delete_index(self, name: str | Index, **call: Unpack[CallOptions]) -> None:
        name = name.name if isinstance(name, Index) else name
        _changes.delete_index(self._session, self._start(call), pb.DeleteIndexRequest(name=name))

    def list_indexes(self, **call: Unpack[CallOptions]) -> list[Index]:
        """Every named index, by name."""
        options, request, indexes = self._start(call), pb.ListIndexesRequest(), []
        while True:
            page = self._session.ask("ListIndexes", request, options)
            indexes += [self._index(index) for index in page.indexes]
            if not page.next_page_token:
                return indexes
            request.page_token = page.next_page_token

    def devices(self, **call: Unpack[CallOptions]) -> list[Device]:
        response = self._session.ask_home("ListDevices", pb.ListDevicesRequest(), self._start(call))
        return [from_message(Device, device) for device in response.devices]

    def server_info(self, **call: Unpack[CallOptions]) -> ServerInfo:
        return from_message(ServerInfo, self._session.server_info(self._start(call)))

    def _start(self, call: CallOptions) -> Call:
        self._session.connection.check_usable()
        return Call(**self._defaults | call)

    def _record(self, response: Message) -> Execution:
        execution = from_message(Execution, response.execution)
        self._this_thread.execution = execution
        return execution

    def _run_step(self, step: Step, keep: bool | None, call: CallOptions) -> Any:
        options = self._start(call)
        if keep is None:
            keep = DeviceArray in map(type, step.inputs.values())

        def attempt() -> Any:
            exchange = Exchange(self, self._session, options)
            request, parts = type(step.request)(), exchange.encode_step(step)
            exchange.expect(request, (step,), keep)
            response = exchange.send(step.method, request, parts)
            return exchange.result(step, response, self._record(response), keep)

        return self._session.with_fallback(options, attempt)

    def _index(self, index: Message, execution: Execution | None = None) -> Index:
        leased = index.name.startswith("@")
        return Index(
            index.name,
            index.generation,
            DTYPES.get(index.dtype),
            index.rows,
            index.dimensions,
            decode_index_options(index.options),
            index.has_ids,
            index.error,
            execution,
            self._session.leases.hold(index.name, index.lease_seconds) if leased else None,
            self if leased else None,
        )
