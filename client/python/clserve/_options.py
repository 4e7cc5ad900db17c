"""What a caller can choose about a call or an operation."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypedDict, cast, get_args

import numpy as np

from ._arrays import real_number, truth, whole_number
from ._cancellation import Cancellation
from ._errors import DeadlineExceededError
from ._wire import ALGORITHM, METRIC, SPLITTING, Message, pb

Algorithm: TypeAlias = Literal["brute_force", "kd_tree"]
Metric: TypeAlias = Literal[
    "euclidean",
    "squared_euclidean",
    "cosine",
    "inner_product",
    "manhattan",
    "chebyshev",
    "minkowski",
    "haversine",
    "hamming",
]
Overflow: TypeAlias = Literal["saturate", "wrap"]
Rounding: TypeAlias = Literal["to_nearest_even", "to_nearest_up", "to_zero"]
Splitting: TypeAlias = Literal["longest_box", "cyclic"]
Transport: TypeAlias = Literal["auto", "inline", "stream", "shared"]

_TRANSPORTS = get_args(Transport)
_INT32 = range(-(2**31), 2**31)
# A century. grpcio takes a deadline that its clock cannot hold for one that has passed.
_FOREVER_SECONDS = 3.2e9


class IntegerBins(NamedTuple):
    """`v` counts if `offset <= v < offset + range`, in bin `(v - offset) * bins // range`."""

    bins: int
    offset: int
    range: int


class _DefaultMetric(str):
    """Reads as the default metric, but is not sent, so the server knows that nobody chose it."""


@dataclass(frozen=True)
class IndexOptions:
    """How points are searched. None leaves the choice to the server.

    p: for "minkowski", from 1 to infinity. None is 2.
    degrees: for "haversine", whether coordinates and distances are in degrees or in radians.
    box: the length of a periodic box, or one for each axis, where 0 is open.
    """

    metric: Metric = cast(Metric, _DefaultMetric("euclidean"))  # noqa: RUF009
    algorithm: Algorithm | None = None
    splitting: Splitting | None = None
    leaf_size: int | None = None
    tree_depth: int | None = None
    p: float | None = None
    degrees: bool = False
    box: float | Sequence[float] | None = None
    # Divide an index among devices and servers even if one device could hold it.
    spread: bool = False

    def __post_init__(self) -> None:
        # A tuple can be compared and hashed, and does not change with the caller's array.
        if self.box is not None and np.ndim(self.box) > 0:
            object.__setattr__(self, "box", tuple(cast(Sequence[float], self.box)))


def encode_index_options(options: IndexOptions | None) -> Message:
    if options is None:
        return None
    if not isinstance(options, IndexOptions):
        raise TypeError(f"options is {options!r}; it must be a clserve.IndexOptions")
    box = options.box if isinstance(options.box, tuple) else [options.box]
    is_chosen = not isinstance(options.metric, _DefaultMetric)
    return pb.IndexOptions(
        metric=METRIC.number(options.metric if is_chosen else None),
        algorithm=ALGORITHM.number(options.algorithm),
        splitting=SPLITTING.number(options.splitting),
        leaf_size=whole_number(options.leaf_size or 0, "leaf_size", _INT32),
        tree_depth=whole_number(options.tree_depth or 0, "tree_depth", _INT32),
        p=None if options.p is None else real_number(options.p, "p"),
        degrees=truth(options.degrees, "degrees"),
        box=None if options.box is None else [real_number(length, "box") for length in box],
        spread=truth(options.spread, "spread"),
    )


def decode_index_options(message: Message) -> IndexOptions:
    return IndexOptions(
        METRIC.names.get(message.metric, "euclidean"),
        ALGORITHM.names.get(message.algorithm),
        SPLITTING.names.get(message.splitting),
        message.leaf_size or None,
        message.tree_depth or None,
        p=message.p if message.HasField("p") else None,
        degrees=message.degrees,
        box=message.box[0] if len(message.box) == 1 else tuple(message.box) or None,
        spread=message.spread,
    )


class CallOptions(TypedDict, total=False):
    """Keywords that every call takes, and that a Client takes as its defaults.

    timeout: seconds for the whole call, with its transfers and retries.
    device: a device selector, such as "gpu:0".
    lease: how many seconds the call's handles outlive a client that stops renewing them.
    transport: how arrays travel. "auto" goes by size and reach.
    """

    timeout: float | None
    device: str
    lease: float
    transport: Transport


def check_keywords(function: str, keywords: CallOptions) -> None:
    """Raises what Python would for a keyword that is no call option."""
    for keyword in keywords:
        if keyword not in CallOptions.__optional_keys__:
            raise TypeError(f"{function}() got an unexpected keyword argument {keyword!r}")


class Call:
    """A call in progress, with its options. Its clock starts when it is made."""

    # The most connections for one transfer.
    stripes = 1
    # How many of its requests have failed. The server may still be using the regions of those, so a
    # region is not reused if this has changed while it was on loan.
    failures = 0
    # The id of the server that has this try's temporary handles or regions, or is about to.
    relies_on = ""
    # Whether an earlier try found a server gone, or another in its place.
    has_failed_over = False
    # Cleared by a try that has used up input which it cannot send again.
    repeatable = True
    # Set for a call of an AsyncClient, which the event loop's thread can cancel through this.
    cancellation: Cancellation | None = None

    def __init__(
        self,
        timeout: float | None = None,
        device: str = "",
        lease: float = 0.0,
        transport: Transport = "auto",
    ) -> None:
        if transport not in _TRANSPORTS:
            raise ValueError(f"transport is {transport!r}; it must be one of {_TRANSPORTS}")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout}; it must be None or at least 0 seconds")
        self._timeout = timeout
        self._deadline = (
            None if timeout is None or timeout >= _FOREVER_SECONDS else time.monotonic() + timeout
        )
        self.device = device
        self.lease = lease
        self.transport = transport
        # Whether it may use stripes, regions and handles of its own where one message would do.
        self.direct = transport != "inline"

    def join(self, cancellation: Cancellation) -> None:
        """Makes the call cancellable, and counts its timeout from when it was first awaited."""
        self.cancellation = cancellation
        if self._deadline is not None:
            self._deadline -= time.monotonic() - cancellation.since

    def seconds_left(self) -> float | None:
        """None if there is no limit. Raises once the time is up, or the call is cancelled."""
        if self.cancellation:
            self.cancellation.check()
        if self._deadline is None:
            return None
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise DeadlineExceededError(f"the call took over its timeout of {self._timeout} s")
        return left
