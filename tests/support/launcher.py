"""Starts the built server for Python tests and benchmarks."""

import os
import select
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("CLSERVE_BIN_DIR", ROOT / "build/bin")).resolve()

_START_SECONDS = 300
_STOP_SECONDS = 60


class Process:
    """A server that prints `listening on ADDRESS` when it is ready. Use it in a `with`.

    `address` is that address, `process` the Popen, and `log()` its standard error so far.
    """

    def __init__(self, command, env=None):
        self._log = tempfile.NamedTemporaryFile(prefix="clserve-log-")  # noqa: SIM115
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CLSERVE_")}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=inherited | (env or {}),
            text=True,
        )
        try:
            ready = select.select([self.process.stdout], [], [], _START_SECONDS)[0]
            line = self.process.stdout.readline() if ready else ""
            if not line.startswith("listening on "):
                raise RuntimeError(f"{command[0]} did not start:\n{line}{self.log()}")
        except BaseException:
            self.stop()
            raise
        self.address = line.removeprefix("listening on ").strip()

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def stop(self):
        """Sends SIGTERM, waits, and returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(_STOP_SECONDS)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Server(Process):
    """clserved on a free port. `flags` add to the launcher's own, or replace them.

    Unless they name one, `data_dir` is a new folder that goes when the server stops.
    """

    def __init__(self, *flags, env=None):
        flags = [str(flag) for flag in flags]
        self.data_dir = Path(tempfile.mkdtemp(prefix="clserve-data-"))
        defaults = {"--listen": "127.0.0.1:0", "--metrics-listen": "", "--data-dir": self.data_dir}
        given = {flag.partition("=")[0] for flag in flags}
        own = [word for item in defaults.items() if item[0] not in given for word in item]
        super().__init__([BIN / "clserved", *own, *flags], env)

    def stop(self):
        try:
            return super().stop()
        finally:
            shutil.rmtree(self.data_dir, ignore_errors=True)
