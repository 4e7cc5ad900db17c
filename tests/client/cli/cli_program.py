"""Runs the built clserve in a scratch folder that holds the examples."""

import json
import os
import pty
import select
import shutil
import subprocess

import numpy as np

from launcher import BIN, ROOT

TIMEOUT = 300


class Program:
    def __init__(self, address, folder):
        self.folder = shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
        self.env = {"CLSERVE_SERVER": address, "TERM": "xterm"}
        self.env |= {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}

    def start(self, *words, **popen):
        command = [BIN / "clserve", *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **popen)

    def run(self, *words, stdin=b"", status=0, **popen):
        """Returns standard output and standard error."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with self.start(*words, **pipes, **popen) as process:
            out, err = process.communicate(stdin, timeout=TIMEOUT)
        assert process.returncode == status, err.decode()
        return out.decode(), err.decode()

    def json(self, *words, **options):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.run(*words, "--json", **options)[0], parse_constant=refuse)

    def error(self, *words, status=1):
        """The one line with which a command fails."""
        out, err = self.run(*words, status=status)
        assert out == ""
        assert err.startswith("clserve: ") and err.count("\n") == 1, err
        return err

    def on_terminal(self, *words, stream, on_output=lambda shown: None):
        """What a terminal on `stream` was sent, and what the other of the two streams was."""
        ours, theirs = pty.openpty()
        other = self.folder / "other-stream"
        shown = b""
        with other.open("wb") as file:
            streams = {"stdout": file, "stderr": file, stream: theirs}
            with self.start(*words, **streams) as process:
                while process.poll() is None or select.select([ours], [], [], 0)[0]:
                    if select.select([ours], [], [], 0.05)[0]:
                        shown += os.read(ours, 65536)
                        on_output(shown)
        os.close(ours)
        os.close(theirs)
        assert process.returncode == 0, shown
        return shown.decode(), other.read_text()


def assert_reads(cli, name, expected):
    cli.run("slice", name, "...", "-o", "read.npy")
    np.testing.assert_array_equal(np.load(cli.folder / "read.npy"), expected, strict=True)
