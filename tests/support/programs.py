"""Runs other programs for the tests of deployment: tools, daemons and clserve-load."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from launcher import BIN

# Linux hands out ports from 32768 on, so another program could be given one of those before a test
# binds it. These lie below, in an order that differs between test processes.
_ports = iter(random.SystemRandom().sample(range(20000, 30000), 10000))


def environment(extra=None):
    """This process's, less the settings of any other server or client, plus `extra`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("CLSERVE_")}
    return inherited | {"PATH": f"{BIN}:{inherited['PATH']}"} | (extra or {})


def needs(*programs):
    """Skips a test, with the reason, unless these programs from conda-forge are on the PATH."""
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def skip_if_sanitized(reason):
    if b"__asan_init" in (BIN / "clserved").read_bytes():
        pytest.skip(reason)


def attempt(*command, env=None, **options):
    """Runs a command to its end, and returns the CompletedProcess."""
    words = [str(word) for word in command]
    return subprocess.run(words, env=environment(env), capture_output=True, text=True, **options)


def run(*command, **options):
    """The output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{done.args}:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


@contextmanager
def background(*command, env=None):
    """Yields the Popen of a command that runs until the block ends; shows its log on failure."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        words = [str(word) for word in command]
        process = subprocess.Popen(
            words, env=environment(env), stdout=log, stderr=log, start_new_session=True
        )
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            log.seek(0)
            print(f"--- {words[0]}\n{log.read()[-4000:]}")


def free_address():
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise RuntimeError("no port is free")


def fetch(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}", timeout=60) as response:
        return response.read().decode()


def eventually(check, seconds=120):
    """Returns the first true result of `check`, which is repeated. OSError counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := check():
                return result
        time.sleep(0.05)
    raise TimeoutError(f"still waiting after {seconds} s")


@contextmanager
def steady_load(target, *flags):
    """Runs the four operations, small and inline, during the block, and checks every answer.

    Yields a dict, which holds clserve-load's report afterwards.
    """
    mix = "--op histogram,multiply,slice,knn --data inline --shape 64,64 --points 500,8 --check 1"
    pace = "--warm-up 0s --timeout 120s --duration 15m --json"
    command = [BIN / "clserve-load", "--server", target, *mix.split(), *pace.split(), *flags]
    report = {}
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        try:
            yield report
            assert process.poll() is None, "clserve-load ended early"
        finally:
            process.terminate()
        report.update(json.load(process.stdout))


def make_certificate(folder, name, names="IP:127.0.0.1,DNS:localhost"):
    """The paths of a new self-signed certificate for loopback, and of its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={names}"]
    run(*request.split(), *subject, "-out", cert, "-keyout", key)
    return cert, key
