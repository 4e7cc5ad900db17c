"""Compares two builds of clserve, case by case, for `./dev bench --baseline`."""

import json
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import LESS_IS_BETTER, format_figure, markdown
from turns import referee

# A case is marked if it is this much slower.
TOLERANCE = 0.05


def run_side_by_side(command, environments):
    """Runs runner.py's `command` in each environment. Returns each one's rows, and what failed."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes, connections = {}, []
        for build, environment in environments.items():
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [*command, f"--turns={theirs.fileno()}", f"--json={folder / build}"],
                    env=os.environ | environment,
                    pass_fds=[theirs.fileno()],
                    stdout=subprocess.DEVNULL,
                )
            processes[build] = stack.enter_context(process)
            connections.append(stack.enter_context(ours))
        referee(connections)
        failed = [build for build, process in processes.items() if process.wait() != 0]
        reports = [folder / build for build in environments]
        rows = [json.loads(path.read_text())["rows"] if path.exists() else [] for path in reports]
    return rows, failed


def compare(rows, baseline_rows):
    """A record for each case. `speed` is below 1 if ours is slower, and None if one side failed."""
    ours, theirs = (
        {(row["case"], row["unit"]): row["ours"] for row in side} for side in (rows, baseline_rows)
    )
    records = []
    for case, unit in ours | theirs:
        new, old, speed = ours.get((case, unit)), theirs.get((case, unit)), None
        if new and old:
            speed = old / new if unit in LESS_IS_BETTER else new / old
        records.append({"case": case, "unit": unit, "ours": new, "baseline": old, "speed": speed})
    return records


def format_comparison(records):
    """As Markdown, worst first."""
    lines = [["Case", "Unit", "clserve", "Baseline", "Speed", ""]]
    for record in sorted(records, key=lambda record: record["speed"] or 0):
        speed = record["speed"]
        verdict = "MISSING" if speed is None else "SLOWER" if speed < 1 - TOLERANCE else ""
        figures = map(format_figure, [record["ours"], record["baseline"]])
        ratio = f"{speed:.2f}x" if speed else ""
        lines.append([record["case"], record["unit"], *figures, ratio, verdict])
    return markdown(lines)
