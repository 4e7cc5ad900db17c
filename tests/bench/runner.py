"""Runs benchmarks against a server of its own, and prints one table, worst case first.

A benchmark is a module in this folder with a function `run(bench)`; see harness.Bench. The programs
come from $CLSERVE_BIN_DIR, by default build/bin, and the Python package from $CLSERVE_PYTHON_DIR,
by default client/python.
"""

import argparse
import dataclasses
import importlib
import json
import os
import shlex
import sys
import time
import traceback
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
PYTHON_DIR = os.environ.get("CLSERVE_PYTHON_DIR", FOLDER.parents[1] / "client/python")
sys.path[1:1] = [str(FOLDER.parent / "support"), str(PYTHON_DIR)]

import baseline  # noqa: E402
import documented  # noqa: E402
from harness import DATA_FOLDER, Bench, format_table  # noqa: E402
from launcher import Server  # noqa: E402
from turns import Turns  # noqa: E402


def parse_arguments():
    known = sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef run(" in path.read_text())
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add, choose = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    choose("-k", "--cases", default="", metavar="REGEX", help="only the cases that match")
    choose("--documented", action="store_true", help="only the GPU's cases in docs/performance.md")
    add("--no-peers", action="store_true", help="time clserve alone")
    add("--baseline", type=Path, metavar="BIN_DIR", help="compare with this build, and no peers")
    add(
        "--baseline-python",
        type=Path,
        metavar="DIR",
        help="that build's Python package; by default BIN_DIR/../../client/python",
    )
    add("--quick", action="store_true", help="tiny inputs, to see that the benchmarks work")
    add("--seconds", type=float, default=0.3, help="the least time spent on each figure")
    add("--rows", type=int, metavar="N", help="the points of each set of knn_real and knn_filter")
    add(
        "--data-folder",
        type=Path,
        default=DATA_FOLDER,
        metavar="DIR",
        help="where those sets are kept, and made if they are missing; by default %(default)s",
    )
    add("--json", type=Path, metavar="FILE", help="also write the rows here")
    add("--server-flags", default="", metavar="FLAGS", help="as --server-flags='--devices gpu:0'")
    add("--turns", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.documented:
        known = list(documented.CASES)
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark named {', '.join(unknown)}; there are {', '.join(known)}")
    arguments.names = arguments.names or known
    if arguments.baseline:
        arguments.baseline_python = arguments.baseline_python or (
            arguments.baseline.resolve().parents[1] / "client/python"
        )
        for path in arguments.baseline / "clserved", arguments.baseline_python / "clserve":
            if not path.exists():
                parser.error(f"there is no {path}; check --baseline and --baseline-python")
    return arguments


def cases_of(name, arguments):
    return "|".join(documented.CASES[name]) if arguments.documented else arguments.cases


def run_module(name, arguments, turns):
    """Runs one benchmark on a server of its own, with the module's SERVER_FLAGS."""
    module = importlib.import_module(name)
    given = shlex.split(arguments.server_flags)
    with Server(*getattr(module, "SERVER_FLAGS", []), *given) as server:
        bench = Bench(
            server,
            cases=cases_of(name, arguments),
            peers=not arguments.no_peers,
            quick=arguments.quick,
            seconds=arguments.seconds,
            server_flags=given,
            real_rows=arguments.rows,
            data_folder=arguments.data_folder,
            turns=turns,
        )
        print(f"{name} on {bench.device.name}", flush=True)
        with bench.client:
            try:
                module.run(bench)
            except Exception:
                traceback.print_exc()
                bench.failures.append(name)
        if bench.failures:
            print(f"The end of the server's log:\n{server.log()[-2000:]}", file=sys.stderr)
    return bench


def run_with_peers(arguments):
    """Returns what failed."""
    turns = arguments.turns and Turns(arguments.turns)
    benches = [run_module(name, arguments, turns) for name in arguments.names]
    rows = [row for bench in benches for row in bench.rows]
    print(f"\n{format_table(rows)}")
    if arguments.json:
        records = [dataclasses.asdict(row) | {"met": row.met, "lead": row.lead} for row in rows]
        report = {"device": benches[0].device.name, "rows": records}
        arguments.json.write_text(json.dumps(report, indent=1))
    return [failure for bench in benches for failure in bench.failures]


def run_with_baseline(arguments):
    """Returns what failed. The JSON file is brought up to date after each benchmark."""
    other = {"CLSERVE_BIN_DIR": arguments.baseline, "CLSERVE_PYTHON_DIR": arguments.baseline_python}
    builds = {"clserve": {}, "baseline": {key: str(path.resolve()) for key, path in other.items()}}
    records, failures = [], []
    for name in arguments.names:
        start = time.monotonic()
        command = [sys.executable, __file__, name, f"--cases={cases_of(name, arguments)}"]
        command += [f"--seconds={arguments.seconds}", f"--server-flags={arguments.server_flags}"]
        command += ["--no-peers", *["--quick"] * arguments.quick]
        command += [f"--data-folder={arguments.data_folder}", f"--rows={arguments.rows or 0}"]
        rows, failed = baseline.run_side_by_side(command, builds)
        compared = baseline.compare(*rows)
        failures += [f"{name} with {build}" for build in failed]
        records += compared
        print(f"{name}: {len(compared)} cases in {time.monotonic() - start:.0f} s", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps({"rows": records}, indent=1))
    print(f"\n{baseline.format_comparison(records)}")
    return failures


def main():
    arguments = parse_arguments()
    if failures := (run_with_baseline if arguments.baseline else run_with_peers)(arguments):
        sys.exit(f"Failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
