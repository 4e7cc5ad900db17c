"""What follows a failed try: another at once, another after a pause, or none."""

from __future__ import annotations

import random
import time

from . import _policy
from ._errors import (
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._leases import LeaseKeeper
from ._options import Call
from ._replicas import Replicas


class Retries:
    """The tries of one call, from its first failure on."""

    def __init__(
        self, call: Call, allowed: int, replicas: Replicas, releasing: LeaseKeeper | None
    ) -> None:
        """`releasing` is the LeaseKeeper if it had releases to send when the call began."""
        self._call = call
        self._replicas = replicas
        self._releasing = releasing
        self._retries_left = allowed
        self._tries_elsewhere_left = _policy.MAX_TRIES_ELSEWHERE if allowed else 0
        self._pause = _policy.FIRST_PAUSE_SECONDS
        # How many tries have found another server in place of the one that they had chosen.
        self._misses = 0
        # Why the next try must wait, if it must.
        self._refusal: UnavailableError | None = None
        self._presumes_proxy = call.transport == "auto" and not call.direct

    @property
    def found_proxy(self) -> bool:
        return self._misses >= _policy.MISSES_THAT_MEAN_PROXY

    def allow_another(self, failure: Error) -> bool:
        """Whether to try again. If so, it sets up the call for that try."""
        call = self._call
        relied_on, call.relies_on = call.relies_on, ""
        if isinstance(failure, (FailedPreconditionError, UnavailableError)):
            self._replicas.note_failure(relied_on)
            call.has_failed_over = True
        if not call.repeatable:
            return False
        if isinstance(failure, UnavailableError):
            return self._after_unavailable(failure)
        if isinstance(failure, FailedPreconditionError) and relied_on and call.direct:
            self._misses += 1
            call.direct = not self.found_proxy
            return call.direct or call.transport == "auto"
        return isinstance(failure, ResourceExhaustedError) and self._may_find_room()

    def wait(self) -> None:
        """Makes the pause before the next try, if it needs one."""
        refusal, self._refusal = self._refusal, None
        if refusal is None:
            return
        pause = self._pause * random.uniform(0.75, 1.25)
        self._pause = min(2 * self._pause, _policy.LONGEST_PAUSE_SECONDS)
        sleep = self._call.cancellation.sleep if self._call.cancellation else time.sleep
        try:
            sleep(min(pause, self._call.seconds_left() or pause))
            self._call.seconds_left()
        except DeadlineExceededError:
            message = f"the deadline passed between tries; the last one gave: {refusal}"
            raise DeadlineExceededError(message) from refusal

    def _after_unavailable(self, failure: UnavailableError) -> bool:
        if self._retries_left == 0:
            return False
        if failure.advice == "elsewhere" and self._tries_elsewhere_left > 0:
            self._tries_elsewhere_left -= 1
            return True
        self._retries_left -= 1
        # A copy has no traceback, which would hold the try's handles and regions.
        self._refusal = UnavailableError(str(failure))
        self._refusal.advice = failure.advice
        # One refused stripe fails a transfer, so the server is asked for fewer calls at once.
        self._call.stripes = max(self._call.stripes // 2, 1)
        return True

    def _may_find_room(self) -> bool:
        if self._presumes_proxy:
            # The call went inline only because an earlier one met a proxy. It may be too large for
            # a message, so streams and shared memory get a try.
            self._presumes_proxy, self._call.direct = False, True
            return True
        keeper, self._releasing = self._releasing, None
        if keeper:
            # Arrays that the caller dropped before this call may still have been taking up room.
            keeper.await_releases(self._call)
        return keeper is not None
