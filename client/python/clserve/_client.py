"""The Client."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _search_batches, _transfer
from ._array_methods import ArrayMethods
from ._arrays import convert, truth, whole_number
from ._cancellation import this_thread
from ._connection import Connection
from ._credentials import Credentials, PemFile, load_credentials
from ._errors import ResourceExhaustedError
from ._exchange import Exchange
from ._index_calls import IndexCalls
from ._options import Call, CallOptions, check_keywords
from ._pipeline import Pipeline, check_outputs_belong
from ._records import Device, Execution, ServerInfo, from_message
from ._results import HistogramddResult, HistogramResult, KnnResult, RadiusResult
from ._search_methods import SearchMethods
from ._session import Session
from ._steps import Step
from ._values import DeviceArray, Index, Input, StepOutput, host_tensor
from ._wire import SENT_AS, HostArray, Message, embed, is_handle, pb

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A NumPy array, or a DeviceArray if the result was kept. Which it is depends on arguments' values.
Output: TypeAlias = Any

_DEFAULT_TARGET = "localhost:50051"


class Client(
    ArrayMethods[Output, HistogramResult[Output], HistogramddResult[Output]],
    SearchMethods[KnnResult[Output], RadiusResult[Output], Output],
    IndexCalls,
):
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
        keepalive: a connection that is silent for this many seconds is pinged, and dropped if it
            stays so as long again.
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
        keepalive: float = 8.0,
        **defaults: Unpack[CallOptions],
    ) -> None:
        if retries < 0 or stripes < 1:
            raise ValueError(f"retries is {retries} and stripes {stripes}; the least are 0 and 1")
        check_keywords("Client", defaults)
        # This only checks the values, so that a bad default fails here and not in a later call.
        Call(**defaults)
        self.target = target or os.environ.get("CLSERVE_SERVER") or _DEFAULT_TARGET
        credentials = self._load_credentials(
            self.target, token, tls, tls_ca, tls_cert, tls_key, insecure
        )
        self._defaults = defaults
        target = self.target
        self._connect: Callable[[], Session] = lambda: Session(
            Connection(target, credentials, keepalive), retries, stripes
        )
        self._open()

    def _load_credentials(self, *settings: Any) -> Credentials:
        return load_credentials(*settings)

    def _open(self) -> None:
        self._process = os.getpid()
        self._session = self._connect()
        self._this_thread = threading.local()
        weakref.finalize(self, self._session.leases.stop)

    def _for_this_process(self) -> Client:
        """This Client or, after a fork, a new one with the same settings."""
        if self._process == os.getpid():
            return self
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._open()
        return twin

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
        steps = pipeline.current_steps()
        if not steps:
            raise ValueError("the pipeline has no steps")
        outputs = [returns] if isinstance(returns, StepOutput) else list(returns or ())
        check_outputs_belong(pipeline, outputs)
        wanted = [output.step for output in outputs] or [len(steps) - 1]
        distinct = list(dict.fromkeys(wanted))
        operands = [source for step in steps for source in step.inputs.values()]
        specs = [spec for index in distinct for spec in steps[index].outputs.values()]
        indexes = [step.request.index for step in steps if step.index]
        handle = next(filter(is_handle, indexes), "")
        options, keep = self._start("run", call), truth(keep, "keep")

        def attempt() -> dict[int, Any]:
            exchange = Exchange(self, self._session, options, operands, keep, handle)
            parts = [pb.RunRequest(return_steps=distinct).SerializeToString()]
            for step in steps:
                operation = embed(pb.Step, step.field, exchange.encode_step(step))
                parts += embed(pb.RunRequest, "steps", operation)
            exchange.expect(specs)
            response = exchange.send("Run", parts)
            execution = self._record(response)
            return {
                index: exchange.result(steps[index], getattr(result, steps[index].field), execution)
                for index, result in zip(distinct, response.results, strict=True)
            }

        results = self._session.retry(options, attempt)
        if isinstance(returns, Sequence):
            return [results[output.step] for output in outputs]
        return results[wanted[0]]

    def upload(self, values: Input, **call: Unpack[CallOptions]) -> DeviceArray:
        """Copies an array to the server, where it stays for as long as the result lives."""
        tensor = host_tensor(values, "values")
        session, options = self._session, self._start("upload", call)
        lease = session.retry(options, _transfer.upload, session, tensor, options)
        return DeviceArray(self, lease, tensor.spec)

    def download(self, values: DeviceArray, **call: Unpack[CallOptions]) -> HostArray:
        """`numpy.asarray(values)`, with a call's options."""
        if not isinstance(values, DeviceArray):
            raise TypeError(f"values is a {type(values).__name__}; it must be a DeviceArray")
        session, options = self._session, self._start("download", call)
        return session.retry(
            options, _transfer.download, session, values.handle, values.spec, options
        )

    def shared_array(
        self, shape: int | Sequence[int], dtype: DTypeLike, **call: Unpack[CallOptions]
    ) -> HostArray:
        """An uninitialised array that the server reads with no copy, as it does contiguous views.

        A structured `dtype` whose fields have one type gives it column names. Raises
        FailedPreconditionError if the server is on another host.
        """
        return self._lend(shape, np.dtype(dtype), self._start("shared_array", call))

    def share(self, values: Input, **call: Unpack[CallOptions]) -> HostArray:
        """A `shared_array` that holds a copy of `values`.

        A table with column names gives a structured array, which keeps them.
        """
        options = self._start("share", call)
        array, columns, _ = convert(values, "values")
        dtype = SENT_AS[array.dtype]
        if columns:
            shared = self._lend(
                array.shape[:-1],
                np.dtype({"names": columns, "formats": [dtype] * len(columns)}),
                options,
            )
        else:
            shared = self._lend(array.shape, dtype, options)
        shared.reshape(-1).view(dtype).reshape(array.shape)[...] = array
        return shared

    def devices(self, **call: Unpack[CallOptions]) -> list[Device]:
        options = self._start("devices", call)
        response = self._session.ask_usage("ListDevices", options)
        return [from_message(Device, device) for device in response.devices]

    def server_info(self, **call: Unpack[CallOptions]) -> ServerInfo:
        return from_message(
            ServerInfo, self._session.ask_usage("GetServerInfo", self._start("server_info", call))
        )

    def _start(self, method: str, call: CallOptions) -> Call:
        if call:
            check_keywords(f"Client.{method}", call)
        self._session.connection.check_usable()
        options = Call(**self._defaults | call)
        if this_thread.cancellation:
            options.join(this_thread.cancellation)
        return options

    def _lend(self, shape: object, dtype: np.dtype[Any], options: Call) -> HostArray:
        given = convert(shape, "shape").array.ravel().tolist()
        sizes = [whole_number(size, "a size in shape") for size in given]
        if any(size < 0 for size in sizes):
            raise ValueError(f"shape is {shape}; no size may be negative")
        fields = {dtype[name] for name in dtype.names or ()} or {dtype}
        if len(fields) > 1 or not fields <= SENT_AS.keys():
            raise TypeError(f"dtype is {dtype}; it must be one type of booleans or numbers")
        memory = self._session.lend(math.prod(sizes) * dtype.itemsize, options)
        little_endian = SENT_AS.get(dtype, dtype.newbyteorder("<"))
        return np.ndarray(sizes, little_endian, np.asarray(memory))

    def _record(self, response: Message) -> Execution:
        execution = from_message(Execution, response.execution)
        self._this_thread.execution = execution
        return execution

    def _apply(
        self,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool | None,
        call: CallOptions,
    ) -> Any:
        step = make(*inputs, *settings)
        return self._run_step(step, keep, self._start(step.method.lower(), call))

    def _search(
        self,
        name: str,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool,
        call: CallOptions,
    ) -> Any:
        step, options = make(*inputs, *settings), self._start(name, call)
        try:
            return self._run_step(step, keep, options)
        except ResourceExhaustedError:
            if keep or not _search_batches.can_divide(step):
                raise

        def index_of(points: Input, **layout: Any) -> Index:
            return self.create_index(points, **layout, **call | {"timeout": options.seconds_left()})

        result, self._this_thread.execution = _search_batches.search(
            step,
            lambda part, keeps: self._run_step(part, keeps, options),
            index_of if options.direct else None,
        )
        return result

    def _run_step(self, step: Step, keep: bool | None, options: Call) -> Any:
        operands = step.inputs.values()
        check_outputs_belong(None, operands)
        keep = DeviceArray in map(type, operands) if keep is None else truth(keep, "keep")
        return self._session.retry(options, self._try_step, step, keep, options)

    def _try_step(self, step: Step, keep: bool, options: Call) -> Any:
        index = step.request.index if step.index else ""
        exchange = Exchange(self, self._session, options, step.inputs.values(), keep, index)
        parts = exchange.encode_step(step)
        exchange.expect(step.outputs.values())
        response = exchange.send(step.method, parts)
        return exchange.result(step, response, self._record(response))
