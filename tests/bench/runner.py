"""Runs benchmarks against a server of its own, and prints one table.

A benchmark is a module in this folder with a function `run(bench)`; see harness.Bench. The programs
come from $CLSERVE_BIN_DIR, by default build/bin.
"""

import argparse
import dataclasses
import importlib
import json
import shlex
import sys
import traceback
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
sys.path[1:1] = [str(FOLDER.parent / "support"), str(FOLDER.parents[1] / "client/python")]

from harness import Bench, format_table  # noqa: E402
from launcher import Server  # noqa: E402


def parse_arguments():
    known = sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef run(" in path.read_text())
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    add("-k", "--cases", default="", metavar="REGEX", help="only the cases that match")
    add("--no-peers", action="store_true", help="time clserve alone")
    add("--quick", action="store_true", help="tiny inputs, to see that the benchmarks work")
    add("--seconds", type=float, default=0.3, help="the least time spent on each figure")
    add("--json", type=Path, metavar="FILE", help="also write the rows here")
    add("--server-flags", default="", metavar="FLAGS", help="as --server-flags='--devices gpu:0'")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark named {', '.join(unknown)}; there are {', '.join(known)}")
    arguments.names = arguments.names or known
    return arguments


def main():
    arguments = parse_arguments()
    with Server(*shlex.split(arguments.server_flags)) as server:
        bench = Bench(
            server,
            cases=arguments.cases,
            peers=not arguments.no_peers,
            quick=arguments.quick,
            seconds=arguments.seconds,
        )
        print(f"On {bench.device.name}", flush=True)
        with bench.client:
            for name in arguments.names:
                try:
                    importlib.import_module(name).run(bench)
                except Exception:
                    traceback.print_exc()
                    bench.failures.append(name)
        if bench.failures:
            print(f"The end of the server's log:\n{server.log()[-2000:]}", file=sys.stderr)
    print(f"\n{format_table(bench.rows)}")
    if arguments.json:
        rows = [dataclasses.asdict(row) | {"met": row.met} for row in bench.rows]
        arguments.json.write_text(json.dumps({"device": bench.device.name, "rows": rows}, indent=1))
    if bench.failures:
        sys.exit(f"Failed: {'; '.join(bench.failures)}")


if __name__ == "__main__":
    main()
