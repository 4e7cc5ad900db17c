"""Timers and the table of results for the benchmarks. See runner.py for how a module is written."""

import importlib.util
import json
import math
import re
import statistics
import subprocess
import sys
import time
import traceback
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import clserve
from launcher import BIN

# In these units less is better; in any other, more.
LESS_IS_BETTER = ("s", "ms", "us", "bytes")
DATA_FOLDER = Path.home() / ".cache/clserve-bench"


class Recalled(NamedTuple):
    """A peer's figure for a search, and the share of the true neighbours that it found."""

    figure: float
    recall: float


@dataclass
class Row:
    """A peer's entry is its figure, or a few words on why there is none.

    A peer is timed around its whole call. If `ours` is the time in the server, `whole_call` is our
    figure on the peers' terms, and only that is compared with theirs.
    """

    case: str
    unit: str
    ours: float
    peers: dict = field(default_factory=dict)
    target: float | None = None
    note: str = ""
    whole_call: float | None = None
    recalls: dict = field(default_factory=dict)

    @property
    def met(self):
        if self.target is None:
            return None
        return self.ours <= self.target if self.unit in LESS_IS_BETTER else self.ours >= self.target

    @property
    def lead(self):
        """How many times better than the best peer; below 1 it is a loss."""
        figures = [figure for figure in self.peers.values() if not isinstance(figure, str)]
        if not figures:
            return None
        ours = self.whole_call or self.ours
        return min(figures) / ours if self.unit in LESS_IS_BETTER else ours / max(figures)

    def cells(self):
        recalls = {name: f" (recall {recall:.3f})" for name, recall in self.recalls.items()}
        peers = "; ".join(
            f"{name} {format_figure(value)}{recalls.get(name, '')}"
            for name, value in self.peers.items()
        )
        verdict = {None: "", True: " met", False: " MISSED"}[self.met]
        target = format_figure(self.target) + verdict
        lead = "" if self.lead is None else f"{format_figure(self.lead)}x"
        ours = map(format_figure, [self.ours, self.whole_call])
        return [self.case, self.unit, *ours, peers, lead, target, self.note]


def format_figure(value):
    if value is None:
        return ""
    if isinstance(value, str):
        return f"({value})"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_table(rows):
    """As Markdown, from the worst lead to the best, and then the rows without a peer."""
    ranked = sorted(rows, key=lambda row: math.inf if row.lead is None else row.lead)
    lines = [["Case", "Unit", "clserve", "Whole call", "Peers", "Lead", "Target", "Note"]]
    return markdown(lines + [row.cells() for row in ranked])


def markdown(lines):
    """A table whose first line is its header."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


class Bench:
    """What a module gets.

    `server` is a launcher.Server and `client` a Client of it. `gpu` says whether its first `device`
    is a GPU, `quick` asks for tiny inputs, and `peers` is false when they are to be skipped.
    `server_flags`, `real_rows` and `data_folder` are those of the command line. `turns` is set
    while another build runs beside this one: whatever is timed must then run in a
    `with bench.alone()`, as the timers here do.
    """

    def __init__(
        self,
        server,
        *,
        cases="",
        peers=True,
        quick=False,
        seconds=0.3,
        server_flags=(),
        real_rows=None,
        data_folder=DATA_FOLDER,
        turns=None,
    ):
        self.server = server
        self.client = clserve.Client(server.address)
        self.device = self.client.devices()[0]
        self.gpu = self.device.type == "gpu"
        self.peers = peers
        self.quick = quick
        self.seconds = seconds
        self.server_flags = server_flags
        self.real_rows = real_rows
        self.data_folder = data_folder
        self.alone = turns.alone if turns else nullcontext
        # With two turns for each figure, each build goes first once.
        self._rounds = 2 if turns else 1
        self.rows = []
        self.failures = []
        self._cases = re.compile(cases, re.IGNORECASE)

    def wants(self, *cases):
        """Whether any of these was asked for. Ask before making a case's input."""
        return any(self._cases.search(case) for case in cases)

    def wants_slow(self, case):
        """Whether the pattern asks for this case by the word "slow"."""
        return self.wants(f"{case}, slow") and not self.wants(case)

    def has(self, module, case):
        """Whether a module is installed that makes the input of `case`. If not, says so."""
        found = importlib.util.find_spec(module) is not None
        if not found:
            print(f"{case}: skipped, with no {module}", file=sys.stderr)
        return found

    def median(self, measure, *, warm_up=1, runs=3):
        """The median of what `measure()` returns over `runs` calls, or `seconds` if longer."""
        for _ in range(warm_up):
            measure()
        samples = []
        for turn in range(1, self._rounds + 1):
            with self.alone():
                end = time.perf_counter() + self.seconds / self._rounds
                while len(samples) < runs * turn / self._rounds or time.perf_counter() < end:
                    samples.append(measure())
        return statistics.median(samples)

    def wall(self, work, **repeats):
        """Median seconds around `work()`. Freeing what it returns is not timed."""

        def measure():
            start = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - start
            _release(result)
            return seconds

        return self.median(measure, **repeats)

    def compute(self, work, **repeats):
        """Median seconds in the server's kernels for `work()`, which makes one call by `client`."""

        def measure():
            _release(work())
            return self.client.last_execution.compute_seconds

        return self.median(measure, **repeats)

    def cuda(self, work, **repeats):
        """Median device seconds of what `work()` enqueues on the default stream (PyTorch, CuPy)."""
        import cupy

        start, end = cupy.cuda.Event(), cupy.cuda.Event()

        def measure():
            cupy.cuda.runtime.deviceSynchronize()
            start.record()
            work()
            end.record()
            end.synchronize()
            return cupy.cuda.get_elapsed_time(start, end) / 1e3

        return self.median(measure, **repeats)

    def load_command(self, **flags):
        """clserve-load with these flags, which add to the usual ones. A tuple is a list."""
        usual = {"server": self.server.address, "concurrency": 1, "check": 0, "timeout": "5m"}
        usual |= {"warm_up": f"{self.seconds}s", "duration": f"{3 * self.seconds}s"}
        command = [BIN / "clserve-load", "--json", "--connection-per-worker"]
        for name, value in (usual | flags).items():
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            flag = "-k" if name == "k" else "--" + name.replace("_", "-")
            command += [flag] if value is True else [flag, text]
        return command

    def load(self, **flags):
        """The report of that command, in which no call may fail."""
        with self.alone():
            return json.loads(subprocess.check_output(self.load_command(max_error_rate=0, **flags)))

    def report(
        self, case, unit, ours, *, peers=None, whole_call=None, target=None, speedup=None, note=""
    ):
        """Measures the peers, then prints and records a row, which it returns.

        `peers` maps names to functions that import the peer and return its figure in `unit`, which
        may be `Recalled`.
        `whole_call` is such a function for clserve, which is needed if `ours` leaves out the RPC.
        `target` is a figure to reach, and `speedup` a ratio to the best peer; the harder counts.
        """
        asked = peers if peers and self.peers else {}
        figures = {name: self._measure_peer(case, name, peer) for name, peer in asked.items()}
        recalls = {name: got.recall for name, got in figures.items() if isinstance(got, Recalled)}
        figures |= {name: figures[name].figure for name in recalls}
        whole = float(whole_call()) if figures and whole_call else None
        is_time = unit in LESS_IS_BETTER
        targets = [] if target is None else [target]
        if speedup is not None:
            # The target is for `ours`, so the peers' figures are brought to its terms.
            terms = ours / whole if whole else 1
            measured = [
                terms * figure for figure in figures.values() if not isinstance(figure, str)
            ]
            targets += [figure / speedup if is_time else figure * speedup for figure in measured]
        hardest = (min if is_time else max)(targets, default=None)
        row = Row(case, unit, float(ours), figures, hardest, note, whole, recalls)
        self.rows.append(row)
        print("  ".join(filter(None, row.cells())), flush=True)
        return row

    def _measure_peer(self, case, name, peer):
        try:
            figure = peer()
            return figure if isinstance(figure, Recalled) else float(figure)
        except ModuleNotFoundError as missing:
            return f"no {missing.name}"
        except Exception:
            traceback.print_exc()
            self.failures.append(f"{case}: {name}")
            return "failed"


def _release(result):
    """Frees a result on the server at once, so that the next run finds its memory."""
    if isinstance(result, clserve.DeviceArray | clserve.Index):
        result.release()
    # Kinds of result are told by name, since a baseline's package may lack the newer ones.
    elif (kind := type(result).__name__) in ("HistogramResult", "HistogramddResult"):
        _release(result.counts)
    elif kind in ("KnnResult", "RadiusResult") or isinstance(result, list | tuple):
        for part in result:
            _release(part)
