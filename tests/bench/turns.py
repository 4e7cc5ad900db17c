"""Lets two processes run one benchmark side by side, and take turns at whatever they time.

They make their inputs and compile their kernels at once. Each figure is then timed in one process
while the other waits, and a moment later in the other, so that a machine that drifts affects both.
"""

import socket
from contextlib import contextmanager, suppress


class Turns:
    """A benchmark's end of its connection to `referee`."""

    def __init__(self, descriptor):
        self._referee = socket.socket(fileno=descriptor)

    @contextmanager
    def alone(self):
        self._wait()
        try:
            yield
        finally:
            self._wait()

    def _wait(self):
        self._referee.sendall(b".")
        if not self._referee.recv(1):
            raise SystemExit("the runner has stopped")


def referee(connections):
    """Gives out turns until every process has closed its connection. The order alternates."""
    while connections := [connection for connection in reversed(connections) if _waits(connection)]:
        for connection in connections:
            _resume(connection)
            _waits(connection)
        for connection in connections:
            _resume(connection)


def _waits(connection):
    """Returns once the process waits, or false once it has ended."""
    with suppress(ConnectionError):
        return bool(connection.recv(1))
    return False


def _resume(connection):
    with suppress(ConnectionError):
        connection.sendall(b".")
