"""Shows a person how far a long search has come."""

from __future__ import annotations

import sys
import time

_REDRAW_SECONDS = 0.1


def _is_watched() -> bool:
    """Whether standard error is a terminal, or a cell of a Jupyter notebook."""
    stream = sys.stderr
    is_notebook = any(kind.__module__.startswith("ipykernel.") for kind in type(stream).__mro__)
    return is_notebook or (hasattr(stream, "isatty") and stream.isatty())


class Progress:
    """One line on standard error, if that is watched. It is wiped at the end of a `with`."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._next_draw = 0.0 if _is_watched() else float("inf")
        self._width = 0

    def update(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._next_draw:
            self._next_draw = now + _REDRAW_SECONDS
            self._draw(f"clserve: {self._activity}, {done:,} of {total:,} queries")

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            self._draw("", end="\r")

    def _draw(self, line: str, end: str = "") -> None:
        print("\r" + line.ljust(self._width), end=end, file=sys.stderr, flush=True)
        self._width = len(line)
